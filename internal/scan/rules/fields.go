package rules

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// fieldContext is how far beyond Lookbehind a field's name, and the words before it, are read.
const fieldContext = 40

const (
	typed = `(?:: ?(?:&?[sS]tr(?:ing)?\??|bytes|SecretStr|Optional\[str\]|str \| None))?`
	// assign is what stands between a name and its value, on one line.
	assign = `["'\x60\]*]{0,2}` + typed + `[ \t]{0,40}(?::=|=>|\?=|:\*\* |[=:>])[ \t]{0,40}`
	quote  = `(?:[bru]?["'\x60]|\*\*)?`
	// quotedValue has the closing quote after its span, which an unquoted value never has.
	quotedValue = `(?:[bruN@]?(?:"{2,3}(\w[^\s"]{0,255})""|'''(\w[^\s']{0,255})'''|` +
		`"([^"\\\n]{0,256}(?:\\.[^"\\\n]{0,128}){0,4})"|'([^'\\\n]{0,256}(?:(?:\\.|'')[^'\\\n]{0,128}){0,4})'|` +
		`\x60([^\x60\s]{0,256})\x60)(?:\W|\z))`
	// bareValue runs to the next space. Where the value ends in that is for valueLength to say.
	bareValue = `([\w+/.~=-]{256,}|[^\s"'\x60\\,]\S{3,255})`
	anyValue  = `(?:` + quotedValue + `|` + quote + bareValue + `)`
	// plainToken is a value without punctuation, which need not be held back once dots follow it.
	plainToken = `((?:\w{1,8}\.){0,2}[\w+/][\w+/=~:-]{7,}(?:\.[\w+/=~:-]+){0,8})`
)

// afterKeyword matches the rest of a name, then a value. After a mere space, the value must match spaced.
func afterKeyword(spaced string) string {
	const (
		attribute = `[ \t]{1,4}[\w:-]{1,20}="[^"\n]{0,60}"`
		member    = `\s{0,40}"?(?i:type|description|sensitive)"?[ \t]{0,20}[:=] ?(?:"[^"\n]{0,80}"|\w{1,16}),?`
		// The name is itself a value, and the secret is that of the next field.
		pair = `(?:(?:["'],?|,|</\w{1,12}>|"? \{|\s)(?:` + attribute + `|` + member + `){0,3}?>?\s{0,40}["'<]?` +
			`(?:(?i:(?:parameter|secret)?value)|content|string>|default)["']?[ \t]{0,20}[:=>]?[ \t]{0,4})`
		element  = `(?:` + attribute + `){0,3}>(?:([^\s<][^<\n]{3,255})</|(?:<!\[CDATA\[|\r?\n[ \t]{0,40})?` + anyValue + `)`
		nextLine = `(?:(?:[|>][+-]?)?\r?\n[ \t]{0,40})?`
		argument = `(?:["'] ?, ?|\(| ?[=!]==? ?)`
		spaces   = `(?:[ \t]{1,40}(?:is:? |[|│][ \t]{1,40})?)`
	)
	return `[\w.-]{0,24}(?:` + pair + anyValue + `|` + element + `|` + argument + quotedValue +
		`|(?: [A-Za-z]{2,8}| \d\d?)?` + assign + nextLine + anyValue + `|` + spaces + `(?:` + quotedValue + `|` + spaced + `))`
}

// A link is the way in which a value is tied to its name.
type link int

const (
	assigned   link = iota // name = value, name: value
	paired                 // name: NAME, value: VALUE
	inElement              // <name>value</name>
	onNextLine             // name:, and the value below it
	asArgument             // name("value"), f("name", "value"), name == "value"
	afterSpace             // name value
)

// A field is a name and its value.
type field struct {
	// lead is the text before the name, on its line. It is cut short if the line is long.
	lead []byte
	// name is whole, and keyword is its end from where the pattern matched.
	name, keyword []byte
	// tie is what stands between the name and the value, with any opening quote.
	tie   []byte
	link  link
	value []byte
	// after is as much of the text after the value as the pattern read.
	after []byte
	// quoted is set if quotes or tags enclose the value, and alone if the name opens its line.
	quoted, alone bool
}

var nameBytes = match.SetOf("a-zA-Z0-9_.-")

// fieldRule makes a rule for the fields that accept takes. It may shorten their values.
func fieldRule(class, keywords, rest string, shortest int, accept func(*field) bool) *Rule {
	rule := deferred(class, keywords, keywords+rest)
	rule.Parts = func(m Match) []Part {
		if len(m.Value) < shortest || isChainOfNames(m.Value) {
			return nil
		}
		// Only the start of a long value is judged, so that each match costs about the same.
		all := m.Value
		m.Value = all[:min(len(all), longValue)]
		f := readField(m)
		if len(f.value) < shortest || isChance(m.Before, f.value) || !accept(&f) {
			return nil
		}
		if len(f.value) >= longValue-2 && len(all) > longValue {
			return whole(all)
		}
		return whole(f.value)
	}
	rule.Context = fieldContext
	return rule
}

