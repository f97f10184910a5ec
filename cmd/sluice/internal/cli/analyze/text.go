package analyze

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/plugins"
)

type jsonLines struct{ w io.Writer }

func (j jsonLines) add(r result) error {
	encoder := json.NewEncoder(j.w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r.FileReport)
}

func (jsonLines) finish() error { return nil }

// text prints for a person, in the manner of a compiler.
type text struct {
	w io.Writer

	files, findings, critical, skipped int
}

func newText(w io.Writer) *text { return &text{w: w} }

func (t *text) add(r result) error {
	var out strings.Builder
	path := plain(r.Path)
	t.files++
	for _, f := range r.Findings {
		t.findings++
		if f.Severity == plugins.Critical {
			t.critical++
		}
		fmt.Fprintf(&out, "%s:%d:%d: %s: %s [%s]\n", path, f.Line, f.Column, t.paint(f.Severity, string(f.Severity)), f.Message, f.Rule)
		out.WriteString(excerpt(r, f.Line, f.Column))
	}
	if cause := r.Cause; cause != nil {
		t.skipped++
		place, hint := path, ""
		if cause.Line > 0 {
			place = fmt.Sprintf("%s:%d:%d", path, cause.Line, max(cause.Column, 1))
		}
		if cause.Kind == plugins.NoAnalyzer && r.Language == "" && r.Entry {
			hint = " (if it is a program, name its language with --lang)"
		}
		fmt.Fprintf(&out, "%s: %s: %s%s\n", place, t.paint(plugins.Medium, "not analysed"), cause.Message, hint)
		out.WriteString(excerpt(r, cause.Line, cause.Column))
	} else if r.Entry || len(r.Findings) > 0 {
		fmt.Fprintf(&out, "%s: capabilities: %s\n", path, cmp.Or(strings.Join(r.Capabilities, ", "), "none"))
	}
	_, err := io.WriteString(t.w, out.String())
	return err
}

func (t *text) finish() error {
	summary := count(t.files, "file") + ", " + count(t.findings, "finding")
	if t.critical > 0 {
		summary += fmt.Sprintf(" (%d critical)", t.critical)
	}
	if t.skipped > 0 {
		summary += fmt.Sprintf(", %d not analysed", t.skipped)
	}
	_, err := fmt.Fprintln(t.w, summary)
	return err
}

func (t *text) paint(severity plugins.Severity, s string) string {
	return map[plugins.Severity]colour.Colour{
		plugins.Critical: colour.BoldRed, plugins.High: colour.Red, plugins.Medium: colour.Yellow,
	}[severity].For(t.w, s)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// excerpt returns a source line with a mark under the column. It shows only
// the nearby part of a long line, and stops where a secret starts.
func excerpt(r result, line, column int) string {
	const before, width = 60, 120
	var shown []rune
	number := 0
	for text := range bytes.Lines(r.source) {
		number++
		if number == line {
			shown = []rune(plain(strings.TrimRight(string(text), "\r\n")))
			break
		}
	}
	if len(shown) == 0 {
		return ""
	}
	if i := slices.IndexFunc(r.Findings, func(f plugins.Finding) bool { return f.Line == line && f.Analyzer == "secrets" }); i >= 0 {
		shown = append(shown[:min(len(shown), r.Findings[i].Column+3)], '…')
	}
	at := min(max(column-1, 0), len(shown))
	if at > before {
		shown, at = append([]rune{'…'}, shown[at-before+1:]...), before
	}
	if len(shown) > width {
		shown = append(shown[:width], '…')
	}
	return fmt.Sprintf("%5d | %s\n      | %*s\n", line, string(shown), at+1, "^")
}

// plain replaces each control character with one harmless character, so that columns stay aligned.
func plain(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t':
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, s)
}
