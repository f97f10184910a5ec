// Package notebook turns the "!" and "%" lines of a Python cell into Python. One reading of the cell gives both the
// code that a kernel runs and the code that analyzers read.
//
// The two are the same text but for the names of functions. Where the kernel calls its own module
// (sandboxes/internal/guest/kernels/lines.py), analyzers see the standard library's function that has the same
// effect, such as os.system. So Python divides both into the same strings, comments and statements, even if this
// package were to mistake where a string ends. Every line keeps its number.
package notebook

import (
	"encoding/json"
	"fmt"
	"strings"
)

// A Cell is Python code with notebook lines in it.
type Cell struct {
	// Err is the first line that cannot be used. None of the cell runs then.
	Err *Error
	// Parts are the texts in the cell that are not Python.
	Parts []Part

	run, analyzed strings.Builder
	header        header
	// columns holds, by line, the column from which the line was rewritten.
	columns map[int]int
	// indent is how much was taken from the start of each line.
	indent int
}

// A Part is the body of a cell that starts with %%bash or %%writefile.
type Part struct {
	// Path names the file that is written. It is empty for a shell script that is run, whose Text starts with an
	// empty line for each line of the cell above it.
	Path string
	Text string
}

// An Error says why a line cannot be used, and what to write in its place.
type Error struct {
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Message)
}

// A header is what the kernel needs besides the code. Nothing in it is run but Body, which is one of the Parts.
type header struct {
	// Source is the cell as it was written, for tracebacks.
	Source    string    `json:"source"`
	Rewritten []int     `json:"rewritten,omitempty"`
	Wrappers  []wrapper `json:"wrappers,omitempty"`
	Body      string    `json:"body,omitempty"`
	Script    *script   `json:"script,omitempty"`
	Error     *Error    `json:"error,omitempty"`
}

// A wrapper times the statements of a line, or captures their output.
type wrapper struct {
	// Kind is "time", "timeit" or "capture".
	Kind string `json:"kind"`
	Line int    `json:"line"`
	// Rest means all statements after the line, in place of those on it.
	Rest bool `json:"rest"`
	// Options are keyword arguments for the kernel's function of that kind.
	Options map[string]any `json:"options"`
}

// A script says how to run a body.
type script struct {
	Command []string `json:"command"`
	// Out and Err name the variables that take its output.
	Out   string `json:"out"`
	Err   string `json:"err"`
	Check bool   `json:"check"`
}

// Parse reads a cell. It returns nil if the code has no notebook lines and is not indented, and so is
// to be run and analysed as it is.
func Parse(code string) *Cell {
	code, indent := dedent(strings.TrimPrefix(code, "\uFEFF"))
	cell := &Cell{header: header{Source: code}, columns: map[int]int{}, indent: indent}
	p := &parser{Cell: cell, source: code, line: 1}
	if at := strings.IndexByte(code, 0); at >= 0 { // The kernel would take it for the start of a header.
		cell.Err = &Error{Line: 1 + strings.Count(code[:at], "\n"), Column: 1, Message: "the code holds a NUL byte: remove it"}
	} else {
		cell.Err = p.cell()
	}
	if cell.Err == nil && len(cell.columns) == 0 && indent == 0 {
		return nil
	}
	return cell
}

// dedent takes the indentation of the first statement from every line that has it, as IPython does.
func dedent(code string) (string, int) {
	indent := ""
	for line := range strings.Lines(code) {
		text := strings.TrimLeft(line, " \t")
		if strings.TrimSpace(text) == "" || text[0] == '#' {
			continue
		}
		if text[0] > ' ' && text[0] != '\\' { // Else Python may not count it as indentation.
			indent = line[:len(line)-len(text)]
		}
		break
	}
	if indent == "" {
		return code, 0
	}
	return strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:], len(indent)
}

// Analyzed returns the cell's Python for analyzers.
func (c *Cell) Analyzed() string { return c.analyzed.String() }

// Column returns the cell's column for a place in [Cell.Analyzed].
func (c *Cell) Column(line, column int) int {
	if start, rewritten := c.columns[line]; rewritten {
		column = min(column, start)
	}
	return column + c.indent
}

// Program returns what the kernel is sent: a NUL, a line of JSON, and the Python.
func (c *Cell) Program() []byte {
	h, code := c.header, c.run.String()
	if c.Err != nil {
		h, code = header{Source: h.Source, Error: c.Err}, ""
	}
	encoded, _ := json.Marshal(h) // It holds only text and numbers.
	return fmt.Appendf(nil, "\x00%s\n%s", encoded, code)
}

// write adds text to both forms of the code.
func (c *Cell) write(text string) {
	c.run.WriteString(text)
	c.analyzed.WriteString(text)
}

// A function is one of the kernel's, with the one of Python's that analyzers see in its place.
type function struct{ name, likeModule, likeName string }

var (
	fnSystem    = function{"system", "os", "system"}
	fnPip       = function{"pip", "os", "system"}
	fnRun       = function{"run", "os", "system"}
	fnOutput    = function{"output", "subprocess", "getoutput"}
	fnChdir     = function{"chdir", "os", "chdir"}
	fnGetcwd    = function{"getcwd", "os", "getcwd"}
	fnGetenv    = function{"getenv", "os", "getenv"}
	fnSetenv    = function{"setenv", "os", "putenv"}
	fnWriteFile = function{"write_file", "io", "open"}
	fnScript    = function{"script", "os", "spawn_script"}
	fnShow      = function{"show", "builtins", "print"}
	fnEither    = function{"either", "builtins", "print"}
)

// open starts a call.
func (c *Cell) open(f function) {
	fmt.Fprintf(&c.run, `__import__("sluice_lines").%s(`, f.name)
	fmt.Fprintf(&c.analyzed, `__import__("%s").%s(`, f.likeModule, f.likeName)
}

// call writes a call whose arguments may name Python values. As in IPython, they are passed as they were written if
// one of those values does not exist, which is what lets $HOME and ${x} through to the shell. Analyzers see both calls.
func (c *Cell) call(f function, args ...string) {
	var expanded, literal []string
	hasValues, canBeLiteral := false, true
	for _, arg := range args {
		t := parseTemplate(arg)
		expanded, literal = append(expanded, t.python()), append(literal, quote(arg))
		hasValues = hasValues || len(t.values) > 0
		canBeLiteral = canBeLiteral && !t.notShell
	}
	one := func(args []string) {
		c.open(f)
		c.write(strings.Join(args, ", ") + ")")
	}
	if !hasValues || !canBeLiteral {
		one(expanded)
		return
	}
	c.open(fnEither)
	c.write("lambda: ")
	one(expanded)
	c.write(", lambda: ")
	one(literal)
	c.write(")")
}

// quote returns a Python string literal that is ASCII, and has no quotation mark or brace inside it.
func quote(text string) string {
	quoted := []byte{'"'}
	for _, r := range text {
		switch {
		case r > 0xff:
			quoted = fmt.Appendf(quoted, `\U%08x`, r)
		case r < ' ' || r > '~' || strings.ContainsRune(`"'\{}`, r):
			quoted = fmt.Appendf(quoted, `\x%02x`, r)
		default:
			quoted = append(quoted, byte(r))
		}
	}
	return string(append(quoted, '"'))
}
