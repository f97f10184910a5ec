package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// Every back end starts through Connect, and resumes through Reconnect.
func TestASilentAgentIsGivenUp(t *testing.T) {
	type connector func(context.Context, Machine, sandboxes.Spec, sandboxes.Template) (*Sandbox, error)
	for name, connect := range map[string]connector{"boot": Connect, "resume": Reconnect} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			go io.Copy(io.Discard, theirs) //nolint:errcheck // It ends when the machine is stopped.
			began, stopped := time.Now(), false
			machine := Machine{Stream: ours, Stop: func() error {
				stopped = true
				return nil
			}}
			_, err := connect(t.Context(), machine, sandboxes.Spec{}, sandboxes.Template{})
			if !errors.Is(err, sandboxes.ErrUnavailable) || !stopped || time.Since(began) != 2*time.Minute {
				t.Errorf("%s: got %v after %s; stopped: %v", name, err, time.Since(began), stopped)
			}
		})
	}
}
