package rules

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// numberEnd refuses a number that goes on as a word, a fraction or an id.
	numberEnd = `(?:[^\w.-]|[.-](?:\D|\z)|\z)`
	// label is what may stand between a keyword and its number.
	label = `(?:[^\d\n]{0,23}[^\da-zA-Z\n]|[a-zA-Z]{0,6})`
	// zeroFraction is what a whole number gains when its column is turned into floats.
	zeroFraction = `(?:\.0(?:0(?:0000)?)?)?`
	// space and dash include the kinds that word processors and web pages use.
	space = `[ \x{A0}\x{2007}\x{2009}\x{202F}]`
	dash  = `[\x{2010}-\x{2015}\x{2212}-]`
)

// numberLead is shared by all that opens with a digit, so that a timestamp
// costs one look and not one for each rule.
var numberLead = sync.OnceValue(func() *Lead {
	return &Lead{Program: compile(`\d[\d .,'/_()\x{80}-\x{10FFFF}-]{6}`), Width: 7, WordStart: true, WholeNumber: true}
})

// codeLead is shared by all that opens with a letter or two and then digits.
var codeLead = sync.OnceValue(func() *Lead {
	return &Lead{Program: compile(`[A-Za-z][A-Za-z\d-][\d ]\d`), Width: 4, WordStart: true}
})

// signLead is shared by all that opens with a sign and then digits.
var signLead = sync.OnceValue(func() *Lead {
	return &Lead{Program: compile(`[+(_]\d[\d ().\x{80}-\x{10FFFF}-]{2}`), Width: 4}
})

// bare makes a rule for a number whose form alone says what it is.
func bare(class, category, pattern string, check func([]byte) bool) *Rule {
	return &Rule{
		Class: class, Category: category, Lead: numberLead(),
		Program: compile(`\b(` + pattern + `)` + numberEnd),
		Check:   func(m Match) bool { return startsNumber(m.Before) && check(m.Value) },
	}
}

// labelled makes a rule for a number that looks like any other, and so counts
// only after a keyword.
func labelled(class, category, keywords, pattern string, check func([]byte) bool) *Rule {
	return &Rule{
		Class: class, Category: category,
		Program: compile(`(?:` + keywords + `)` + label + `((?:` + pattern + `)` + zeroFraction + `)` + numberEnd),
		Check: func(m Match) bool {
			// The keyword starts a word, or a hump of a camelCase name.
			before := last(m.Before, len(m.Name)+1)
			return (!isLetter(before) || isLower(before) && isUpper(m.Name[0])) && check(withoutZeroFraction(m.Value))
		},
	}
}

// fieldValue makes a rule for a number that has no checksum and no form of its own, and so counts only as the value of a field.
func fieldValue(class, category, name, pattern string) *Rule {
	return &Rule{Class: class, Category: category, Program: compile(`(?i:` + name + `)["']? ?[=:] ?["']?(` + pattern + `)` + numberEnd)}
}

// startsNumber refuses the fraction of a float, the tail of an id, and a
// negative number.
func startsNumber(before []byte) bool {
	switch last(before, 1) {
	case '.':
		return isLetter(last(before, 2)) || last(before, 2) == '.'
	case '-':
		return isLetter(last(before, 2)) || last(before, 2) == '-'
	}
	return true
}

func personalRules() []*Rule {
	const local = `a-zA-Z0-9_%+'.-`
	return slices.Concat(cardRules(), phoneRules(), []*Rule{
		{Class: "iban", Category: BankAccount, Lead: codeLead(), Program: compile(ibanPattern()), Check: onValue(isBareIBAN)},
		fieldValue("account-number", BankAccount, `acc(?:oun)?t[ _-]?n(?:umber|um|o)`, `\d{6,20}`+zeroFraction),
		fieldValue("passport-number", NationalID, `passport(?:[ _-]?n(?:umber|um|o))?`, `[A-Z]{0,3}\d[A-Z\d]{4,8}\d`),
		labelled("us-bank-routing", BankAccount, `(?i:routing[ _-]?n)|ABA\b`, `[0-3]\d{8}`,
			onDigits(func(d []byte) bool { return weighted(d, 3, 7, 1, 3, 7, 1, 3, 7, 1)%10 == 0 })),
		{
			Class: "email", Category: Email, Check: isEmail,
			Lead: &Lead{Program: compile(`@`), Width: 1, WordStart: true, Back: match.SetOf(local), MaxBack: 64},
			Program: compile(`\b(\w[\w%+-]{0,63}(?:['.][\w%+-]{1,63}){0,8}@` +
				`(?:[a-zA-Z0-9][a-zA-Z0-9-]{0,62}\.){1,8}[a-zA-Z]{2,24})(?:[^\w(.-]|[.-](?:\W|\z)|\z)`),
		},
		{
			Class: "ipv4", Category: IPAddress, Lead: numberLead(), Check: isIPv4,
			Program: compile(`\b(\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3})(?:[^\w.]|\.(?:\W|\z)|\z)`),
		},
		{
			Class: "ipv6", Category: IPAddress, Check: isIPv6,
			Lead:    &Lead{Program: compile(`(?i)[23f][\da-f]{3}:`), Width: 5, WordStart: true},
			Program: compile(`(?i)\b([23f][\da-f]{3}:[\da-f:]{1,33}[\da-f])(?:[^\w:]|:\W|\z)`),
		},
	})
}

