package mcp

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// unread keeps the start and the end of some output, in bounded memory.
type unread struct {
	start, end []byte
	dropped    int
}

func (u *unread) add(data []byte) {
	const half = maxText / 2
	first := min(len(data), half-len(u.start))
	u.start = append(u.start, data[:first]...)
	u.end = append(u.end, data[first:]...)
	if excess := len(u.end) - half; excess > 0 {
		u.dropped += excess
		u.end = append(u.end[:0], u.end[excess:]...)
	}
}

func (u *unread) size() int { return len(u.start) + u.dropped + len(u.end) }

// controls matches the sequences that steer a terminal, and mean nothing to a model.
var controls = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])`)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (u *unread) joined() string {
	if u.dropped == 0 {
		return string(u.start) + string(u.end)
	}
	return fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", u.start, u.dropped, u.end)
}

func plain(text string) string {
	return strings.ToValidUTF8(lineEnds.Replace(controls.ReplaceAllString(text, "")), "\uFFFD")
}

func (u *unread) String() string { return plain(u.joined()) }

// take empties it. Unless that was the last output, the start of a character that is not complete stays.
func (u *unread) take(last bool) string {
	text := u.joined()
	*u = unread{}
	for at := max(len(text)-utf8.UTFMax+1, 0); at < len(text) && !last; at++ {
		if !utf8.FullRuneInString(text[at:]) {
			u.add([]byte(text[at:]))
			return plain(text[:at])
		}
	}
	return plain(text)
}
