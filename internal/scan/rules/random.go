package rules

import (
	"math"
	"strings"
	"sync"
)

// sample is how much of a value is judged, which keeps each check cheap.
const sample = 128

var xLogX = sync.OnceValue(func() (table *[sample + 1]float64) {
	table = new([sample + 1]float64)
	for n := 1; n <= sample; n++ {
		table[n] = float64(n) * math.Log2(float64(n))
	}
	return table
})

// entropy returns the Shannon entropy of a value's bytes, in bits a byte.
func entropy(value []byte) float64 {
	if value = value[:min(len(value), sample)]; len(value) == 0 {
		return 0
	}
	var counts [256]uint8
	for _, b := range value {
		counts[b]++
	}
	table := xLogX()
	sum := table[len(value)]
	for _, b := range value {
		sum -= table[counts[b]]
		counts[b] = 0
	}
	return sum / float64(len(value))
}

// followers lists, for each letter from a to z, those that often come next in
// English words and identifiers.
var followers = func() (table [26]uint32) {
	const rows = "bcdgiklmnprstuvwxy aeilorsuy acehikloprtu adeiorsu abcdefglmnpqrstvwxy aefilortu aehilnrsu aeiot " +
		"abcdefglmnoprstvxz eosu eis adeilostuy abeimopsu acdefgiknostuvy bcdfgiklmnoprstuvw aehiloprstu u " +
		"acdegikmnorstuvy acehikopstuy acehiloprstuy abcdefilmnprst aei aehior ept mnpst e"
	for i, row := range strings.Fields(rows) {
		for _, r := range row {
			table[i] |= 1 << (r - 'a')
		}
	}
	return table
}()

// wordy reports whether a value reads as words, as a name or a path does.
// Entropy cannot tell: "defaultRequestHandler" has more than many real keys.
func wordy(value []byte) bool { return wordiness(value) >= 0.72 }

// wordiness is the share of neighbouring letters and digits that could be
// neighbours in a word: about 0.2 in a random token, 0.9 in a name.
func wordiness(value []byte) float64 {
	value = value[:min(len(value), sample)]
	natural, pairs := 0.0, 0.0
	for i := 1; i < len(value); i++ {
		a, b := value[i-1], value[i]
		switch {
		case !isLetter(a) && !isDigit(a), !isLetter(b) && !isDigit(b):
		case isDigit(a) && isDigit(b):
			pairs += 0.5
		case isDigit(a) || isDigit(b):
			pairs++
		case isLower(a) && isUpper(b):
			// Between two words of a camelCase name, this pair says nothing.
			if i < 2 || !isLetter(value[i-2]) || i+1 == len(value) || !isLower(value[i+1]) {
				pairs++
			}
		default:
			pairs++
			natural += float64(followers[a|0x20-'a'] >> (b | 0x20 - 'a') & 1)
		}
	}
	return natural / max(pairs, 1)
}

// A census counts the kinds of byte in a value.
type census struct{ lower, upper, digits, hex, other int }

func count(value []byte) (c census) {
	for _, b := range value[:min(len(value), sample)] {
		switch {
		case isDigit(b):
			c.digits++
		case isLower(b):
			c.lower++
		case isUpper(b):
			c.upper++
		default:
			c.other++
		}
		if b|0x20-'a' < 6 {
			c.hex++
		}
	}
	return c
}

func (c census) letters() int { return c.lower + c.upper }
