package rules

import (
	"bytes"
	"slices"
	"strings"
)

// nationalRules find national identity numbers. A checksum passes one random
// number in ten or so, so a form that is only digits needs its keyword.
func nationalRules() []*Rule {
	const gap = `(?:` + space + `|` + dash + `|\.)?`
	ssn, cpf, nir := onDigits(isSSN), onDigits(isCPF), onDigits(isNIR)
	after := func(class, keywords, pattern string, check func([]byte) bool) *Rule {
		return labelled(class, NationalID, keywords, pattern, check)
	}
	return []*Rule{
		bare("us-ssn", NationalID, `\d{3}`+dash+`\d\d`+dash+`\d{4}`, ssn),
		after("us-ssn", `(?i:ssn|social[ _-]?security)`, `\d{3}`+gap+`\d\d`+gap+`\d{4}`, ssn),
		bare("br-cpf", NationalID, `\d{3}\.\d{3}\.\d{3}-\d\d`, cpf),
		after("br-cpf", `(?i:cpf)`, `\d{11}`, cpf),
		bare("cn-resident-id", NationalID, `[1-6]\d{5}(?:19|20)\d{9}[\dXx]`, isResidentID),
		bare("fr-nir", NationalID, `[12] \d\d [01]\d \d\d \d{3} \d{3} \d\d`, nir),
		after("fr-nir", `(?i:nir\b|insee|sociale)`, `[12]\d{12} ?\d\d`, nir),
		{
			Class: "es-dni", Category: NationalID, Lead: numberLead(), Check: startsDNI,
			Program: compile(`\b((?:\d{8}|\d\d\.\d{3}\.\d{3}-?)[A-Z])` + numberEnd),
			Verify:  func(value []byte) (checksum, valid bool) { return isDNI(value), isDNI(value) },
		},
		after("es-dni", `(?i:dni|nif\b)`, `\d\d\.?\d{3}\.?\d{3}[ -]?[A-Za-z]`, isDNI),
		{Class: "es-nie", Category: NationalID, Lead: codeLead(), Program: compile(`\b[XYZ]-?\d{7}-?[A-Z]\b`), Check: onValue(isDNI)},
		{
			Class: "it-fiscal-code", Category: NationalID, Check: onValue(isFiscalCode),
			Program: compile(`\b[A-Z]{6}\d\d[ABCDEHLMPRST][0-7]\d[A-Z]\d\d[\dL-V][A-Z]\b`),
		},
		{
			Class: "uk-nino", Category: NationalID, Lead: codeLead(), Check: onValue(isNINO),
			Program: compile(`\b[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z](?:\d{6}| \d\d \d\d \d\d )[A-D]\b`),
		},
		after("uk-nhs", `(?i:nhs)`, `\d{3}`+gap+`\d{3}`+gap+`\d{4}`,
			onDigits(func(d []byte) bool { return weighted(d, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)%11 == 0 })),
		after("ca-sin", `SIN\b|\bsin["':=]|(?i:social[ _-]?insurance)`, `[1-79]\d\d`+gap+`\d{3}`+gap+`\d{3}`, onDigits(luhn)),
		after("in-aadhaar", `(?i:aadhaa?r|uidai)`, `[2-9]\d{3}`+gap+`\d{4}`+gap+`\d{4}`, onDigits(verhoeff)),
		after("nl-bsn", `(?i:bsn|burgerservice)`, `\d{9}`,
			onDigits(func(d []byte) bool { return weighted(d, 9, 8, 7, 6, 5, 4, 3, 2, -1)%11 == 0 })),
		after("pl-pesel", `(?i:pesel)`, `\d{11}`,
			onDigits(func(d []byte) bool { return weighted(d, 1, 3, 7, 9, 1, 3, 7, 9, 1, 3, 1)%10 == 0 })),
		after("se-personnummer", `(?i:personnummer|personnr)`, `(?:19|20)?\d{6}[+-]?\d{4}`,
			onDigits(func(d []byte) bool { return luhn(d[len(d)-10:]) })),
		after("de-tax-id", `(?i:steuer[ _-]?id|idnr)`, `[1-9]\d ?\d{3} ?\d{3} ?\d{3}`, onDigits(isSteuerID)),
		after("au-tfn", `(?i:tfn|tax[ _-]?file)`, `\d{3} ?\d{3} ?\d{3}`,
			onDigits(func(d []byte) bool { return weighted(d, 1, 4, 3, 7, 5, 8, 6, 9, 10)%11 == 0 })),
	}
}

func isSSN(d []byte) bool {
	area := number(d[:3])
	return area != 0 && area != 666 && area < 900 && number(d[3:5]) != 0 && number(d[5:]) != 0
}

func isCPF(d []byte) bool {
	return bytes.Count(d, d[:1]) < len(d) &&
		weighted(d, 10, 9, 8, 7, 6, 5, 4, 3, 2)*10%11%10 == int(d[9]) &&
		weighted(d, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2)*10%11%10 == int(d[10])
}

func isNIR(d []byte) bool { return 97-number(d[:13])%97 == number(d[13:]) }

func isResidentID(value []byte) bool {
	return onDigits(func(d []byte) bool {
		sum := weighted(d, 7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
		return isDay(number(d[10:12]), number(d[12:14])) && "10x98765432"[sum%11] == value[17]|0x20
	})(value)
}

// startsDNI refuses a number with a unit or a type's suffix, where source code or a size would have one.
func startsDNI(m Match) bool {
	before := bytes.TrimRight(m.Before, " ")
	suffix := strings.IndexByte("BDFGKLMTZ", last(m.Value, 1)) >= 0
	operand := strings.IndexByte("=(*+<%{", last(before, 1)) >= 0 || bytes.HasSuffix(m.Before, []byte(", ")) || hasSuffix(before, sizeWords)
	return startsNumber(m.Before) && (!suffix || !operand)
}

var sizeWords = words("return", "size", "size:")

// isDNI also takes a foreigner's number, whose X, Y or Z stands for 0, 1 or 2.
func isDNI(value []byte) bool {
	return onDigits(func(d []byte) bool {
		n := number(d)
		if isLetter(value[0]) {
			n += int(value[0]-'X') * 1e7
		}
		return "TRWAGMYFPDXBNJZSQVHLCKE"[n%23] == last(value, 1)&^0x20
	})(value)
}

func isFiscalCode(value []byte) bool {
	odd := [26]int{1, 0, 5, 7, 9, 13, 15, 17, 19, 21, 2, 4, 18, 20, 11, 3, 6, 8, 12, 14, 16, 10, 22, 25, 24, 23}
	sum := 0
	for i, b := range value[:15] {
		n := int(b - 'A')
		if isDigit(b) {
			n = int(b - '0')
		}
		if i%2 == 0 {
			n = odd[n]
		}
		sum += n
	}
	return value[15] == byte('A'+sum%26)
}

func isNINO(value []byte) bool {
	hex := value[0] <= 'F' && value[1] <= 'F' && len(value) == 9
	return !hex && !slices.Contains(strings.Fields("BG GB KN NK NT TN ZZ"), string(value[:2]))
}

// isSteuerID checks ISO 7064 MOD 11,10.
func isSteuerID(d []byte) bool {
	product := 10
	for _, digit := range d[:10] {
		product = ((int(digit)+product+9)%10 + 1) * 2 % 11
	}
	return (11-product)%10 == int(d[10])
}
