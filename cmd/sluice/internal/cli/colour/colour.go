// Package colour colours text, but only when it goes to a terminal.
package colour

import (
	"io"
	"os"

	"golang.org/x/term"
)

// A Colour is an ANSI colour code. The zero value leaves text as it is.
type Colour string

// The colours in use.
const (
	Bold    Colour = "1"
	Dim     Colour = "2"
	Red     Colour = "31"
	BoldRed Colour = "1;31"
	Yellow  Colour = "33"
)

// IsTerminal reports whether a stream is a terminal that understands escape sequences.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// For returns text as it should be written to w. It honours NO_COLOR.
func (c Colour) For(w io.Writer, text string) string {
	if c == "" || os.Getenv("NO_COLOR") != "" || !IsTerminal(w) {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}
