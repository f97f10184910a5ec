package rules

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
)

// Confidence says how likely it is that a finding is a real secret or real personal data.
type Confidence string

// The confidences.
const (
	// Low is a value that is plainly made up, or published as an example.
	Low Confidence = "low"
	// Medium is a value that is known only by its name or its form.
	Medium Confidence = "medium"
	// High is a vendor's token, a private key or a number with a checksum.
	High Confidence = "high"
)

// Rate returns the confidence of a finding of the rule. Only the value has a
// say, so that the text around a secret cannot lower it.
func (r *Rule) Rate(value []byte) Confidence {
	if r.Confidence != "" {
		return r.Confidence
	}
	if r.Value != nil {
		return High
	}
	switch r.Category {
	case Secret:
		return rateSecret(r.Class, value)
	case Card, BankAccount, NationalID:
		return rateNumber(r.Class, value)
	default:
		return Medium
	}
}

func rateSecret(class string, value []byte) Confidence {
	if class != "private-key" && isExampleKey(value) {
		return Low
	}
	if !IsGeneric(class) {
		return High
	}
	switch class {
	case "authorization-header":
		value = basicPassword(value)
	case "kubernetes-secret-yaml":
		if decoded, err := base64.StdEncoding.AppendDecode(nil, value); err == nil {
			value = decoded
		}
	}
	if isMadeUp(value) {
		return Low
	}
	return Medium
}

// IsGeneric reports whether a class of secret says where a value stood, and not whose it is.
func IsGeneric(class string) bool {
	switch class {
	case "password", "url-password", "curl-auth-user", "password-hash", "generic-api-key", "authorization-header", "cookie",
		"csrf-token", "url-signature", "kubernetes-secret-yaml":
		return true
	}
	return false
}

// isExampleKey knows the keys in AWS's documentation, and the token on the front page of jwt.io.
func isExampleKey(value []byte) bool {
	return len(value) <= 40 && (bytes.HasSuffix(value, []byte("EXAMPLE")) || bytes.HasSuffix(value, []byte("EXAMPLEKEY"))) ||
		bytes.HasSuffix(value, []byte(".SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c"))
}

// basicPassword returns the password in a Basic credential, or else the value as it is.
func basicPassword(value []byte) []byte {
	decoded, err := base64.StdEncoding.AppendDecode(nil, value)
	if _, password, ok := bytes.Cut(decoded, []byte(":")); ok && err == nil && len(password) > 0 && !IsNoise(decoded) {
		return password
	}
	return value
}

func rateNumber(class string, value []byte) Confidence {
	number := strings.Map(func(r rune) rune {
		if r < 0x80 && (isDigit(byte(r)) || isLetter(byte(r))) {
			return r
		}
		return -1
	}, strings.ToUpper(strings.TrimSuffix(string(value), ".0")))
	switch {
	case slices.Contains(exampleNumbers[class], number):
		return Low
	case slices.Contains(withoutChecksum, class):
		return Medium
	default:
		return High
	}
}

var withoutChecksum = []string{"us-ssn", "uk-nino", "national-id-number", "passport-number", "account-number", "card-security-code"}

// exampleNumbers holds the numbers that payment processors publish for tests, and those that registries print as samples.
var exampleNumbers = map[string][]string{
	"card": strings.Fields(`
		4111111111111111 4242424242424242 4012888888881881 4222222222222 4444333322221111 4917610000000000 4111111145551142
		4000056655665556 4000000000000002 4000000000009995 4000000000009987 4000000000009979 4000000000000069 4000000000000127
		4000000000000119 4000000000000341 4000000000000077 4000000000000259 4000000000003220 4000000000003063 4000000000003055
		4000002500003155 4000002760003184 4000000000000010 4000000000000028 4000000000000101 4100000000000019 4000111111111115
		4005519200000004 4009348888881881 4012000033330026 4012000077777777 4217651111111119 4500600000000061 4007000000027
		4012888818888 4988438843884305 4166676667666746 4646464646464644 4000000000001091 4000000000001000
		5555555555554444 5105105105105100 5200828282828210 5454545454545454 5424000000000015 5500000000000004 5555444433331111
		5555341244441115 5577000055770004 2223003122003222 2223000048400011 2223000010309703 2222400070000005 2221000000000009
		378282246310005 371449635398431 378734493671000 370000000000002 340000000000009 343434343434343
		6011111111111117 6011000990139424 6011981111111113 6011000000000012 6011000000000004 6011000400000000 6011601160116611
		30569309025904 38520000023237 3056930009020004 36227206271667 36259600000004 38000000000006 36006666333344
		3530111333300000 3566002020360505 3569990010095841 6200000000000005 6200000000000047 6205500000000000004
		6304000000000000 6759649826438453 5610591081018250`),
	"iban": strings.Fields(`
		GB82WEST12345698765432 GB29NWBK60161331926819 GB33BUKB20201555555555 DE89370400440532013000 FR1420041010050500013M02606
		NL91ABNA0417164300 BE68539007547034 ES9121000418450200051332 IT60X0542811101000000123456 CH9300762011623852957
		AT611904300234573201`),
	"us-bank-routing": {"110000000"},
	"us-ssn":          {"123456789", "078051120", "219099999", "111111111", "111223333"},
	"uk-nino":         {"AB123456C"},
	"es-dni":          {"12345678Z"},
	"es-nie":          {"X1234567L"},
	"br-cpf":          {"12345678909"},
	"nl-bsn":          {"111222333", "123456782"},
}

