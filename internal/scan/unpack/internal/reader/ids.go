package reader

import (
	"math"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

// One random number in ten has a card's check digit. The scanner learns that a column holds ids only as it goes, and
// so masks a few. In a stream that costs little, but here a single finding withholds the file. Since the rows are at
// hand before they are scanned, a column is judged first. If it holds ids, those that pass by chance get another last
// digit. They keep their shape, so a header or a custom detector still finds them.

// enoughFailures is how many numbers of a column must fail the check before any is taken to pass by chance.
const enoughFailures = 9

var luhn = rules.Validators["luhn"]

// An idTally counts the numbers of one column that are as long as a card's.
type idTally struct {
	count, passed   int
	run, longestRun int
	// lastDigits holds where each number that passed ends, in the text that has not been sent.
	lastDigits []int
}

// add counts a cell that ends at an offset of the text.
func (t *idTally) add(cell string, end int) {
	digits := strings.TrimPrefix(cell, "-")
	if len(digits) < 12 || len(digits) > 19 || strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' }) {
		return
	}
	t.count++
	if !luhn([]byte(digits)) {
		t.run = 0
		return
	}
	t.passed++
	t.run++
	t.longestRun = max(t.longestRun, t.run)
	t.lastDigits = append(t.lastDigits, end-1)
}

// holdsIDs reports whether chance explains both how many numbers passed, within four standard deviations, and how many in a row.
func (t *idTally) holdsIDs() bool {
	n := float64(t.count)
	return t.count-t.passed >= enoughFailures &&
		float64(t.passed) <= 0.1*n+4*0.3*math.Sqrt(n) &&
		float64(t.longestRun) <= math.Log10(n)+3
}

// settle changes the numbers in text that passed by chance.
func (t *idTally) settle(text []byte) {
	if t.holdsIDs() {
		for _, at := range t.lastDigits {
			text[at] ^= 1
		}
	}
	t.lastDigits = t.lastDigits[:0]
}
