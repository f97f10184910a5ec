// Package results fills in a result's output, and shortens a result that is too large for one message.
package results

import (
	"unicode/utf8"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// MaxText is how much of each stream a result holds.
const MaxText = 256 << 10

// Output collects the start of stdout and stderr for a result.
type Output struct {
	stdout, stderr []byte
	truncated      bool
}

// Add appends released bytes to a stream.
func (o *Output) Add(stream string, data []byte) {
	kept := &o.stdout
	if stream == "stderr" {
		kept = &o.stderr
	}
	// A few bytes more than the limit show whether it falls inside a character.
	*kept = append(*kept, data[:min(len(data), MaxText+utf8.UTFMax-len(*kept))]...)
	o.truncated = o.truncated || len(*kept) > MaxText
}

// Truncated reports whether a stream has more than a result holds.
func (o *Output) Truncated() bool { return o.truncated }

// Fill sets the result's text, with U+FFFD for each invalid byte.
func (o *Output) Fill(result *sluicev1.Result) {
	result.Stdout, result.Stderr = text(o.stdout), text(o.stderr)
	Truncate(result, MaxText)
}

func text(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	return string([]rune(string(data)))
}

// Truncate cuts stdout and stderr to at most limit bytes each, between characters.
func Truncate(result *sluicev1.Result, limit int) {
	for _, stream := range []*string{&result.Stdout, &result.Stderr} {
		if end := limit; len(*stream) > end {
			for end > 0 && !utf8.RuneStart((*stream)[end]) {
				end--
			}
			*stream, result.Truncated = (*stream)[:end], true
		}
	}
}

// Fit shortens a result until fits holds: first its output, which the events
// hold in full, and then its lists. It sets Truncated if it cuts anything.
func Fit(result *sluicev1.Result, fits func() bool) {
	for limit := MaxText / 2; limit > 0 && !fits(); limit /= 2 {
		Truncate(result, limit)
	}
	for keep := 512; keep > 0 && !fits(); keep /= 2 {
		result.Truncated = true
		result.Calls = result.Calls[:min(len(result.Calls), keep/8)]
		result.Findings = result.Findings[:min(len(result.Findings), keep)]
		result.Artifacts = result.Artifacts[:min(len(result.Artifacts), keep)]
		result.Displays = result.Displays[:min(len(result.Displays), keep/2)]
	}
}
