// Package debian makes root file systems from Debian's packages with mmdebstrap, which checks their signatures.
package debian

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"
)

// ErrNoTool means that mmdebstrap is not installed.
var ErrNoTool = errors.New("this needs mmdebstrap (`apt install mmdebstrap`)")

// A Root is what to make.
type Root struct {
	Suite string
	// Mirrors may be empty, for mmdebstrap's default.
	Mirrors []string
	// Options are mmdebstrap's.
	Options []string
}

// Bootstrap passes the root to read as a tar stream, and progress to log.
func Bootstrap(ctx context.Context, root Root, log io.Writer, read func(io.Reader) error) error {
	program, err := exec.LookPath("mmdebstrap")
	if err != nil {
		return ErrNoTool
	}
	cmd := exec.CommandContext(ctx, program, slices.Concat(root.Options, []string{"--format=tar", "--", root.Suite, "-"}, root.Mirrors)...)
	cmd.Stderr = log
	// An interrupt lets it undo its mounts and remove its files.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute
	archive, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	readErr := read(archive)
	_, _ = io.Copy(io.Discard, archive) // A broken pipe would end it without that.
	if err := cmd.Wait(); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("mmdebstrap failed (%w); its messages say why", err)
	}
	return readErr
}
