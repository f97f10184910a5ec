package notebook

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A parser goes through a cell once, statement by statement.
type parser struct {
	*Cell
	source string
	// at is the offset up to which the source has been written out. It is on the line numbered line, and column
	// characters into it.
	at, line, column int
	// magics and bytes count the notebook lines so far, and their text.
	magics, bytes int
}

// Limits on a cell's notebook lines, whose Python is many times as long as they are.
const (
	maxMagics = 2000
	maxBytes  = 128 << 10
)

func (p *parser) spend(line string) error {
	p.magics++
	p.bytes += len(line)
	if p.magics > maxMagics || p.bytes > maxBytes {
		return fmt.Errorf("a cell may have %d notebook lines, of %d KiB together: split it, or write %%%%bash", maxMagics, maxBytes>>10)
	}
	return nil
}

const blanks = " \t\f"

func (p *parser) rest() string { return p.source[p.at:] }

// skip moves past n bytes, and returns them.
func (p *parser) skip(n int) string {
	text := p.source[p.at : p.at+n]
	p.at += n
	if last := strings.LastIndexAny(text, "\r\n"); last >= 0 {
		p.line += lineEnds(text)
		p.column = utf8.RuneCountInString(text[last+1:])
	} else {
		p.column += utf8.RuneCountInString(text)
	}
	return text
}

// lineEnds counts as Python does.
func lineEnds(text string) int {
	return strings.Count(text, "\n") + strings.Count(text, "\r") - strings.Count(text, "\r\n")
}

// lineLength returns the length of the first line without its end, and with it.
func lineLength(text string) (without, with int) {
	end := strings.IndexAny(text, "\r\n")
	switch {
	case end < 0:
		return len(text), len(text)
	case strings.HasPrefix(text[end:], "\r\n"):
		return end, end + 2
	}
	return end, end + 1
}

func leadingBlanks(text string) int { return len(text) - len(strings.TrimLeft(text, blanks)) }

// keep passes n bytes on as they are.
func (p *parser) keep(n int) { p.write(p.skip(n)) }

// mark notes that the line is rewritten from here, and returns an error at this place, to be given a message.
func (p *parser) mark() Error {
	if _, marked := p.columns[p.line]; !marked {
		p.columns[p.line] = p.column + 1
		p.header.Rewritten = append(p.header.Rewritten, p.line)
	}
	return Error{Line: p.line, Column: p.column + 1}
}

func (e Error) saying(problem error) *Error {
	if problem == nil {
		return nil
	}
	e.Message = problem.Error()
	return &e
}

func (p *parser) cell() *Error {
	for p.atCellMagic() {
		place := p.mark()
		if problem := p.cellMagic(); problem != nil {
			return place.saying(problem)
		}
	}
	for p.at < len(p.source) {
		if err := p.statement(); err != nil {
			return err
		}
	}
	return nil
}

// atCellMagic passes over empty lines and comments, and reports whether a line that starts with "%%" follows.
func (p *parser) atCellMagic() bool {
	for p.at < len(p.source) {
		without, with := lineLength(p.rest())
		indent := leadingBlanks(p.rest())
		switch line := p.rest()[indent:without]; {
		case strings.HasPrefix(line, "%%"):
			p.skip(indent)
			return true
		case line != "" && line[0] != '#':
			return false
		}
		p.keep(with)
	}
	return false
}

var (
	// Neither of these is ever Python.
	barePip  = regexp.MustCompile(`^pip3? +install +[^ ]`)
	helpLine = regexp.MustCompile(`^(\?\??[\w.]+|[\w.]+\?\??)[ \t]*([\r\n]|$)`)
)

// statement reads one logical line.
func (p *parser) statement() *Error {
	p.keep(leadingBlanks(p.rest()))
	first := p.line
	for assigned := false; ; {
		rest := p.rest()
		if startsNotebookLine(rest) {
			place := p.mark()
			done, problem := p.notebookLine(first, assigned)
			if done || problem != nil {
				return place.saying(problem)
			}
			continue
		}
		if !assigned && helpLine.MatchString(rest) {
			return p.mark().saying(errHelp)
		}
		length, assigns := scanStatement(rest)
		p.keep(length)
		if !assigns {
			return nil
		}
		assigned = true
	}
}

func startsNotebookLine(text string) bool {
	return strings.HasPrefix(text, "!") || strings.HasPrefix(text, "%") || strings.HasPrefix(text, "pip") && barePip.MatchString(text)
}

// takeLine consumes the rest of a line, and those that a backslash joins to it. The caller writes the line ends.
func (p *parser) takeLine() (text, ends string) {
	var joined strings.Builder
	for first := p.line; ; {
		without, with := lineLength(p.rest())
		line, continues := strings.CutSuffix(p.skip(with)[:without], `\`)
		joined.WriteString(line)
		if !continues || p.at == len(p.source) {
			return strings.Trim(joined.String(), blanks), strings.Repeat("\n", p.line-first)
		}
		joined.WriteByte(' ')
	}
}
