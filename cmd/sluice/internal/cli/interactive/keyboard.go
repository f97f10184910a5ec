package interactive

import (
	"errors"
	"io"
)

var errLeft = errors.New("the user left")

// A keyboard passes keys on, but for ssh's way to leave: "~." at the start of a line. There "~~" types one "~".
type keyboard struct {
	from           io.Reader
	midLine, tilde bool
}

func (k *keyboard) Read(p []byte) (int, error) {
	typed := make([]byte, len(p)-1) // A tilde that was held back may come first.
	n, err := k.from.Read(typed)
	keys := p[:0]
	for _, key := range typed[:n] {
		held := k.tilde
		k.tilde = key == '~' && !k.midLine
		k.midLine = key != '\r' && key != '\n'
		switch {
		case held && key == '.':
			return len(keys), errLeft
		case held && key != '~':
			keys = append(keys, '~', key)
		case !k.tilde:
			keys = append(keys, key)
		}
	}
	return len(keys), err
}
