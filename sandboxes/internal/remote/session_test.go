package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// part returns the records of one part of a bundle.
func part(name string, content []byte) []byte {
	records := wire.Append(nil, wire.KindPart, []byte(name))
	for chunk := range slices.Chunk(content, wire.MaxChunk) {
		records = wire.Append(records, wire.KindData, chunk)
	}
	return records
}

func TestBundlesAreBounded(t *testing.T) {
	display, text := wire.Append(nil, wire.KindDisplay, nil), part("text/plain", []byte("x"))
	large := make([]byte, sandboxes.MaxResultBytes*2/3)
	reply := slices.Concat(
		wire.Append(nil, wire.KindData, []byte("of no part")), text,
		display, text, part("image/png", large), part("image/jpeg", large),
		part("text/html; "+chosen, nil), part("a/"+strings.Repeat("b", 200), nil),
		display, part("text/html", []byte("with no plain text")),
		bytes.Repeat(slices.Concat(display, text), 500),
		wire.Append(nil, wire.KindException, nil), part("name", []byte("\xff")), part("traceback", large),
		success)
	got, err := hostile(t, says(reply)).Turn(t.Context(), command)
	if err != nil || len(got.Results) != sandboxes.MaxResults-1 {
		t.Fatalf("got %d results, %v", len(got.Results), err)
	}
	if first := got.Results[0].Data; len(first) != 2 || len(first["image/png"]) != len(large) {
		t.Errorf("the first bundle is %.10q", first)
	}
	if *got.Error != (sandboxes.Exception{Name: "\uFFFD"}) {
		t.Errorf("the error is %.100q", *got.Error)
	}
	if _, err := hostile(t, says(reply)).Run(t.Context(), command); !errors.Is(err, sandboxes.ErrLost) {
		t.Errorf("bundles from a plain run: %v", err)
	}
}

func TestAnEndlessSaveIsCutOff(t *testing.T) {
	s := hostile(t, func(_ wire.Kind, st *mux.Stream) { _ = wire.Copy(st, wire.KindData, endless{}) })
	s.limits.DiskMB = 4
	var saved bytes.Buffer
	if err := s.Save(t.Context(), &saved); !errors.Is(err, sandboxes.ErrDiskFull) || saved.Len() > 6<<20 {
		t.Errorf("got %v after %d bytes", err, saved.Len())
	}
}

func TestASilentAgentEndsTheSession(t *testing.T) {
	s, cmd := hostile(t, func(wire.Kind, *mux.Stream) { <-t.Context().Done() }), command
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := s.Dial(ctx, 80); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Dial: %v", err)
	}
	cmd.Timeout = time.Second
	if got, err := s.Turn(t.Context(), cmd); !got.TimedOut || !got.StateLost || !errors.Is(err, sandboxes.ErrLost) {
		t.Errorf("got %+v, %v", got, err)
	}
	if err := s.Checkpoint(t.Context(), io.Discard); !errors.Is(err, sandboxes.ErrUnsupported) {
		t.Errorf("Checkpoint: %v", err)
	}
}

func TestOnlyAnIdleSessionRests(t *testing.T) {
	var asked atomic.Int32
	s := hostile(t, func(kind wire.Kind, st *mux.Stream) {
		says(wire.Encode(wire.KindResult, wire.Result{Idle: kind == wire.KindIdle && asked.Add(1) > 1}))(kind, st)
	})
	paces := make(chan float64, 8)
	s.limits.CPUs, s.machine.Pace = 2, func(cpus float64) error { paces <- cpus; return nil }
	for _, want := range []float64{0, 2} {
		if _, err := s.Turn(t.Context(), command); err != nil {
			t.Fatal(err)
		}
		if got := <-paces; got != want || asked.Load() < 2 {
			t.Errorf("its share became %v after %d questions, want %v", got, asked.Load(), want)
		}
	}
}
