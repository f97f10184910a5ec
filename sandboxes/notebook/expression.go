package notebook

import (
	"regexp"
	"slices"
	"strings"
)

// token matches a string, a number, a name or an operator.
var token = regexp.MustCompile(`^[ \t]*(` +
	`[rb]?(?:"(?:[^"\\]|\\[\\'"nt])*"|'(?:[^'\\]|\\[\\'"nt])*')|` +
	`(?:0|[1-9][0-9]*)(?:\.[0-9]+)?\b|[\pL_][\pL\p{Nd}_]*|` +
	`\*\*|//|[=!<>]=|[-+*/%<>|&=.,:()\[\]])`)

var (
	keywords = strings.Fields(`and as assert async await break class continue def del elif else except finally for from global if
		import in is lambda nonlocal not or pass raise return try while with yield`)
	operators = strings.Fields(`+ - * / // % ** | & < > <= >= == != and or in is`)
)

// isExpression reports whether text is one of the Python expressions that are written inside commands: names,
// literals, attributes, calls, subscripts, operators, conditions and comprehensions. That tells {name} from the
// braces of awk, find and JSON.
func isExpression(text string) bool {
	var e expression
	for text = strings.TrimRight(text, " \t"); text != ""; {
		match := token.FindStringSubmatch(text)
		if match == nil {
			return false
		}
		e.tokens, text = append(e.tokens, match[1]), text[len(match[0]):]
	}
	return len(e.tokens) > 0 && e.items("", false)
}

// An expression holds the tokens that are left. Each method reads one rule of the grammar.
type expression struct {
	tokens []string
	depth  int
}

// peek returns "" past the end.
func (e *expression) peek(ahead int) string {
	if ahead < len(e.tokens) {
		return e.tokens[ahead]
	}
	return ""
}

func (e *expression) take(choices ...string) bool {
	if !slices.Contains(choices, e.peek(0)) {
		return false
	}
	e.tokens = e.tokens[min(1, len(e.tokens)):]
	return true
}

func (e *expression) name() bool {
	word := e.peek(0)
	isName := word != "" && isNameByte(word[0]) && word[0] > '9' && isNameByte(word[len(word)-1])
	return isName && !slices.Contains(keywords, word) && e.take(word)
}

// items reads a list of values, or of a call's arguments, up to its closer.
func (e *expression) items(closer string, isCall bool) bool {
	for !e.take(closer) {
		if isCall && e.peek(1) == "=" && (!e.name() || !e.take("=")) {
			return false
		}
		if !e.condition() || !e.comprehension() {
			return false
		}
		if !e.take(",") {
			return e.take(closer)
		}
	}
	return true
}

func (e *expression) comprehension() bool {
	for e.take("for") {
		for more := true; more; more = e.take(",") {
			if !e.name() {
				return false
			}
		}
		if !e.take("in") || !e.operation() || e.take("if") && !e.operation() {
			return false
		}
	}
	return true
}

func (e *expression) condition() bool {
	e.depth++
	defer func() { e.depth-- }()
	if e.depth > maxNesting/4 || !e.operation() {
		return false
	}
	return !e.take("if") || e.operation() && e.take("else") && e.condition()
}

func (e *expression) operation() bool {
	e.take("not")
	for more := true; more; more = e.take(operators...) {
		e.take("-")
		if !e.atom() || !e.trailers() {
			return false
		}
	}
	return true
}

func (e *expression) atom() bool {
	switch word := e.peek(0); {
	case e.take("("):
		return e.items(")", false)
	case e.take("["):
		return e.items("]", false)
	case strings.HasSuffix(word, `"`), strings.HasSuffix(word, "'"), word != "" && word[0] >= '0' && word[0] <= '9':
		return e.take(word) && (word[0] > '9' || word[0] < '0' || e.peek(0) != ".")
	}
	return e.name()
}

func (e *expression) trailers() bool {
	for ok := true; ok; {
		switch {
		case e.take("."):
			ok = e.name()
		case e.take("("):
			ok = e.items(")", true)
		case e.take("["):
			ok = e.subscript()
		default:
			return true
		}
	}
	return false
}

// subscript reads indexes and slices, up to the closing bracket.
func (e *expression) subscript() bool {
	for {
		left := len(e.tokens)
		for colons := 0; ; colons++ {
			if !slices.Contains([]string{":", ",", "]"}, e.peek(0)) && !e.condition() {
				return false
			}
			if colons == 2 || !e.take(":") {
				break
			}
		}
		if len(e.tokens) == left {
			return false
		}
		if !e.take(",") {
			return e.take("]")
		}
	}
}
