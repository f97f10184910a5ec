package gvisor

import (
	"context"
	"fmt"
	"os/exec"

	"github.com/sluice-run/sluice/sandboxes/internal/launch"
)

// A freezer is a runsc that can save memory.
type freezer struct{ *runsc }

// Freeze implements [launch.Freezer].
func (r freezer) Freeze(ctx context.Context, job launch.Job, dir string) error {
	// Its output is left out of the error: it would name files that a program chose.
	if err := r.command(ctx, job, "checkpoint", "--leave-running", "--image-path="+dir).Run(); err != nil {
		return fmt.Errorf("runsc checkpoint: %w", err)
	}
	return nil
}

// Identity implements [launch.Freezer]. runsc itself checks the processor's features.
func (r freezer) Identity(ctx context.Context, job launch.Job) (string, error) {
	if _, err := r.stageAgent(job.Shared); err != nil {
		return "", err
	}
	version, err := exec.CommandContext(ctx, r.path, "--version").Output()
	return fmt.Sprintf("%s%x", version, r.agentSum), err
}
