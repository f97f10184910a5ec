// Package results fills in a result's output, and shortens a result that is too large for one message.
package results

import (
	"slices"
	"unicode/utf8"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// How much of the start and of the end of each stream a result holds.
const (
	MaxText = 256 << 10
	MaxTail = 64 << 10
)

// Output collects the start and the end of stdout and stderr for a result.
type Output struct{ stdout, stderr ends }

// ends holds a stream without its middle.
type ends []byte

// Add appends released bytes to a stream.
func (o *Output) Add(stream string, data []byte) {
	kept := &o.stdout
	if stream == "stderr" {
		kept = &o.stderr
	}
	*kept = append(*kept, data...)
	// The spare bytes keep the characters at both cuts whole.
	const start, end = MaxText + utf8.UTFMax, MaxTail + utf8.UTFMax
	if len(*kept) > start+2*end {
		*kept = slices.Delete(*kept, start, len(*kept)-end)
	}
}

// Fill sets the result's text, with U+FFFD for each invalid byte.
func (o *Output) Fill(result *sluicev1.Result) {
	result.Stdout, result.Stderr = o.stdout.text(), o.stderr.text()
	result.StdoutTail, result.StderrTail = "", ""
	truncate(result, MaxText, MaxTail)
}

func (e ends) text() string {
	if utf8.Valid(e) {
		return string(e)
	}
	return string([]rune(string(e)))
}

// truncate cuts stdout and stderr to a start and a tail of at most these sizes, between characters.
func truncate(result *sluicev1.Result, startSize, tailSize int) {
	cut := func(start, tail *string) {
		end := min(startSize, len(*start))
		for end > 0 && end < len(*start) && !utf8.RuneStart((*start)[end]) {
			end--
		}
		// A tail that is shorter than its limit follows the start directly.
		if len(*tail) <= tailSize-utf8.UTFMax {
			*tail = (*start)[end:] + *tail
		}
		from := max(len(*tail)-tailSize, 0)
		for from < len(*tail) && !utf8.RuneStart((*tail)[from]) {
			from++
		}
		result.Truncated = result.Truncated || end < len(*start)
		*start, *tail = (*start)[:end], (*tail)[from:]
	}
	cut(&result.Stdout, &result.StdoutTail)
	cut(&result.Stderr, &result.StderrTail)
}

// CutShort says in a result that the last of its output may be missing, and why.
func CutShort(result *sluicev1.Result, cause string) {
	result.Truncated = true
	warn(result, "output", cause+", so the last of the output may be missing")
}

func warn(result *sluicev1.Result, rule, message string) {
	if !slices.ContainsFunc(result.Warnings, func(w *sluicev1.Reason) bool { return w.Message == message }) {
		result.Warnings = append(result.Warnings, &sluicev1.Reason{Stage: "dispatch", Rule: rule, Message: message})
	}
}

// Fit shortens a result until fits holds: first its output, which the events
// hold in full, and then its lists, with a warning for each.
func Fit(result *sluicev1.Result, fits func() bool) {
	const leastText = 4 << 10
	for limit := MaxText / 2; limit >= leastText && !fits(); limit /= 2 {
		truncate(result, limit, limit/4)
	}
	for keep := 512; keep > 0 && !fits(); keep /= 2 {
		shorten(result, "calls", &result.Calls, keep/8)
		shorten(result, "findings", &result.Findings, keep)
		shorten(result, "artifacts", &result.Artifacts, keep)
		shorten(result, "displays", &result.Displays, keep/2)
	}
	if !fits() {
		truncate(result, 0, 0)
	}
}

func shorten[T any](result *sluicev1.Result, name string, list *[]T, keep int) {
	if len(*list) > keep {
		*list = (*list)[:keep]
		warn(result, name, "only the first "+name+" are listed, since more would not fit in a NATS message")
	}
}
