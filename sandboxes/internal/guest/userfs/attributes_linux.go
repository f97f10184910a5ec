package userfs

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const attributePrefix = "user."

// attributesOf returns as many of a regular file's extended attributes as fit.
func attributesOf(p place, stat *unix.Stat_t) map[string][]byte {
	if typeOf(stat) != unix.S_IFREG {
		return nil
	}
	size, err := unix.Llistxattr(p.path, nil)
	if err != nil || size == 0 {
		return nil
	}
	names := make([]byte, size)
	if size, err = unix.Llistxattr(p.path, names); err != nil {
		return nil
	}
	attributes, room := map[string][]byte{}, wire.MaxAttributeBytes
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		key, isUsers := strings.CutPrefix(name, attributePrefix)
		if !isUsers || !utf8.ValidString(key) || len(key) >= room {
			continue
		}
		value := make([]byte, room-len(key))
		if n, err := unix.Lgetxattr(p.path, name, value); err == nil {
			attributes[key] = value[:n]
			room -= len(key) + n
		}
	}
	return attributes
}

func setAttributes(fd int, attributes map[string][]byte) error {
	for key, value := range attributes {
		if err := unix.Fsetxattr(fd, attributePrefix+key, value, 0); err != nil {
			return err
		}
	}
	return nil
}
