package table

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

// trust is how sure a reader is that a value stands in a table, under its label.
type trust uint8

const (
	// doubtful text may be prose or source code, so the value must look the part.
	doubtful trust = iota
	// sure lets a plain word be a password.
	sure
	// partial is sure, and the value may be cut short or go on in the next line.
	partial
)

func trustIf(isSure bool) trust {
	if isSure {
		return sure
	}
	return doubtful
}

// match returns the kind of a value in a column of kind k, or none if it is not what the label promises.
func (k Kind) match(value []byte, t trust) Kind {
	if !k.wanted() || len(value) < 2 || isAbsent(value) {
		return none
	}
	for _, ellipsis := range []string{"…", "..."} {
		if start, cut := bytes.CutSuffix(value, []byte(ellipsis)); cut && t >= sure && len(start) > 0 {
			value, t = start, partial
		}
	}
	if !k.holds(value, t) || k.secret() && rules.IsNoise(value) {
		return none
	}
	if c := countOf(value); k == ssn && (c.digits > 10 || c.upper > 0) {
		return nationalID
	}
	return k &^ vague
}

func (k Kind) holds(value []byte, t trust) bool {
	c := countOf(value)
	number := func(fewest, most int) bool {
		if t == partial {
			fewest = 4
		}
		return fewest <= c.digits && c.digits <= most && isNumber(value, c)
	}
	switch k {
	case password:
		return t >= sure && len(value) >= 4 && !isMeasure(value) || isScrambled(value, c)
	case key:
		return isKey(value, c, t)
	case key | vague:
		return t >= sure && len(value) >= 20 && c.upper > 2 && c.lower > 2 && c.signs <= 2 && isKey(value, c, doubtful)
	case card:
		return c.upper+c.lower == 0 && number(11, 21) || hasExponent(value)
	case cardCode:
		digits := bytes.TrimSuffix(value, []byte(".0"))
		return t >= sure && len(digits) <= 4 && countOf(digits).digits == len(digits)
	case ssn, nationalID:
		return number(6, 20)
	case passport:
		return number(5, 14) || c.digits >= 2 && c.upper+c.digits == len(value) && len(value) >= 7 && len(value) <= 10
	case account, iban, routing:
		return number(6, 34)
	case account | vague:
		return t >= sure && number(8, 34)
	case phone:
		return number(7, 21) || value[0] == '(' && c.digits >= 7 && phone.holds(value[1:], t)
	case name, name | vague:
		return (t >= sure || k == name) && isName(value, c, k == name && t >= sure)
	case address:
		return (t >= sure || c.digits > 0 && c.upper+c.wide > 0) && isStreet(value, c)
	case address | vague:
		return t >= sure && address.holds(value, doubtful)
	case birthDate:
		return len(value) <= 35 && (c.digits >= 6 && c.lower == 0 && !isDecimal(value) || isBirthDate(value))
	default:
		return false
	}
}

// A census counts the kinds of byte in a value. Wide ones are those past ASCII.
type census struct {
	lower, upper, digits, spaces, wide, signs int
	// changes counts the neighbours that are of different kinds.
	changes int
}

func countOf(value []byte) (c census) {
	var previous *int
	for _, b := range value {
		counter := &c.signs
		switch {
		case isLower(b):
			counter = &c.lower
		case isDigit(b):
			counter = &c.digits
		case isUpper(b):
			counter = &c.upper
		case isSpace(b):
			counter = &c.spaces
		case b >= utf8.RuneSelf:
			counter = &c.wide
		}
		if previous != nil && previous != counter {
			c.changes++
		}
		*counter++
		previous = counter
	}
	return c
}

// isNumber reports whether a value could identify something: it is not a date, an amount, a hash or a sentence.
func isNumber(value []byte, c census) bool {
	words := c.lower > 4 || c.lower > 1 && c.spaces > 0 && isLetter(value[0]) || c.wide > 12 || c.upper > 20
	if len(value) > 48 || words || value[0] == '-' || value[0] == '(' {
		return false
	}
	if c.spaces > 1 && bytes.Contains(value, []byte("  ")) || bytes.Contains(value, []byte("//")) {
		return false
	}
	if c.signs == 0 {
		return true
	}
	odd := func(r rune) bool {
		return r < utf8.RuneSelf && !isWord(byte(r)) && !bytes.ContainsRune([]byte(" .,-/+()'"), r)
	}
	return !bytes.ContainsFunc(value, odd) && !isMeasure(value)
}

