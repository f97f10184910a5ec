package dispatch_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/policies"
	"github.com/sluice-run/sluice/sandboxes"
)

// A filingBackend adds file operations to the simulated sandboxes.
type filingBackend struct{ *simulation.Backend }

type simulated interface {
	sandboxes.Session
	sandboxes.Saver
	sandboxes.TreeSaver
	sandboxes.VolumeHolder
}

type filingSandbox struct{ simulated }

// slowFiles accepts any write, and never answers a read.
type slowFiles struct{ sandboxes.Files }

func (b filingBackend) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	box, err := b.Backend.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return filingSandbox{box.(simulated)}, nil
}

func (filingSandbox) Files(bool) sandboxes.Files { return slowFiles{} }

func (slowFiles) Resolve(_ context.Context, path string, _ bool) (string, error) { return path, nil }

func (slowFiles) Write(_ context.Context, path string, _ sandboxes.WriteOptions, _ io.Reader) (sandboxes.Entry, bool, error) {
	return sandboxes.Entry{Path: path, Type: "file"}, true, nil
}

func (slowFiles) Read(ctx context.Context, _ string, _ func(sandboxes.Entry, io.Reader) error) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func (s session) write(labels map[string]string) error {
	files := s.d.Client.Files(s.name)
	files.Labels = labels
	_, err := files.Write(s.t.Context(), "run.sh", strings.NewReader("echo hello\n"), 0)
	return err
}

func TestFileOperationsGoOnWhileATurnWaitsForAVolume(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(filingBackend{simulation.NewBackend("gvisor")})
		v, s := volume{t, d, "v"}, session{t, d, "s"}
		s.prints("", "exit 0")
		d.Submit(v.writer("sleep 60"))
		natstest.Advance(time.Second)
		waiting := d.Submit(v.on(s.turn("exit 0"), true))
		natstest.Advance(time.Second)
		if err := s.write(nil); err != nil {
			t.Error(err)
		}
		d.Ends(waiting, "denied")
	})
}

func TestAFileOperationNeedsTheGrantThatATurnWould(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		bundle := policies.Default()
		delete(bundle, "processes_test.rego")
		bundle["processes.rego"] = []byte(`package sluice.admission
ceilings := object.union(data.settings.limits, {"disk_mb": 100}) if input.request.labels.small
else := data.settings.limits
timeout_setting := "limits.timeout_seconds"
`)
		storetest.SetBundle(t, d.Store, bundle)
		d.StartAll(filingBackend{simulation.NewBackend("gvisor")})
		s := session{t, d, "s"}
		if err := s.write(nil); err != nil {
			t.Fatal(err)
		}
		wantRule(t, d.Run(s.turn("exit 0", "small", "1"), "denied"), "session-grant")
		wantRefusal(t, s.write(map[string]string{"small": "1"}), "session-grant")
	})
}

func TestClosingASessionDoesNotWaitForWrittenFilesToBeRead(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(filingBackend{backend})
		if err := s.write(nil); err != nil {
			t.Fatal(err)
		}
		id := d.Submit(s.turn("sh run.sh"))
		natstest.Advance(time.Second)
		s.close()
		wantOpen(t, backend, 0)
		d.Ends(id, "canceled")
		if runs := backend.Counts().Runs; runs > 0 {
			t.Errorf("%d programs ran", runs)
		}
	})
}

func TestAWriteThatMayNotBeSavedStaysOutOfASessionThatIs(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartAll(filingBackend{simulation.NewBackend("gvisor")})
		s, unsaved := session{t, d, "s"}, map[string]string{"no_pause": "1"}
		if err := s.write(unsaved); err != nil {
			t.Errorf("in a session that it opens: %v", err)
		}
		d.Run(&sluice.Request{Session: s.name}, "succeeded")
		wantRefusal(t, s.write(unsaved), "session-grant")
		d.Run(&sluice.Request{Session: s.name, Labels: unsaved}, "succeeded")
		if err := s.write(unsaved); err != nil {
			t.Errorf("after a turn has ended the saving: %v", err)
		}
	})
}

func TestACanceledTurnDoesNotWaitForWrittenFilesToBeRead(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		s := session{t, d, "s"}
		d.StartAll(filingBackend{simulation.NewBackend("gvisor")})
		if err := s.write(nil); err != nil {
			t.Fatal(err)
		}
		reading, waiting, next := d.Submit(s.turn("sh run.sh")), d.Submit(s.turn("sh run.sh")), d.Submit(s.turn("exit 0"))
		natstest.Advance(time.Second)
		for _, id := range []string{waiting, reading} {
			if _, err := d.Client.Cancel(t.Context(), id); err != nil {
				t.Fatal(err)
			}
		}
		natstest.Advance(10 * time.Second)
		d.Is(next, "succeeded")
	})
}
