package userfs

import (
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const modeBits = 0o7777

// A file is written under a name with one of these prefixes, and then renamed. A watch goes by them.
const (
	creating  = ".sluice-new-"
	replacing = ".sluice-put-"
)

func partialName(prefix string) string { return prefix + strconv.FormatUint(rand.Uint64(), 36) + "~" }

func isPartial(name string) bool {
	return strings.HasSuffix(name, "~") && (strings.HasPrefix(name, creating) || strings.HasPrefix(name, replacing))
}

// A draft is a file that is being written beside the one that it will replace.
type draft struct {
	target, partial place
	file            *os.File
	// old is nil if the file is new.
	old *unix.Stat_t
}

func (c *call) write() error {
	var d draft
	if err := withRights(c.Root, func() error { return d.begin(string(c.Path), c.Root) }); err != nil {
		return err
	}
	defer d.target.close()
	defer d.file.Close()
	err := c.receive(d.file)
	if err == nil {
		err = withRights(c.Root, func() error { return c.commit(&d) })
	}
	if err != nil {
		_ = unix.Unlinkat(d.partial.dir, d.partial.name, 0) // The first failure is the one to report.
	}
	return err
}

func (d *draft) begin(name string, root bool) (err error) {
	if d.target, err = resolve(name, followLast|makeFolders); err != nil {
		return err
	}
	prefix := creating
	if stat, failure := d.target.stat(); failure == nil {
		prefix, d.old = replacing, &stat
		err = mayReplace(d.target, &stat, root)
	} else if !errors.Is(failure, unix.ENOENT) {
		err = failure
	}
	if err == nil {
		d.partial = d.target.sibling(partialName(prefix))
		d.file, err = create(d.partial)
	}
	if err != nil {
		d.target.close()
	}
	return err
}

// mayReplace refuses what is not a regular file, and another's file that could not be written in place.
func mayReplace(p place, stat *unix.Stat_t, root bool) error {
	if err := checkType(stat, unix.S_IFREG); err != nil || root || int(stat.Uid) == unix.Geteuid() {
		return err
	}
	fd, _, err := p.openContent(unix.O_WRONLY, unix.S_IFREG)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

func create(p place) (*os.File, error) {
	fd, err := unix.Openat(p.dir, p.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.name), nil
}

func (c *call) receive(file *os.File) error {
	for records := (wire.Reader{From: c.stream, Limit: wire.MaxRequest}); ; {
		kind, chunk, err := records.Next()
		if err != nil || kind != wire.KindData {
			return wire.ErrMalformed
		}
		if len(chunk) == 0 {
			return nil
		}
		if _, err := file.Write(chunk); err != nil {
			return err
		}
	}
}

func (c *call) commit(d *draft) error {
	fd, mode := int(d.file.Fd()), c.Mode
	if err := setAttributes(fd, c.Attributes); err != nil {
		return err
	}
	if d.old != nil {
		if c.KeepMode {
			mode = d.old.Mode
		}
		if unix.Fchown(fd, int(d.old.Uid), int(d.old.Gid)) != nil { // Only root can give a file away.
			mode &^= unix.S_ISUID | unix.S_ISGID
		}
	}
	if err := unix.Fchmod(fd, mode&modeBits); err != nil {
		return err
	}
	if c.Version != "" {
		if now, err := d.target.stat(); err != nil || versionOf(&now) != c.Version {
			return errChanged
		}
	}
	if err := unix.Renameat(d.partial.dir, d.partial.name, d.target.dir, d.target.name); err != nil {
		return err
	}
	c.done.Created = d.old == nil
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	c.add(wire.KindInfo, infoOf(d.target, &stat))
	return err
}