// longValue is the length from which a value is taken whole.
const longValue = 256

// isChainOfNames reports whether a value opens as in "a=b=c=d=e=", which no secret does. Each name would be judged again.
func isChainOfNames(value []byte) bool {
	return len(value) >= 24 && bytes.Count(value[:24], []byte("=")) >= 4 && entropy(value) < 3.5
}

func readField(m Match) field {
	at := len(m.Before) - len(m.Name)
	start, end := at, at+span(m.Name, &nameBytes)
	for start > 0 && nameBytes.Has(m.Before[start-1]) {
		start--
	}
	if rest := m.Before[end:]; len(rest) > 3 && rest[0] == ' ' && isLetter(rest[1]) {
		// A name of two words, such as "Secret key:".
		n := 1 + span(rest[1:], &nameBytes)
		if bytes.ContainsAny(rest[n:], ":=") && !namesValue(rest) && !opensTag(m.Before[:start]) {
			end += n
		}
	}
	line := bytes.LastIndexAny(m.Before[:start], "\n\r\x00") + 1
	f := field{
		lead: m.Before[line:start], name: m.Before[start:end], keyword: m.Before[at:end], tie: m.Before[end:],
		value: m.Value, after: m.After, quoted: len(m.After) > 0,
	}
	opener := string(bytes.Trim(f.lead, " \t-#+\uFEFF"))
	f.alone = (line > 0 || at < Lookbehind+fieldContext) && (opener == "" || opener == "export" || opener == "ENV" || opener == "set")
	f.link = f.readLink()
	if f.link != inElement && last(f.tie, 1) == '>' {
		f.quoted = false // The tag that follows closes another element.
	}
	if !f.quoted {
		if i := bytes.IndexAny(f.value, " \t"); i >= 0 {
			f.value = f.value[:i]
		}
		f.value = f.value[:f.valueLength()]
		f.after = m.Value[len(f.value):]
	}
	return f
}

// namesValue reports whether the text between a name and its value holds the name of a second field.
func namesValue(tie []byte) bool {
	return len(tie) > 5 && hasAny(tie, valueNames)
}

var (
	valueNames = words("alue", "VALUE", "content", "<string>", "default")
	opensTag   = shape(`<(?:\w+:)?$`)
)

func (f *field) readLink() link {
	switch {
	case namesValue(f.tie) && (bytes.ContainsAny(f.tie, "=:>\"'")):
		return paired
	case bytes.Contains(f.tie, []byte(">")) && opensTag(f.lead):
		return inElement
	case bytes.Contains(f.tie, []byte("\n")):
		return onNextLine
	case bytes.ContainsAny(f.tie, ",(!"), bytes.Contains(f.tie, []byte("==")):
		return asArgument
	case bytes.ContainsAny(f.tie, "=:>"):
		return assigned
	default:
		return afterSpace
	}
}

// isVariable reports whether a field is written as environment variables are: NAME=value.
func (f *field) isVariable() bool {
	return bytes.HasPrefix(f.tie, []byte("=")) && !bytes.Contains(f.tie, []byte(" ")) && count(f.name).lower == 0
}

// closesString reports whether the quote before the value ends the string that the name is in, as in "password=" + x + "&".
func (f *field) closesString() bool {
	mark := last(f.tie, 1)
	return (mark == '"' || mark == '\'') && bytes.Count(f.tie, []byte{mark}) == 1 && bytes.IndexByte(f.lead, mark) >= 0 &&
		strings.IndexByte(" ,:;.+)]}>", f.value[0]) >= 0
}

// oddSigns are those that generated passwords have, and names and lists seldom do.
const oddSigns = "!@#$%^&*?~"

// valueLength returns how much of an unquoted value's run of text is the value, and not the document around it.
func (f *field) valueLength() int {
	text := f.value
	if len(text) >= longValue && span(text, &tokenBytes) == len(text) {
		return len(text)
	}
	// On a line of its own in a file of settings, a value can hold any sign.
	free := f.alone && f.link != inElement && f.link != paired
	variable := free && f.isVariable()
	odd := oddKinds(text)
	wild := free && (odd >= 2 || signKinds(text) >= 4)
	open, joins := 0, 0
	for i, b := range text {
		if nameBytes.Has(b) {
			continue
		}
		rest, ends := text[i+1:], false
		switch b {
		case '(', '[', '{':
			open++
		case ')', ']', '}':
			open--
			ends = open < 0 && !variable && (hasOpenBracket(f.lead) || hasOpenBracket(f.tie) || isClosing(rest))
		case '"', '\'', '`':
			ends = f.link != inElement && (!free || b == last(f.tie, 1) || isClosing(rest) || !wild && !goesOn(rest))
		case '\\':
			ends = !free || len(rest) == 0 || strings.IndexByte(`"'nu`, rest[0]) >= 0 && !f.isVariable()
		case '<':
			ends = !free || len(rest) == 0 || rest[0] == '/' || bytes.Contains(rest, []byte(">")) && wordy(rest)
		case '>':
			ends = f.link != inElement && (!free || i >= 6 && isRedirection(rest))
		case ',':
			ends = f.link != inElement && (!free || !goesOn(rest) || i >= 8 && !wild)
		case '|':
			ends = bytes.Contains(f.lead, []byte("|")) || startsCommand(text, i)
		case '*', '~':
			ends = f.closesEmphasis(text[i:])
		case '&', ';':
			joins++
			generated := b == '&' && odd >= 4 && !f.inQuery() || joins > 4
			ends = f.link != inElement && !generated && (f.endsAt(b, rest, free) || startsCommand(text, i))
		case '#':
			ends = f.inQuery()
		default:
			ends = b < ' ' // as a colour code opens, or a string in a program ends
		}
		if ends {
			return i
		}
	}
	return len(text)
}

