package rules

import (
	"bytes"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	phoneGap  = `(?:` + space + `|` + dash + `|\.)`
	extension = `(?: ?(?:x|[Ee]xt\.? ?)\d{1,6})`
)

// phoneRules find phone numbers. One with no country code needs punctuation that
// a row of other numbers would not have, or a word such as "phone".
func phoneRules() []*Rule {
	const (
		abroad   = `[1-9]\d{0,2}` + phoneGap + `?(?:\(\d{1,5}\)` + phoneGap + `?)?\d{1,12}(?:(?:` + phoneGap + `|/)\d{2,8}){0,5}`
		area     = `\(0{0,2}[1-9]\d{0,4}\)` + phoneGap + `?\d{2,8}(?:` + phoneGap + `\d{2,5}){0,3}`
		keywords = `(?i:phone|telephone|telefon|mobile|whatsapp|tel\b|fax\b|cell\b)|Tél|tél|[Tt]eléfono`
	)
	signed := func(pattern string, check func(Match) bool) *Rule {
		return &Rule{
			Class: "phone", Category: Phone, Lead: signLead(), Check: check,
			Program: compile(`(` + pattern + extension + `?)` + numberEnd),
		}
	}
	national := func(fewest, most int, forms ...string) *Rule {
		return &Rule{
			Class: "phone", Category: Phone, Lead: numberLead(),
			// A further group is matched so that the check can refuse it.
			Program: compile(`\b((?:` + strings.Join(forms, "|") + `)` + extension + `?)(?: {1,2}[\da-f]{2}[ \n]|:\d|` + numberEnd + `)`),
			Check: func(m Match) bool {
				inRow := afterNumber(m.Before) || len(m.After) >= 4 && m.After[0] == ' '
				inTime := last(m.Before, 1) == ':' && isDigit(last(m.Before, 2)) || len(m.After) == 2 && m.After[0] == ':'
				inOther := bytes.IndexByte(m.Value, ' ') >= 0 && (inRow || inTime)
				return startsNumber(m.Before) && !inOther && hasDigits(m.Value, fewest, most)
			},
		}
	}
	return []*Rule{
		signed(`\+`+abroad, isInternationalPhone),
		signed(area, func(m Match) bool { return !match.Word.Has(last(m.Before, 1)) && isAreaPhone(m.Value) }),
		// North America
		national(10, 10, `[2-9]\d\d`+dash+`\d{3}`+dash+`\d{4}`, `[2-9]\d\d\.\d{3}\.\d{4}`),
		national(10, 10, `[2-9]\d\d ?\d{3} ?\d{4}`+extension),
		national(11, 13, `(?:00)?1-[2-9]\d\d-\d{3}-\d{4}`),
		// A trunk prefix of 0, as in most of Europe, Asia and Africa
		national(10, 12, `0[1-9]\d{0,3}(?:[ /-]| / )\d{5,8}`),
		national(9, 11, `0[1-9]\d{0,3} \d{3,4} \d{3,4}`, `0[1-9]\d{0,3}-\d{3,4}-\d{3,4}`, `0[1-9]\d\d-\d\d-\d{4}`),
		national(10, 10, `0[1-9](?: \d\d){4}`, `0[1-9](?:\.\d\d){4}`, `0[1-9]\d{0,2}[ /-]\d{2,3}[ .]\d\d[ .]\d\d`),
		national(11, 15, `00[1-9]\d{0,2}[ -][1-9]\d{0,3}[ -]\d{3,8}(?:[ -]\d{2,4}){0,2}`),
		national(8, 10, `0[1-9]\d{0,2}-\d{2,3} \d{2,3}(?: \d\d)?`),
		// Russia, Brazil and China
		national(11, 11, `8 \(\d{3,4}\) \d{2,3}[ -]\d\d[ -]?\d\d`, `8 [3489]\d\d \d{3} \d\d \d\d`),
		national(10, 11, `8[ -]\d{3}[ -]\d{3}-\d\d-\d\d`, `[1-9]\d (?:9\d|[3-9])\d{3}-\d{4}`, `1[3-9]\d-\d{4}-\d{4}`),
		labelled("phone", Phone, keywords, `\d{1,5}\)?(?:`+phoneGap+`?\d{2,4}){2,4}`+extension+`?`, isNamedPhone),
	}
}

// afterNumber reports whether a text ends in a byte of a hex dump or in its offset, and then a space or two.
var afterNumber = shape(`(?: (?:\d[\da-f]|[a-f]\d|[acef][a-f])|0[\da-f]{3}0) {1,2}$`)

// withoutExtension also takes a number that has none.
func withoutExtension(value []byte) []byte {
	if i := bytes.IndexAny(value, "xeE"); i >= 0 {
		return bytes.TrimRight(value[:i], " ")
	}
	return value
}

func hasDigits(phone []byte, fewest, most int) bool {
	n := count(withoutExtension(phone)).digits
	return fewest <= n && n <= most
}

// isFloat reports whether the only dot in a number could be a decimal point.
func isFloat(value []byte) bool { return bytes.Count(value, []byte(".")) == 1 }

func isInternationalPhone(m Match) bool {
	value := withoutExtension(m.Value)
	before := last(m.Before, 1)
	if match.Word.Has(before) || before == '+' || before == ')' || isFloat(value) {
		return false
	}
	switch {
	case value[1] == '1' || value[1] == '7':
		return hasDigits(value, 11, 11)
	case count(value).other > 1:
		return hasDigits(value, 10, 15)
	default:
		return hasDigits(value, 11, 13)
	}
}

// isAreaPhone tells "(030) 1234567" from a year or an index before a number.
func isAreaPhone(value []byte) bool {
	value = withoutExtension(value)
	area, rest, _ := bytes.Cut(value[1:], []byte(")"))
	if area[0] == '0' {
		return hasDigits(value, 9, 12) && !isFloat(value)
	}
	groups := bytes.FieldsFunc(rest, func(r rune) bool { return r < '0' || r > '9' })
	return len(area) <= 3 && len(groups) > 1 && len(groups[0]) >= 3 && hasDigits(value, 10, 11) && !isDate(bytes.TrimSpace(rest)) &&
		(!isFloat(value) || len(groups[0]) == 3 && len(groups[1]) == 4)
}

func isNamedPhone(value []byte) bool {
	grouped := count(value).other > 0 && !isFloat(value)
	return !isDate(value) && (hasDigits(value, 10, 12) && !isFloat(value) || grouped && hasDigits(value, 8, 12))
}

var isDate = shape(`^(?:(?:19|20)\d\d[./-][01]?\d[./-][0-3]?\d|[0-3]?\d[./-][0-3]?\d[./-](?:19|20)\d\d)(?:[ T]|$)`)
