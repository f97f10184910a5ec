package docker

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/client"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

func TestAnEngineThatNeverAnswersIsGivenUp(t *testing.T) {
	for name, call := range map[string]func(context.Context, *backend) error{
		"attach": func(ctx context.Context, b *backend) error {
			_, err := b.attach(ctx, "container")
			return err
		},
		"inspect": func(ctx context.Context, b *backend) error {
			_, err := b.describe(ctx, "template", "image")
			return err
		},
		"create": func(ctx context.Context, b *backend) error {
			_, err := b.launch(ctx, source{}, sandboxes.Spec{})
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			engine, err := client.NewClientWithOpts(client.WithDialContext(func(context.Context, string, string) (net.Conn, error) {
				ours, theirs := net.Pipe()
				go io.Copy(io.Discard, theirs) //nolint:errcheck // It ends with the test.
				context.AfterFunc(t.Context(), func() { theirs.Close() })
				return ours, nil
			}))
			if err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			err = call(t.Context(), &backend{client: engine, dir: new(state.Dir)})
			// A create that fails is followed by a removal, which hangs too.
			if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > 2*engineTimeout {
				t.Errorf("%s: got %v after %s", name, err, time.Since(began))
			}
		})
	}
}