// endsAt tells a "&" or ";" that is followed by another field or statement from one in a password.
func (f *field) endsAt(sign byte, rest []byte, free bool) bool {
	switch {
	case sign == '&' && free && f.isVariable():
		return false
	case sign == '&' && f.inQuery(), sign == ';' && last(bytes.TrimRight(f.lead, " "), 1) == ';':
		return true
	case isClosing(rest):
		return true
	}
	return opensFields(rest) || sign == ';' && !free && !goesOn(rest)
}

// startsCommand reports whether the sign at i is a shell's operator, with a command after it.
func startsCommand(text []byte, i int) bool {
	if i < 6 {
		return false
	}
	rest := text[i+1:]
	doubled := len(rest) > 0 && rest[0] == text[i]
	if doubled {
		rest = rest[1:]
	}
	word := rest[:span(rest, &commandBytes)]
	if len(word) < len(rest) && strings.IndexByte(";&|\"')", rest[len(word)]) < 0 {
		return false
	}
	// A random password can end in a sign and a few letters. Then it most likely has other signs too.
	plain := signKinds(text[:i]) == 0
	switch {
	case doubled:
		return plain || len(word) == 0 || isCommand(word)
	case text[i] == ';':
		return isCommand(word) || plain && len(word) >= 3 && count(word).upper == 0 && wordy(word)
	default:
		return isCommand(word)
	}
}

var (
	commandBytes = nameBytes.Or(match.SetOf("/"))
	isCommand    = shape(`^(?:\./[\w./-]+|/(?:usr|bin|opt)/[\w./-]+|bash|cat|cd|curl|do|docker|done|echo|env|exec|exit|export|fi|git|go|` +
		`grep|java|ls|make|mysql|node|npm|psql|python3?|run|set|sh|ssh|sudo|tee|then|unset)$`)
	isRedirection = shape(`^>?(?:/dev/null|&[12]|[a-z./_-]{3,}\.(?:log|txt|env|sql|csv|json|out))$`)
)

// closesEmphasis reports whether text is the end of Markdown's bold, italic or struck type that began before the value.
func (f *field) closesEmphasis(text []byte) bool {
	rest := bytes.TrimLeft(text, string(text[:1]))
	marks := text[:len(text)-len(rest)]
	if len(marks) > 3 || !isClosing(rest) && rest[0] != '|' {
		return false
	}
	before := slices.Concat(f.lead, f.tie)
	return bytes.Count(before, marks)%2 == 1 && (len(marks) > 1 || last(f.lead, 1) == '*')
}

func (f *field) inQuery() bool {
	return last(f.lead, 1) == '?' || last(f.lead, 1) == '&' || bytes.HasSuffix(f.lead, []byte("&amp;"))
}

var opensFields = shape(`^(?:&|(?:amp|quot|lt|gt|#\d+);|[A-Za-z_][\w.\[\]-]*=[\w%.+~:/,@=-]*(?:[&;#"'<\\)]|$)|[a-z_][a-zA-Z_.]{2,}\()`)

// isClosing reports whether text has only signs that end a value or a list.
func isClosing(text []byte) bool {
	rest := bytes.TrimLeft(text, ")]};:.>/")
	return len(rest) == 0 || strings.IndexByte(",\"'<\\", rest[0]) >= 0
}

// goesOn reports whether the text after a sign reads as more of a random value.
func goesOn(rest []byte) bool {
	rest = rest[:min(len(rest), 24)]
	return len(rest) > 0 && (len(rest) < 5 || count(rest).letters() > 0 && !wordy(rest))
}

// signKinds returns how many different signs a text has, but for those of names.
func signKinds(text []byte) int {
	var signs match.Set
	for _, b := range text {
		signs.Add(b)
	}
	return signs.And(nameBytes.Not()).Len()
}

func hasOpenBracket(text []byte) bool {
	open := 0
	for _, b := range text {
		switch b {
		case '(', '[', '{':
			open++
		case ')', ']', '}':
			open = max(open-1, 0)
		}
	}
	return open > 0
}
