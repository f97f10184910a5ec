package notebook

import "strings"

// maxNesting is above Python's own limits on brackets and on f-strings inside each other.
const maxNesting = 200

// scanStatement returns the length of the logical line that text starts with, with its end. If the line assigns the
// value of a notebook line, as in "files = !ls", it returns the length of what comes before that instead.
func scanStatement(text string) (length int, assigns bool) {
	depth := 0
	for i := 0; i < len(text); {
		switch c := text[i]; c {
		case '\r', '\n':
			_, end := lineLength(text[i:])
			i += end
			if depth == 0 {
				return i, false
			}
		case '(', '[', '{':
			depth++
			i++
		case ')', ']', '}':
			depth = max(depth-1, 0)
			i++
		case '=':
			isOperator := i > 0 && strings.IndexByte("=!<>+-*/%&|^@:", text[i-1]) >= 0
			i++
			value := i + leadingBlanks(text[i:])
			if depth == 0 && !isOperator && value < len(text) && (text[value] == '!' || text[value] == '%') {
				return value, true
			}
		default:
			i = skipToken(text, i, 0)
		}
	}
	return len(text), false
}

// skipToken returns the offset after the comment, string, escaped line end or other byte at i.
func skipToken(text string, i, nesting int) int {
	switch text[i] {
	case '#':
		without, _ := lineLength(text[i:])
		return i + without
	case '\\':
		return skipEscape(text, i)
	case '"', '\'':
		return skipString(text, i, nesting)
	}
	return i + 1
}

func skipEscape(text string, i int) int {
	if strings.HasPrefix(text[i:], "\\\r\n") {
		return i + 3
	}
	return min(i+2, len(text))
}

// skipString returns the offset after the string whose first quotation mark is at i. One that is not closed ends
// where Python gives up on it.
func skipString(text string, i, nesting int) int {
	hasFields := nesting < maxNesting && isTemplatePrefix(text[:i])
	mark := text[i : i+1]
	if triple := strings.Repeat(mark, 3); strings.HasPrefix(text[i:], triple) {
		mark = triple
	}
	for i += len(mark); i < len(text); {
		switch c := text[i]; {
		case strings.HasPrefix(text[i:], mark):
			return i + len(mark)
		case len(mark) == 1 && (c == '\n' || c == '\r'):
			return i
		case c == '\\' && !strings.HasPrefix(text[i:], `\{`):
			i = skipEscape(text, i)
		case hasFields && strings.HasPrefix(text[i:], "{{"):
			i += 2
		case hasFields && c == '{':
			i = skipField(text, i+1, mark, nesting+1)
		default:
			i++
		}
	}
	return i
}

// isTemplatePrefix reports whether text ends with the prefix of an f-string or a t-string.
func isTemplatePrefix(text string) bool {
	start := len(text)
	for start > 0 && len(text)-start < 3 && isNameByte(text[start-1]) {
		start--
	}
	switch strings.ToLower(text[start:]) {
	case "f", "fr", "rf", "t", "tr", "rt":
		return true
	}
	return false
}

func isNameByte(c byte) bool {
	return c == '_' || c >= '0' && c <= '9' || c|32 >= 'a' && c|32 <= 'z' || c >= 0x80
}

// skipField returns the offset after a replacement field of an f-string. Since Python 3.12 its expression may hold
// any string, comment or line end. Its format, after a colon, is text.
func skipField(text string, i int, mark string, nesting int) int {
	depth, inFormat := 0, false
	for i < len(text) {
		switch c := text[i]; {
		case c == '}' && depth == 0:
			return i + 1
		case inFormat && c == '{' && nesting < maxNesting:
			i = skipField(text, i+1, mark, nesting+1)
		case inFormat && strings.HasPrefix(text[i:], mark):
			return i
		case inFormat:
			i++
		case c == ':' && depth == 0:
			inFormat = true
			i++
		case c == '(' || c == '[' || c == '{':
			depth++
			i++
		case c == ')' || c == ']' || c == '}':
			depth = max(depth-1, 0)
			i++
		default:
			i = skipToken(text, i, nesting)
		}
	}
	return i
}
