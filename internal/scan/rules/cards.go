package rules

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// cardRules find the numbers of payment cards.
func cardRules() []*Rule {
	const (
		gap = `(?:` + space + `|` + dash + `|[._])`
		// fours is how a card is printed. A fifth group shows that the digits are part of a longer row.
		fours    = `\d{4}` + space + `\d{4}` + space + `\d{4}` + space + `\d{4}`
		keywords = `(?i:card|visa|maestro|unionpay|amex|jcb)|PAN|[Pp]an[ _:="'-]`
	)
	grouped := bareCard(fours)
	grouped.Program = compile(`\b(` + fours + `)(?: \d{4}\b|` + numberEnd + `)`)
	grouped.Check = func(m Match) bool { return startsNumber(m.Before) && !inRow(m) }

	list := []*Rule{
		bareCard(`(?:\d{15,16}|3\d{13}|[056]\d{11})` + zeroFraction),
		bareCard(`[1-9]\.\d{11,18}[eE]\+?1[345]`),
		grouped,
		bareCard(`\d{4}(?:(?:` + dash + `\d{4}){3}|(?: - \d{4}){3})`),
		bareCard(`\d{4}(?:[._]\d{4}){3}`),
		bareCard(`3\d{3}` + gap + `\d{6}` + gap + `\d{4,5}`),
		labelled("card", Card, keywords, `\d{12,19}|\d{4}(?:`+gap+`\d{4}){2,3}(?:`+gap+`\d{1,3})?`, onDigits(isNamedCard)),
		// Track 1 of the magnetic stripe, "cc4539…", and the end of a name such as "receipt_4539….pdf".
		{
			Class: "card", Category: Card, Lead: codeLead(), Check: onValue(onDigits(isNamedCard)),
			Program: compile(`\b(?:B(\d{12,19})\^|(?i:cc)(\d{12,19})\b)`),
		},
		{
			Class: "card", Category: Card, Lead: signLead(), Verify: verifyCard,
			Program: compile(`_(\d{15,16})(?:_|` + numberEnd + `)`),
		},
	}
	for _, separator := range []string{`,`, `\.`, `(?:'|` + space + `)`} {
		number := `(?:\d` + separator + `\d{3}|3\d\d)(?:` + separator + `\d{3}){4}`
		rule := bareCard(number)
		rule.Program = compile(`\b(` + number + zeroFraction + `)(?:` + separator + `\d{3}\b|` + numberEnd + `)`)
		rule.Check = func(m Match) bool { return startsNumber(m.Before) && !isDigit(last(m.After, 1)) && !afterGroup(m) }
		list = append(list, rule)
	}
	return list
}

func bareCard(pattern string) *Rule {
	rule := bare("card", Card, pattern, nil)
	rule.Check = func(m Match) bool {
		// Twelve digits may well be an account in the name of a resource at AWS, or a word of a hex dump.
		account := last(m.Before, 1) == ':' && last(m.After, 1) == ':'
		starts := startsNumber(m.Before) || len(m.Value) > 12 && afterMinusOfValue(m.Before)
		return starts && (len(m.Value) > 12 || !account && !afterHex(m.Before)) && !isByteTable(m)
	}
	rule.Verify = verifyCard
	return rule
}

// afterMinusOfValue reports whether a text ends in the sign of a number that is a whole value, as in JSON, and no part of an id or a sum.
func afterMinusOfValue(before []byte) bool {
	rest, signed := bytes.CutSuffix(before, []byte("-"))
	rest = bytes.TrimRight(rest, " \t")
	return signed && (len(rest) == 0 || strings.IndexByte(":=[,\n", last(rest, 1)) >= 0)
}

// IsValid reports whether a match passes the rule's Verify, if it has one.
func (r *Rule) IsValid(value []byte) bool {
	if r.Verify == nil {
		return true
	}
	_, valid := r.Verify(value)
	return valid
}

func verifyCard(value []byte) (checksum, valid bool) {
	digits := digitValues(Digits(value))
	checksum = luhn(digits)
	return checksum, checksum && isBareCard(digits)
}

// inRow reports whether four groups of four digits are a row of numbers, or part of one.
func inRow(m Match) bool {
	before := last(m.Before, 1) == ' ' && isDigit(last(m.Before, 2)) && isDigit(last(m.Before, 5))
	after := len(m.After) == 5
	d := digitValues(m.Value)
	a, b, c := number(d[:4]), number(d[4:8]), number(d[8:12])
	matrix := bytes.HasSuffix(m.Before, []byte("[[")) || last(m.Before, 1) == ' ' && afterHexGroup(m.Before)
	return before && after || a != b && b-a == c-b || matrix
}

