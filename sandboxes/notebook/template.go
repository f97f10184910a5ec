package notebook

import (
	"regexp"
	"strings"
)

// A template is the text of a notebook line, with the Python values that it names as {expression} or $name.
type template struct {
	// texts are what lies around the values, and so one more than they.
	texts, values []string
	// verbs says how each value is written: "%s", or "%r" for {expression!r}.
	verbs []string
	// notShell means that a value has a parenthesis outside quotes, so that the line means nothing as it was written.
	notShell bool
}

var (
	dollarName = regexp.MustCompile(`^\$[\pL\pN_.]+`)
	// awkProgram matches what IPython would turn into "<built-in function print>".
	awkProgram = regexp.MustCompile(`^ *(print|next|exit) *$`)
)

// parseTemplate follows IPython: "{{", "}}" and "$$" stand for one of each, $name is the shell's inside single
// quotes, and if anything else is not an expression then the whole line is left alone.
func parseTemplate(line string) template {
	var t template
	var text strings.Builder
	untouched := template{texts: []string{line}}
	lastQuote, quoted := strings.LastIndexByte(line, '\''), false
	for i := 0; i < len(line); {
		rest := line[i:]
		var value string
		switch c := line[i]; {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"),
			!quoted && strings.HasPrefix(rest, "$$") && dollarName.MatchString(rest[1:]):
			text.WriteByte(c)
			i += 2
			if c == '$' {
				name := dollarName.FindString(rest[1:])[1:]
				text.WriteString(name)
				i += len(name)
			}
			continue
		case c == '}':
			return untouched
		case c == '{':
			value = rest[1:max(strings.IndexByte(rest, '}'), 1)]
			i += len(value) + 2
		case c == '$' && !quoted && dollarName.MatchString(rest):
			value = dollarName.FindString(rest)[1:]
			i += len(value) + 1
			if value[0] >= '0' && value[0] <= '9' { // It is an argument of the shell's or a column of awk's.
				return untouched
			}
		default:
			if c == '\'' {
				quoted = !quoted && i < lastQuote
			}
			text.WriteByte(c)
			i++
			continue
		}
		value, asRepr := strings.CutSuffix(strings.TrimSuffix(value, "!s"), "!r")
		if !isExpression(value) || awkProgram.MatchString(value) {
			return untouched
		}
		t.texts, t.values = append(t.texts, text.String()), append(t.values, value)
		t.verbs = append(t.verbs, map[bool]string{false: "%s", true: "%r"}[asRepr])
		t.notShell = t.notShell || !quoted && strings.Contains(value, "(")
		text.Reset()
	}
	t.texts = append(t.texts, text.String())
	return t
}

// python returns an expression for the text. It uses no name, such as str, that a cell could have given another meaning.
func (t template) python() string {
	if len(t.values) == 0 {
		return quote(t.texts[0])
	}
	var format, values []string
	for i, text := range t.texts {
		format = append(format, strings.ReplaceAll(text, "%", "%%"))
		if i < len(t.values) {
			format, values = append(format, t.verbs[i]), append(values, "("+t.values[i]+"),")
		}
	}
	return quote(strings.Join(format, "")) + " % (" + strings.Join(values, " ") + ")"
}
