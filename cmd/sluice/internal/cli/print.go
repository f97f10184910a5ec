package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/proto/wire"
)

// A printer writes a command's report for a person, or as JSON.
type printer struct {
	cmd  *cobra.Command
	json bool
}

func newPrinter(cmd *cobra.Command) *printer {
	p := &printer{cmd: cmd}
	cmd.Flags().BoolVar(&p.json, "json", false, "print JSON")
	return p
}

func (p *printer) stdout() io.Writer { return p.cmd.OutOrStdout() }

// report prints value as one line of JSON if that was asked for, and otherwise calls text.
func (p *printer) report(value any, text func()) error {
	if !p.json {
		text()
		return nil
	}
	if message, ok := value.(proto.Message); ok {
		encoded, err := wire.JSON.Marshal(message)
		if err != nil {
			return err
		}
		value = json.RawMessage(encoded)
	}
	encoder := json.NewEncoder(p.stdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func (p *printer) line(format string, args ...any) {
	fmt.Fprintln(p.stdout(), printable(fmt.Sprintf(format, args...)))
}

// remark prints a note. It goes to standard error, so that it never mixes with a report or a program's output.
func (p *printer) remark(format string, args ...any) {
	w := p.cmd.ErrOrStderr()
	fmt.Fprintln(w, colour.Yellow.For(w, "sluice:"), printable(fmt.Sprintf(format, args...)))
}

func (p *printer) table(rows [][]string) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(table, printable(oneLine(cell)), "\t")
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A strings.Builder does not fail.
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(p.stdout(), strings.TrimRight(line, " \n"))
	}
}

var oneLine = strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace

// printable shows control and direction characters as escapes, so that a
// caller's text cannot steer a terminal or disguise code from an approver.
func printable(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp)) {
			fmt.Fprintf(&shown, `\u%04x`, r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

// short returns the start of a digest, which commands accept in place of it.
func short(digest string) string { return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:")) }

func when(timeFlag time.Time) string { return timeFlag.UTC().Format("2006-01-02 15:04:05Z") }

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