// fillers are the words that people reach for when a password does not matter. A word comes before those that it opens with.
var fillers = words(strings.Fields(`password passwd passphrase pass pwd secret testing test dummy fake example sample demo changeme
	changeit change hunter letmein qwertyuiop qwerty asdfgh asdf zxcvbn foobar foo bar baz admin root user guest postgresql postgres
	mysql redis mongo minio rabbit welcome default invalid wrong incorrect correct mock local super token key hello world
	abcdefgh abcdef abcd abc xyz dev new old bad top not your my the api db pw`)...)

// unleet undoes the usual swaps of letters for digits and signs.
var unleet = strings.NewReplacer("0", "o", "3", "e", "4", "a", "@", "a", "$", "s", "5", "s", "%40", "a")

// isMadeUp reports whether a password is a few words and a few digits, as people write in tests and samples.
func isMadeUp(value []byte) bool {
	if len(value) > 64 {
		return false
	}
	return len(value) <= 4 || isFewWords(value) || isFillers(value) || len(value) >= 12 && ascending(value)
}

// isFillers reports whether a value is nothing but fillers, which may be spelled as in "P@ssw0rd", and a short ending.
func isFillers(value []byte) bool {
	for ending := range min(len(value), 5) {
		stem := value[:len(value)-ending]
		if count(value[len(stem):]).letters() > 0 {
			return false
		}
		if len(stem) >= 5 && onlyFillers(bytes.ToLower([]byte(unleet.Replace(string(stem))))) {
			return true
		}
	}
	return false
}

func onlyFillers(text []byte) bool {
	for len(text) > 0 {
		i := slices.IndexFunc(fillers, func(word []byte) bool { return bytes.HasPrefix(text, word) })
		if i < 0 {
			return false
		}
		text = bytes.TrimLeft(text[len(fillers[i]):], "_-")
	}
	return true
}

func isFewWords(value []byte) bool {
	var plain, filler, letters, short, digits, numbers, signs int
	for rest := value; len(rest) > 0; {
		part := rest[:partLength(rest)]
		rest = rest[len(part):]
		switch {
		case isDigit(part[0]) && isCounting(part):
		case isDigit(part[0]):
			digits += len(part)
			numbers++
		case strings.IndexByte("_- .", part[0]) >= 0:
		case !isLetter(part[0]):
			signs++
		case onlyFillers(bytes.ToLower(part)):
			filler += len(part)
		case len(part) < 3:
			short++
		case isWord(part):
			plain++
			letters += len(part)
		default:
			return false
		}
	}
	if digits > 4 || numbers > 1 || signs > 3 {
		return false
	}
	if filler >= 4 {
		return short <= 2
	}
	// Four words or more may have been drawn at random, and so may a row of syllables.
	return short == 0 && plain <= 3 && letters <= 20 && (plain <= 1 || letters+filler >= 4*plain+1)
}

// partLength returns the length of the number, the word or the sign with which text opens. A word ends at a hump.
func partLength(text []byte) int {
	same := isLower
	switch {
	case isDigit(text[0]):
		same = isDigit
	case !isLetter(text[0]):
		return 1
	case len(text) > 1 && isUpper(text[0]) && isUpper(text[1]):
		same = isUpper
	}
	n := 1
	for n < len(text) && same(text[n]) {
		n++
	}
	return n
}

// isCounting reports whether digits count up or down, or stay the same.
func isCounting(digits []byte) bool {
	return len(digits) >= 3 && (strings.Contains("01234567890 9876543210 123123", string(digits)) ||
		bytes.Count(digits, digits[:1]) == len(digits))
}

// isWord reports whether letters could be a word or two of English.
func isWord(letters []byte) bool {
	letters = bytes.ToLower(letters)
	odd, consonants := 0, 0
	for i, b := range letters {
		consonants++
		if strings.IndexByte("aeiouy", b) >= 0 {
			consonants = 0
		}
		if consonants > 4 || consonants == len(letters) {
			return false
		}
		if i > 0 && followers[letters[i-1]-'a']>>(b-'a')&1 == 0 {
			odd++
		}
	}
	return odd == 0 || odd == 1 && slices.ContainsFunc(fillers, func(word []byte) bool {
		return len(word) >= 4 && bytes.Contains(letters, word)
	})
}
