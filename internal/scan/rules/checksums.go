package rules

import "time"

// Validators are the checks that a custom detector can name.
var Validators = map[string]func([]byte) bool{
	"luhn":     onDigits(luhn),
	"verhoeff": onDigits(verhoeff),
	"mod97":    func(v []byte) bool { return mod97(0, v) == 1 },
	"card":     onDigits(isNamedCard),
	"iban":     isIBAN,
	"entropy":  isRandom,
}

// onDigits hands check the numeric values of the digits alone.
func onDigits(check func(digits []byte) bool) func([]byte) bool {
	return func(value []byte) bool {
		digits := digitValues(value)
		return len(digits) > 1 && check(digits)
	}
}

func digitValues(value []byte) []byte {
	digits := make([]byte, 0, len(value))
	for _, b := range value {
		if isDigit(b) {
			digits = append(digits, b-'0')
		}
	}
	return digits
}

func number(digits []byte) (n int) {
	for _, d := range digits {
		n = n*10 + int(d)
	}
	return n
}

func weighted(digits []byte, weights ...int) (sum int) {
	for i, w := range weights {
		sum += int(digits[i]) * w
	}
	return sum
}

func luhn(digits []byte) bool {
	sum := 0
	for i := range digits {
		d := int(last(digits, i+1))
		if i%2 == 1 {
			d = d*2%10 + d/5
		}
		sum += d
	}
	return sum%10 == 0
}

// verhoeff multiplies the permuted digits in the dihedral group of order ten.
func verhoeff(digits []byte) bool {
	permutation := [10]byte{1, 5, 7, 6, 2, 8, 3, 0, 9, 4}
	var c byte
	for i := range digits {
		d := last(digits, i+1)
		for range i % 8 {
			d = permutation[d]
		}
		if c < 5 {
			c = (c+d)%5 + d/5*5
		} else {
			c = (c+10-d)%5 + (1-d/5)*5
		}
	}
	return c == 0
}

// mod97 carries a remainder on through digits and letters (A is 10), as in ISO 7064.
func mod97(rest int, value []byte) int {
	for _, b := range value {
		if isDigit(b) {
			rest = (rest*10 + int(b-'0')) % 97
		} else if isLetter(b) {
			rest = (rest*100 + int(b|0x20-'a') + 10) % 97
		}
	}
	return rest
}

func isIBAN(value []byte) bool {
	return len(value) >= 15 && mod97(mod97(0, value[4:]), value[:4]) == 1
}

// isDay reports whether a month has such a day in any year.
func isDay(month, day int) bool {
	return month >= 1 && month <= 12 && time.Date(2000, time.Month(month), day, 0, 0, 0, 0, time.UTC).Day() == day
}
