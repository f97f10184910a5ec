package main

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

const (
	maxFrames  = 5000 // of the parser's stack: some hundreds of levels of nesting
	maxRepairs = 32
)

// parse reads the script as bash would. Bash leaves some syntax unchecked
// until it runs, so where the parser is stricter the text is repaired, in ways
// that keep every command in sight, and read again.
func (a *analyzer) parse() ([]*syntax.Stmt, error) {
	best := attempt(readable(a.file.Source))
	for range maxRepairs {
		if best.problem == "" || best.problem == errTooDeep.Error() || best.ended() {
			break
		}
		next, ok := best.repaired()
		if !ok {
			break
		}
		best = next
	}
	a.file.Source = []byte(best.text)
	if best.problem != "" {
		at := a.file.PositionOf(best.offset)
		if !best.ended() {
			return nil, &plugin.Error{Message: best.problem, Position: at}
		}
		a.report.Findf(unparsedTail, at, "this is not shell and was not analysed; the script ends before it")
	}
	return best.statements, nil
}

// readable replaces bytes that bash takes for part of a word but the parser
// does not: invalid UTF-8, and a carriage return that could hide a command.
func readable(source []byte) string {
	text := slices.Clone(source)
	for i := 0; i < len(text); {
		r, size := rune(text[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(text[i:])
		}
		endsLine := r == '\r' && i+1 < len(text) && text[i+1] == '\n' && (i == 0 || text[i-1] != '\\')
		if r == '\r' && !endsLine || r == utf8.RuneError && size == 1 || isMark(r) {
			copy(text[i:i+size], "____")
		}
		i += size
	}
	return string(text)
}

// A reading is how far the parser got with a text.
type reading struct {
	text       string
	statements []*syntax.Stmt
	problem    string
	offset     int
}

func attempt(text string) reading {
	r := reading{text: text}
	for statement, err := range syntax.NewParser().StmtsSeq(shallowReader{strings.NewReader(text)}) {
		if err == nil {
			r.statements = append(r.statements, statement)
			continue
		}
		r.problem = err.Error()
		if e, ok := errors.AsType[syntax.ParseError](err); ok {
			r.problem, r.offset = e.Text, int(e.Pos.Offset())
		} else if e, ok := errors.AsType[syntax.LangError](err); ok {
			r.problem, r.offset = e.Feature+" are not bash", int(e.Pos.Offset())
		}
		r.offset = min(r.offset, len(text))
	}
	return r
}

// ended reports whether the shell leaves before the problem, as it does in a
// self-extracting archive or a script that hands itself to another language.
func (r reading) ended() bool {
	before := r.text[:r.offset]
	for _, statement := range r.statements {
		switch command := statement.Cmd.(type) {
		case *syntax.FuncDecl:
			if command.Name != nil && (command.Name.Value == "exit" || command.Name.Value == "exec") {
				return false
			}
		case *syntax.CallExpr:
			if len(command.Args) == 0 || statement.Background {
				continue
			}
			name := command.Args[0].Lit()
			leaves := name == "exit" && len(command.Args) <= 2 || name == "exec" && len(command.Args) > 1
			if leaves && int(statement.End().Offset()) <= r.offset && strings.Contains(before[statement.End().Offset():], "\n") {
				return true
			}
		}
	}
	return false
}

// repaired returns a reading that gets further, if a repair leads to one.
func (r reading) repaired() (reading, bool) {
	for _, repair := range []func() string{r.closeHereDocument, r.quoteSubscript, r.blankExpansion, r.splitParentheses} {
		if text := repair(); text != "" {
			if next := attempt(text); next.problem == "" || next.offset > r.offset+2 {
				return next, true
			}
		}
	}
	return r, false
}

// closeHereDocument ends a here-document that runs to the end of the file.
func (r reading) closeHereDocument() string {
	word, ok := strings.CutPrefix(r.problem, "unclosed here-document ")
	if !ok || len(word) < 2 {
		return ""
	}
	return r.text + "\n" + word[1:len(word)-1] + "\n"
}

// around finds the brackets, on one line, that hold the problem.
func (r reading) around(opener, closer string) (start, end int, ok bool) {
	start = strings.LastIndex(r.text[:min(r.offset+len(opener), len(r.text))], opener)
	if start < 0 {
		return 0, 0, false
	}
	end = start + strings.Index(r.text[start:], closer)
	return start, end, end >= r.offset && end > start && !strings.Contains(r.text[start:end], "\n")
}

// quoteSubscript mends ${table[two words]}, which the parser reads as arithmetic.
func (r reading) quoteSubscript() string {
	start, end, ok := r.around("[", "]")
	if !ok || strings.ContainsAny(r.text[start:end], `"';|&`) {
		return ""
	}
	return r.text[:start+1] + `"` + r.text[start+1:end] + `"` + r.text[end:]
}

// blankExpansion mends a ${...} meant for another shell or a template, which
// bash refuses only if it gets there.
func (r reading) blankExpansion() string {
	start, end, ok := r.around("${", "}")
	for ok && strings.HasSuffix(r.text[:start], "${") && strings.Contains(r.text[end+1:], "}") { // zsh nests them
		start, end = start-2, end+1+strings.Index(r.text[end+1:], "}")
	}
	if !ok || end < start+3 || strings.ContainsAny(r.text[start+2:end], "`\"'\\\n;&") || strings.Contains(r.text[start:end], "$(") {
		return ""
	}
	return r.text[:start+2] + strings.Repeat("_", end-start-2) + r.text[end:]
}

// splitParentheses mends $((a); (b)): what is not arithmetic is a subshell.
func (r reading) splitParentheses() string {
	start := strings.LastIndex(r.text[:min(r.offset+3, len(r.text))], "((")
	if start < 0 {
		return ""
	}
	if strings.HasPrefix(strings.TrimLeft(r.text[start+2:], " "), "))") {
		return r.text[:start+2] + "0" + r.text[start+2:] // empty arithmetic is zero
	}
	return r.text[:start+1] + " " + r.text[start+1:]
}

var errTooDeep = errors.New("it is nested too deeply")

// A shallowReader stops a parser that has recursed too far. The parser has no
// limit of its own, but asks for more text every kilobyte.
type shallowReader struct{ *strings.Reader }

func (r shallowReader) Read(p []byte) (int, error) {
	if r.Len() > 0 && r.Len() < int(r.Size()) && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errTooDeep
	}
	return r.Reader.Read(p)
}
