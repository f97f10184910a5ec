package pool

import (
	"context"
	"fmt"
	"io"

	"github.com/sluice-run/sluice/sandboxes"
)

// Resume implements [sandboxes.Resumer], with the back end's.
func (p *Pool) Resume(ctx context.Context, spec sandboxes.Spec, from io.Reader) (sandboxes.Sandbox, error) {
	if resumer, ok := p.backend.(sandboxes.Resumer); ok {
		return resumer.Resume(ctx, spec, from)
	}
	return nil, fmt.Errorf("%w: resuming with memory", sandboxes.ErrUnsupported)
}