// ibanLengths lists the countries that use each length.
var ibanLengths = [...]string{
	15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
	21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
	24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR", 27: "BI DJ FR GR IT MC MR SM",
	28: "AL AZ BY CY DO GT HN HU LB NI PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU YE", 31: "MT SC", 32: "LC", 33: "RU",
}

func ibanPattern() string {
	const gap = `(?:` + space + `|-)?`
	var forms []string
	for length, countries := range ibanLengths {
		if countries == "" {
			continue
		}
		form := fmt.Sprintf(`(?:%s)\d\d(?:%s[A-Z\d]{4}){%d}`, strings.ReplaceAll(countries, " ", "|"), gap, length/4-1)
		if length%4 > 0 {
			form += fmt.Sprintf(`%s[A-Z\d]{%d}`, gap, length%4)
		}
		forms = append(forms, form)
	}
	return `\b(?i:` + strings.Join(forms, "|") + `)\b`
}

// isBareIBAN refuses the hashes and random ids that pass the checksum once in 97 times.
func isBareIBAN(value []byte) bool {
	c := count(value)
	if c.lower > 0 && (c.upper > 0 && c.lower > 2 || c.letters() > 7 || c.hex == c.letters() && c.hex > 2) {
		return false
	}
	return isIBAN(value)
}

// notDomains end the names of files and units, as in "logo@2x.png".
var notDomains = words(strings.Fields(".png .jpg .jpeg .gif .svg .webp .js .css .go .txt .json .service .socket .timer .slice")...)

func isEmail(m Match) bool {
	at := bytes.IndexByte(m.Value, '@')
	// The user of a URL or an scp address is not a mailbox.
	login := bytes.HasSuffix(m.Before, []byte("//")) || bytes.HasPrefix(m.Value, []byte("git@"))
	tail := strings.IndexByte(".'%+-", last(m.Before, 1)) >= 0 && match.Word.Has(last(m.Before, 2))
	return at <= 64 && !login && !tail && !hasSuffix(m.Value, notDomains)
}

func isIPv4(m Match) bool {
	if last(m.Before, 1) == '.' || last(m.Before, 1) == '-' && isLetter(last(m.Before, 2)) || bytes.HasSuffix(m.Before, []byte("==")) {
		return false // part of an object identifier or a version
	}
	// Logs have an address on every line, and netip would allocate for each.
	var octets [4]int
	n := 0
	for i, b := range m.Value {
		if b == '.' {
			n++
			continue
		}
		padded := octets[n] == 0 && i > 0 && m.Value[i-1] == '0'
		if octets[n] = octets[n]*10 + int(b-'0'); padded || octets[n] > 255 {
			return false
		}
	}
	// Loopback, multicast and netmasks are the same on every machine.
	if octets[0] == 0 || octets[0] == 127 || octets[0] >= 224 {
		return false
	}
	// Versions and section numbers are made of small numbers.
	return octets[0] > 30 || octets[1] > 30 || !hasSuffix(bytes.TrimRight(m.Before, ` ="':`), notAddresses)
}

var notAddresses = words("rsion", "ction", "§", "oid", "OID", "RFC")

func isIPv6(m Match) bool {
	addr, err := netip.ParseAddr(string(m.Value))
	return err == nil && !addr.IsMulticast()
}

// ReadsAsWords reports whether a value is more like names in source code than like random characters.
func ReadsAsWords(value []byte) bool { return wordiness(value) >= 0.5 }