var (
	afterHex      = shape(`[\da-f]{7} $`)
	afterHexGroup = shape(`[\da-f]{2} (?:\d[a-f]|[a-f]\d)[\da-f]{2} $`)
)

// afterGroup reports whether a number in groups of three goes on from a group before it.
func afterGroup(m Match) bool {
	return len(m.Value) > 3 && isDigit(m.Value[1]) && last(m.Before, 1) == m.Value[3] && isDigit(last(m.Before, 2))
}

// Digits returns the letters and digits of a number, however it is written: in groups, with a
// fraction of zero, or with an exponent.
func Digits(value []byte) []byte {
	if whole, ok := withoutExponent(value); ok {
		return whole
	}
	return slices.DeleteFunc(bytes.Clone(withoutZeroFraction(value)), func(b byte) bool { return !isDigit(b) && !isLetter(b) })
}

func withoutZeroFraction(value []byte) []byte {
	for _, fraction := range []string{".0", ".00", ".000000"} {
		// The ".00" of "01.23.45.67.00" is a group.
		if whole, ok := bytes.CutSuffix(value, []byte(fraction)); ok && bytes.IndexByte(whole, '.') < 0 {
			return whole
		}
	}
	return value
}

// withoutExponent writes out a whole number such as 4.5e+15.
func withoutExponent(value []byte) ([]byte, bool) {
	e := bytes.IndexAny(value, "eE")
	if e < 3 || !isDigit(value[0]) || value[1] != '.' && value[1] != ',' {
		return nil, false
	}
	exponent, err := strconv.Atoi(string(value[e+1:]))
	fraction := bytes.TrimRight(value[2:e], "0")
	if err != nil || exponent > 30 || len(fraction) > exponent || count(fraction).digits < len(fraction) {
		return nil, false
	}
	return slices.Concat(value[:1], fraction, bytes.Repeat([]byte("0"), exponent-len(fraction))), true
}

// An issuer has a range of the first four digits.
type issuer struct {
	from, to int
	// Numbers of these lengths are cards by their form alone. Other lengths need a word such as "card".
	lengths []int
}

var issuers = []issuer{
	{4000, 4999, []int{16}},                          // Visa
	{5100, 5599, []int{16}}, {2221, 2720, []int{16}}, // Mastercard
	{3400, 3499, []int{15}}, {3700, 3799, []int{15}}, // American Express
	{6011, 6011, []int{16}}, {6440, 6599, []int{16}}, // Discover
	{3000, 3059, []int{14, 16}}, {3095, 3095, []int{14, 16}}, {3600, 3699, []int{14, 16}}, {3800, 3999, []int{14, 16}}, // Diners Club
	{3500, 3599, []int{16}}, {1800, 1800, []int{15}}, {2131, 2131, []int{15}}, // JCB
	{6200, 6299, []int{16}}, {8100, 8171, []int{16}}, // UnionPay
	{2200, 2205, []int{16}},                                             // Mir and Borica
	{5018, 5020, maestro}, {5038, 5038, maestro}, {5893, 5893, maestro}, // Maestro and Dankort
	{6304, 6304, maestro}, {6390, 6390, maestro}, {6759, 6763, maestro}, // Maestro
	{604, 604, maestro}, {5600, 5899, []int{12, 16}}, {6700, 6799, []int{16}}, // Maestro
	{5060, 5099, []int{16}}, {6060, 6089, []int{16}}, {6360, 6379, []int{16}}, // Verve, Elo, RuPay, Hipercard and InterPayment
	{8600, 8600, []int{16}}, {9704, 9704, []int{16}}, {9792, 9792, []int{16}}, // Uzcard, Napas and Troy
	{9860, 9860, []int{16}}, {5000, 5099, nil}, {6000, 6999, nil}, {8200, 8299, nil}, // Humo, and the rest of Maestro and RuPay
}

var maestro = []int{12, 14, 15, 16}

func isBareCard(digits []byte) bool {
	return isIssued(digits, func(i issuer) bool { return slices.Contains(i.lengths, len(digits)) })
}

func isNamedCard(digits []byte) bool {
	// Milliseconds since 1970 open with 1800 for some days of 2027.
	return isIssued(digits, func(i issuer) bool { return i.from != 1800 || len(digits) == 15 })
}

func isIssued(digits []byte, fits func(issuer) bool) bool {
	if len(digits) < 12 || len(digits) > 19 || !luhn(digits) {
		return false
	}
	prefix := number(digits[:4])
	return slices.ContainsFunc(issuers, func(i issuer) bool { return i.from <= prefix && prefix <= i.to && fits(i) })
}