// isScrambled reports whether a value looks like a password, and not like a word or a piece of source code.
func isScrambled(value []byte, c census) bool {
	if len(value) < 6 || len(value) > 256 || c.spaces > 0 || c.wide > 0 || c.lower+c.upper == 0 {
		return false
	}
	mixed := c.changes*5 >= len(value)*2 || c.digits > 0 && len(value) >= 8 && c.changes >= 2
	return mixed && !isCode(value, c) && !isMeasure(value) && !isLocation(value) && (value[0] != '{' || !isLabelledHash(value))
}

// isCode reports whether a value reads as names, joined by the signs of an expression.
func isCode(value []byte, c census) bool {
	if hasWord(value) && rules.ReadsAsWords(value) && !isChosen(value) {
		return true
	}
	if c.signs == 0 {
		return c.digits == 0 && isCamelCase(value) || isNumberedName(value) || isLiteral(value)
	}
	oneCase := c.upper*4 < len(value) || c.lower == 0
	longRuns := c.changes*5 < len(value)*2 || c.digits == 0 && c.changes*2 < len(value)
	return (oneCase || longRuns) && isExpression(value)
}

// hasWord reports whether a value has four letters in a row, of which only the first may be a capital.
func hasWord(value []byte) bool {
	run := 0
	for _, b := range value {
		switch {
		case isLower(b):
			run++
		case isUpper(b):
			run = 1
		default:
			run = 0
		}
		if run == 4 {
			return true
		}
	}
	return false
}

func isKey(value []byte, c census, t trust) bool {
	shortest := [...]int{doubtful: 16, sure: 12, partial: 6}[t]
	if len(value) < shortest || c.spaces > 0 || c.wide > 0 || isMeasure(value) || isLocation(value) {
		return false
	}
	if t >= sure {
		numbered := c.digits > 0 && c.lower+c.upper > 0 && c.changes > 2
		mixed := c.changes*3 >= len(value) && !isCamelCase(value) || len(value) >= 20 && c.upper >= 5 && c.lower >= 5
		return numbered || mixed || t == partial && c.digits > 3
	}
	hex := c.upper*c.lower == 0 && len(bytes.Trim(value, "0123456789abcdefABCDEF-")) == 0
	return c.changes*4 >= len(value) && isToken(value) && (hex || c.changes*3 >= len(value) && !isCode(value, c)) && !isLiteral(value)
}

func isStreet(value []byte, c census) bool {
	words := c.lower+c.upper+c.wide > 2 && (c.spaces > 0 || c.wide > 0)
	return words && c.signs*3 < len(value) && (c.signs == 0 || !isNotStreet(value))
}

// isName takes a single word only under a label that can mean nothing else.
func isName(value []byte, c census, single bool) bool {
	if single && bytes.ContainsAny(value, "<*") {
		value = markup().ReplaceAll(value, nil)
	}
	if len(value) > 80 || c.digits > 0 || c.spaces > 6 || bytes.ContainsAny(value, "_/:=@<>{}[]$%*|#`\"") {
		return false
	}
	words := bytes.Fields(value)
	capital := func(word []byte) bool {
		r, _ := utf8.DecodeRune(word)
		return unicode.IsLetter(r) && !unicode.IsLower(r)
	}
	if first, _ := utf8.DecodeRune(value); unicode.In(first, unicode.Han, unicode.Hangul) && utf8.RuneCount(value) <= 4 {
		return true
	}
	if single {
		return slices.ContainsFunc(words, capital)
	}
	ends := len(words) > 1 && capital(words[0]) && capital(words[len(words)-1])
	return ends && len(words) <= 5 && c.lower+c.wide > 0 && !bytes.ContainsAny(value, "()&+") && !bytes.HasPrefix(value, []byte("The "))
}

