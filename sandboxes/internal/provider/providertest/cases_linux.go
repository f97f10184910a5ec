package providertest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

func refusals(t *testing.T, s Subject) {
	backend, created := s.Open.Backend(t, hosted.Config{MaxMemoryMB: 512, MaxCPUs: 1, MaxMinutes: 10, Region: "eu"}), s.Fleet.Created()
	info := backend.Info()
	if !info.Hosted || !info.SoftLimits || info.Region != "eu" || info.MaxMemoryMB != 512 || info.MaxLifetime != 10*time.Minute {
		t.Errorf("it declares %+v", info)
	}
	for what, change := range map[string]func(*sandboxes.Spec){
		"hard limits": func(s *sandboxes.Spec) { s.Limits.AllowSoft = false },
		"memory":      func(s *sandboxes.Spec) { s.Limits.MemoryMB = 513 },
		"CPUs":        func(s *sandboxes.Spec) { s.Limits.CPUs = 1.5 },
		"lifetime":    func(s *sandboxes.Spec) { s.Lifetime = 11 * time.Minute },
		"template":    func(s *sandboxes.Spec) { s.Template = "base" },
		"language":    func(s *sandboxes.Spec) { s.Language = "cobol" },
	} {
		spec := Spec()
		change(&spec)
		if _, err := backend.Start(t.Context(), spec); !errors.Is(err, sandboxes.ErrUnsupported) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	if n := s.Fleet.Created() - created; n != 0 {
		t.Errorf("the refusals cost %d instances", n)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func brokenStreams(t *testing.T, s Subject) {
	data := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	var got []byte
	cuts := 0
	exit, err := Start(t, s.Open.Backend(t, hosted.Config{}), Spec()).Run(t.Context(), sandboxes.Command{
		Args: []string{"sh", "-c", "cat; exit 7"}, Stdin: bytes.NewReader(data), Timeout: patience,
		Stdout: writerFunc(func(p []byte) {
			if got = append(got, p...); len(got) > cuts*len(data)/4 {
				cuts++
				s.Cut()
			}
		}),
	})
	if err != nil || exit.Code != 7 || !bytes.Equal(got, data) || cuts != 4 {
		t.Errorf("after %d cuts: got %+v, %v and %d bytes of %d", cuts, exit, err, len(got), len(data))
	}
}

func vanishing(t *testing.T, s Subject) {
	box := Start(t, s.Open.Backend(t, hosted.Config{}), Spec())
	id := s.Fleet.List()[0].ID
	_, err := box.Run(t.Context(), sandboxes.Command{
		Args: []string{"sh", "-c", "echo started; sleep 9999"}, Timeout: patience,
		Stdout: writerFunc(func([]byte) { s.Fleet.Delete(id) }),
	})
	if !errors.Is(err, sandboxes.ErrLost) {
		t.Errorf("Run: got %v", err)
	}
	if err := box.Close(); err != nil || len(s.Fleet.List()) != 0 {
		t.Errorf("Close: got %v, and %d instances are left", err, len(s.Fleet.List()))
	}
}

func deadWorker(t *testing.T, s Subject) {
	here, elsewhere := t.TempDir(), t.TempDir()
	worker := s.Open.Backend(t, hosted.Config{StateDir: here})
	// Three, so that a list has pages.
	boxes := []sandboxes.Sandbox{Start(t, worker, Spec()), Start(t, worker, Spec()), Start(t, worker, Spec())}
	rented := s.Fleet.List()
	// A folder that nobody has locked is what a killed worker leaves.
	remains := t.TempDir()
	if err := os.CopyFS(remains, os.DirFS(here)); err != nil {
		t.Fatal(err)
	}
	if records, _ := filepath.Glob(remains + "/*/*"); !s.NoList {
		for _, record := range records { // as if no reply had arrived
			if err := os.Remove(record); err != nil {
				t.Fatal(err)
			}
		}
	}

	sweep := func(dir string, want int) {
		t.Helper()
		err := s.Open.Backend(t, hosted.Config{StateDir: dir}).Sweep(t.Context())
		// This worker is not really dead, and its next call may make a provider replace an instance.
		left := slices.DeleteFunc(s.Fleet.List(), func(m *standin.Machine) bool { return !slices.Contains(rented, m) })
		if err != nil || len(left) != want {
			t.Fatalf("the sweep gave %v and left %d instances, want %d", err, len(left), want)
		}
	}
	sweep(here, 3)
	sweep(elsewhere, 3)
	Prints(t, boxes[0], "echo alive", "alive\n")
	sweep(remains, 0)
	if err := errors.Join(boxes[0].Close(), boxes[1].Close(), boxes[2].Close()); err != nil || len(s.Fleet.List()) != 0 {
		t.Errorf("Close: got %v, and %d instances are left", err, len(s.Fleet.List()))
	}
}

func lifetime(t *testing.T, s Subject) {
	spec := Spec()
	spec.Lifetime = 20 * time.Minute
	box := Start(t, s.Open.Backend(t, hosted.Config{}), spec)
	m := s.Fleet.List()[0]
	// Some providers count in minutes.
	if left := time.Until(m.Ends()); !s.NoLifetime && (left <= 0 || left > spec.Lifetime+time.Minute) {
		t.Errorf("the instance ends at %v", m.Ends())
	}
	if err := box.Close(); err != nil || s.Fleet.Get(m.ID) != nil {
		t.Errorf("Close gave %v, or left the instance", err)
	}
}
