package prompt

import (
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
	"mvdan.cc/sh/v3/syntax"
)

// Unfinished reports whether more lines must follow before code can run. Code with a syntax error counts as
// finished, so that it runs and its author sees the error.
func Unfinished(language, code string) bool {
	switch language {
	case "python":
		return unfinishedPython(code)
	case "javascript", "typescript":
		return slices.ContainsFunc(api.Transform(code, api.TransformOptions{Loader: api.LoaderTS}).Errors, func(problem api.Message) bool {
			// A quoted string ends with its line. Only a template literal continues on the next.
			return strings.Contains(problem.Text, "end of file") || strings.Contains(problem.Text, "multi-line comment") ||
				(strings.Contains(problem.Text, "Unterminated string") && strings.Count(code, "`")%2 == 1)
		})
	case "bash":
		_, err := syntax.NewParser().Parse(strings.NewReader(code+"\n"), "")
		return syntax.IsIncomplete(err) ||
			(err != nil && strings.Contains(err.Error(), "unclosed here-document")) || strings.HasSuffix(code, `\`)
	}
	return strings.HasSuffix(code, `\`)
}

// unfinishedPython follows Python's own prompt: a bracket or a long string goes
// on until it is closed, and a block until an empty line.
func unfinishedPython(code string) bool {
	blank := strings.TrimSpace(code[strings.LastIndex(code, "\n")+1:]) == ""
	if strings.HasPrefix(code, "%%") { // Its body need not be Python.
		return !blank
	} else if strings.HasPrefix(code, "!") {
		return strings.HasSuffix(code, `\`)
	}
	statement, open := lastStatement(code)
	text := strings.TrimSpace(statement)
	indented := strings.TrimLeft(statement, " \t") != statement && strings.Contains(code, "\n")
	return open || (!blank && (indented || strings.HasSuffix(text, ":") || strings.HasPrefix(text, "@")))
}

// lastStatement returns the last logical line, without its strings and comments, and whether it is open.
func lastStatement(code string) (statement string, open bool) {
	var line strings.Builder
	depth, quote := 0, ""
	for i := 0; i < len(code); i++ {
		switch c := code[i]; {
		case c == '\\':
			i++
			if i == len(code) {
				return "", true
			}
		case quote != "":
			if strings.HasPrefix(code[i:], quote) || (c == '\n' && len(quote) == 1) {
				i, quote = i+len(quote)-1, ""
			}
		case c == '"' || c == '\'':
			quote = string(c)
			if strings.HasPrefix(code[i:], strings.Repeat(quote, 3)) {
				quote, i = code[i:i+3], i+2
			}
			line.WriteByte('"')
		case c == '#':
			for i+1 < len(code) && code[i+1] != '\n' {
				i++
			}
		case c == '\n' && depth <= 0:
			line.Reset()
		default:
			line.WriteByte(c)
			if strings.IndexByte("([{", c) >= 0 {
				depth++
			} else if strings.IndexByte(")]}", c) >= 0 {
				depth--
			}
		}
	}
	return line.String(), len(quote) == 3 || (depth > 0 && quote == "")
}
