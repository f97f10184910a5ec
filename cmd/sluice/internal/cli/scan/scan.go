// Package scan is the command `sluice scan`. It imports the scanner and
// cli/exit, and is handed the policy, so that it knows no Rego.
package scan

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/scan"
)

const statusBlocked exit.Status = 126

// Policy is what a bundle says about DLP.
type Policy struct {
	Detectors []scan.Detector
	Decide    func(scan.Finding) (scan.Action, error)
	// Key makes the fingerprints. Without one, they compare only within a run.
	Key []byte
}

// Command returns `sluice scan`. It calls load with the folder given to
// --policy, or with "" for the default bundle.
func Command(load func(ctx context.Context, dir string) (Policy, error)) *cobra.Command {
	var all, asJSON bool
	var dir string
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Mask secrets and personal data, from standard input to standard output",
		Long: `Copy standard input to standard output, with each finding that policy masks
replaced by [REDACTED:<class>]. All other bytes pass unchanged.

Exits with 0 whether or not anything was masked, and with 126 if policy blocks
a finding. The output then ends just before it.`,
		Example: `  make 2>&1 | sluice scan > build.log
  sluice scan --all < customers.csv
  sluice scan --json --policy ./policy < app.log`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("scan reads standard input: try `sluice scan < %s`", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The heap stays small, and at the usual pace collecting it would cost a tenth of the run.
			defer debug.SetGCPercent(debug.SetGCPercent(800))
			if all && dir == "" {
				return run(cmd, Policy{}, asJSON) // The default bundle has no detectors.
			}
			if standard, err := scan.New(nil); err == nil {
				go standard.Warm() // while the policy loads
			}
			policy, err := load(cmd.Context(), dir)
			if err != nil {
				return err
			}
			if all {
				policy.Decide = nil
			}
			return run(cmd, policy, asJSON)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "mask every class, whatever policy says")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each finding, in place of the text")
	cmd.Flags().StringVar(&dir, "policy", "", "use the policy bundle in `DIR`, with its detectors")
	return cmd
}

func run(cmd *cobra.Command, policy Policy, asJSON bool) error {
	scanner, err := scan.New(policy.Detectors)
	if err != nil {
		return err
	}
	if policy.Key == nil {
		policy.Key = []byte(rand.Text())
	}
	text, lines := cmd.OutOrStdout(), bufio.NewWriter(cmd.OutOrStdout())
	if asJSON {
		text = io.Discard
	}
	var last scan.Finding
	encoder := json.NewEncoder(lines)
	w := scanner.NewWriter(text, scan.Options{Key: policy.Key, Decide: policy.Decide}, func(f scan.Finding) {
		if last = f; asJSON {
			_ = encoder.Encode(f) // Flush reports a failed write.
		}
	})

	err = pump(w, cmd.InOrStdin(), lines)
	if errors.Is(err, scan.ErrBlocked) {
		fmt.Fprintf(cmd.ErrOrStderr(), "sluice: policy blocks the %s at byte %d; --all masks it and goes on\n", last.Class, last.Offset)
		return statusBlocked
	}
	return err
}

// pump flushes after each read, so that findings show as the input comes.
func pump(w *scan.Writer, in io.Reader, lines *bufio.Writer) error {
	buf := make([]byte, 128<<10)
	for {
		n, readErr := in.Read(buf)
		_, err := w.Write(buf[:n])
		if err == nil && readErr == io.EOF {
			err = w.Close()
		}
		if err = errors.Join(err, lines.Flush()); err != nil || readErr == io.EOF {
			return err
		}
		if readErr != nil {
			return fmt.Errorf("reading standard input: %w", readErr)
		}
	}
}
