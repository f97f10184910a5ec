package modal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	sdk "github.com/modal-labs/modal-client/go"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
)

// inputChunk is the most that one call carries.
const inputChunk = 1 << 20

type instance struct {
	driver  *driver
	sandbox *sdk.Sandbox
}

func (i instance) ID() string { return i.sandbox.SandboxID }

// Upload uses cat. The SDK's own file calls run a program in the instance too.
func (i instance) Upload(ctx context.Context, path string, content []byte) error {
	c, err := i.start(ctx, []string{"sh", "-c", `cat >"$0"`, path}, sdk.Ignore)
	if err != nil {
		return err
	}
	if err := c.write(ctx, content, true); err != nil {
		return err
	}
	code, err := c.process.Wait(ctx, nil)
	if err == nil && code != 0 {
		return fmt.Errorf("%w: writing %s ended with status %d", sandboxes.ErrUnavailable, path, code)
	}
	return i.explain(ctx, "uploading", err)
}

func (i instance) Exec(ctx context.Context, args []string) (io.ReadCloser, error) {
	c, err := i.start(ctx, args, sdk.Pipe)
	if err != nil {
		return nil, err
	}
	c.unwatch = context.AfterFunc(ctx, func() { _ = c.process.Stdout.Close() })
	return c, nil
}

func (i instance) start(ctx context.Context, args []string, stdout sdk.StdioBehavior) (*command, error) {
	process, err := i.sandbox.Exec(ctx, args, &sdk.SandboxExecParams{Stdout: stdout, Stderr: sdk.Ignore})
	return &command{instance: i, ctx: ctx, process: process}, i.explain(ctx, "starting a command", err)
}

// explain asks the control plane whether a failure means that the instance has
// ended, which the router of its commands does not say in any one way.
func (i instance) explain(ctx context.Context, doing string, err error) error {
	if err = i.driver.explain(ctx, doing, err, sandboxes.ErrUnavailable); err == nil || ctx.Err() != nil {
		return err
	}
	code, state := i.sandbox.Poll(ctx, nil)
	if code != nil || errors.Is(i.driver.explain(ctx, doing, state, provider.ErrGone), provider.ErrGone) {
		return provider.ErrGone
	}
	return err
}

// A command is the output and the input of one that is running.
type command struct {
	instance instance
	ctx      context.Context
	process  *sdk.ContainerProcess
	unwatch  func() bool
}

func (c *command) Read(p []byte) (int, error) {
	n, err := c.process.Stdout.Read(p)
	if errors.Is(err, io.EOF) {
		return n, err
	}
	return n, c.instance.driver.explain(c.ctx, "reading output", err, sandboxes.ErrUnavailable)
}

func (c *command) Send(ctx context.Context, lines []byte) error {
	return c.write(ctx, slices.Clone(lines), false)
}

// write leaves its work running if the context ends, since the SDK's writes take
// none. They fail once the instance is deleted.
func (c *command) write(ctx context.Context, data []byte, last bool) error {
	done := make(chan error, 1)
	go func() {
		var err error
		for piece := range slices.Chunk(data, inputChunk) {
			if _, err = c.process.Stdin.Write(piece); err != nil {
				break
			}
		}
		if err == nil && last {
			err = c.process.Stdin.Close()
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		return c.instance.explain(ctx, "writing input", err)
	}
}

func (c *command) Close() error {
	c.unwatch()
	return c.process.Stdout.Close()
}
