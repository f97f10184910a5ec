package unpack

import (
	"bufio"
	"bytes"
	"io"
)

// compoundReason tells a password-protected Office file from other compound files, by the name of the stream that holds
// its content. Directory entries start with their name in UTF-16, and all lie at multiples of their size.
func compoundReason(file *io.SectionReader) Reason {
	name := []byte("E\x00n\x00c\x00r\x00y\x00p\x00t\x00e\x00d\x00P\x00a\x00c\x00k\x00a\x00g\x00e\x00")
	in := bufio.NewReader(io.NewSectionReader(file, 0, file.Size()))
	entry := make([]byte, 128)
	for {
		if _, err := io.ReadFull(in, entry); err != nil {
			return Binary
		}
		if bytes.HasPrefix(entry, name) {
			return Encrypted
		}
	}
}