func isMeasure(value []byte) bool {
	return isDigit(at(bytes.TrimLeft(value, "-"), 0)) && bytes.ContainsAny(value, ".,-/:") && (isDecimal(value) || isTime(value))
}

// isAbsent reports whether a value stands for one that is missing or hidden, or is the type of its column.
func isAbsent(value []byte) bool {
	if bytes.Contains(value, []byte("[REDACTED:")) {
		return true
	}
	first := at(value, 0)
	if !isWord(first) || first == '_' || first|0x20 == 'x' || first == "…"[0] {
		return len(value) <= 48 && isPlaceholder(value)
	}
	return len(value) <= len("undefined") && isLetter(first) && absentWords()[string(bytes.ToLower(value))]
}

var absentWords = sync.OnceValue(func() map[string]bool {
	words := map[string]bool{}
	for word := range strings.FieldsSeq(`null none nil na nan nat n/a true false yes no undefined unknown empty unset hidden masked redacted
		required optional str string text object varchar char double blob bytes i32 i64 u64 f64 int32 int64 float64
		pass passwd password secret fail`) {
		words[word] = true
	}
	return words
})

var (
	isPlaceholder = shape(`^(?:[-*xX.•…?_=#]+|\\N|[<(\[](?:[A-Za-z][a-z_ -]+|[A-Z_ -]+)[>)\]]|` +
		`\$\{.*\}|\$[A-Z_]+|\{+ ?[\w.]* ?\}+|%s|%\(\w+\)s)$`)
	isDecimal      = shape(`^-?(?:\d+[.,]0*[1-9]\d*(?:[eE]-\d+)?|\d{1,3}(?:,\d{3})+\.\d\d)$`)
	hasExponent    = shape(`^\d[.,]\d+[eE]\+?1[1-8]$`)
	isTime         = shape(`^(?:(?:\d{4}[-/][01]\d[-/][0-3]\d|[0-3]?\d[./][0-3]?\d[./](?:19|20)\d\d)(?:$|[T ]\d)|\d\d?:\d\d(?::\d\d|$))`)
	isBirthDate    = shape(`^(?:\d{1,4}[-./, ]+\d\d?[-./, ]+\d{1,4}|(?:\d\d?\w{0,2}\.?[ -])?\pL{3,10}\.?[ -](?:\d\d?\w{0,2},? )?\d{2,4})$`)
	isLocation     = shape(`^(?:[a-z]{2,10}://|(?:~|\.{0,2})/[a-z.][\w.-]*/|[\w.+-]+@[a-z\d.-]+\.[a-z]{2,}$)`)
	isNotStreet    = shape(`@|://|\b0x|\d\.\d|::`)
	isLabelledHash = shape(`^\{[A-Za-z]{2,8}\d{0,3}\}.{20}`)
	isToken        = shape(`^[\w+/.~=:|$-]+$`)

	isCamelCase    = shape(`^[A-Z]{0,5}[a-z]{2,}(?:[A-Z]{1,5}[a-z]{2,})*[A-Z]{0,5}$`)
	isNumberedName = shape(`^(?:[a-z]{2,}|[A-Z][a-z]{2,})(?:[A-Z][a-z]{2,})*\d{1,3}(?:[A-Z][a-z]{2,})+$`)
	isChosen       = shape(`^[A-Za-z]{4,}[!@#$*]?\d{2,4}[!@#$*]?$`)
	isLiteral      = shape(`^0[xXbo][\da-fA-F_]+[uUlL]*$`)
	isExpression   = shape(`^[-*&!$@:(\[{'"\x60<]*(?:[A-Za-z_]\w*(?:(?:[-./=:,(\[<>)\]'"$]|\*)+\w+)*)[-*)\]}'"\x60>(\[,;:.?]*$`)
)

var markup = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`</?\w+>|\*\*`) })

// shape returns a test for a pattern, which is compiled on first use.
func shape(pattern string) func([]byte) bool {
	re := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(b []byte) bool { return re().Match(b) }
}
