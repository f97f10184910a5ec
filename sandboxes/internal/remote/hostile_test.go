package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// chosen stands for text of the agent's, which no error may repeat.
const chosen = "CHOSEN"

var (
	command = sandboxes.Command{Args: []string{"true"}}
	success = wire.Encode(wire.KindResult, wire.Result{})
)

// hostile connects to an agent that says hello properly, and then does as it likes.
func hostile(t *testing.T, answer func(wire.Kind, *mux.Stream)) *Sandbox {
	t.Helper()
	ours, theirs := net.Pipe()
	mux.New(theirs, mux.Guest, func(st *mux.Stream) {
		defer st.Close()
		if kind, _, _ := (&wire.Reader{From: st, Limit: wire.MaxRequest}).Next(); kind == wire.KindHello {
			_, _ = st.Write(success)
		} else {
			answer(kind, st)
		}
	})
	machine := Machine{Stream: ours, Stop: theirs.Close, Grace: 100 * time.Millisecond}
	s, err := Connect(t.Context(), machine, sandboxes.Spec{}, sandboxes.Template{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func says(reply []byte) func(wire.Kind, *mux.Stream) {
	return func(_ wire.Kind, st *mux.Stream) { _, _ = st.Write(reply) }
}

func file(path string, size int64) []byte {
	return wire.Encode(wire.KindFile, wire.File{Path: []byte(path), Size: size})
}

var badLists = map[string][]byte{
	"a parent":        file("../"+chosen, 0),
	"a hidden parent": file("a/../../"+chosen, 0),
	"an absolute":     file("/"+chosen, 0),
	"a NUL":           file("\x00"+chosen, 0),
	"no name":         file("", 0),
	"a negative size": file(chosen, -1),
	"a repeat":        slices.Concat(file(chosen, 0), file(chosen, 0)),
	"broken JSON":     wire.Append(nil, wire.KindFile, []byte(`{"Size":"`+chosen+`"}`)),
	"a huge record":   {byte(wire.KindFile), 0xff, 0xff, 0xff, 0xff},
}

func TestBadListsReachNoVisitor(t *testing.T) {
	for name, list := range badLists {
		err := hostile(t, says(slices.Concat(list, success))).Collect(t.Context(), []string{"**"}, nil)
		if !errors.Is(err, sandboxes.ErrLost) || strings.Contains(err.Error(), chosen) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAFileThatWasNotAskedForReachesNoVisitor(t *testing.T) {
	err := hostile(t, says(slices.Concat(file(".bashrc", 0), success))).Collect(t.Context(), []string{"*.png"}, nil)
	if !errors.Is(err, sandboxes.ErrLost) {
		t.Errorf("got %v", err)
	}
}

func TestAFileHasTheSizeAnnounced(t *testing.T) {
	for sent, wantErr := range map[string]error{"12": errShrank, "12345": nil} {
		s := hostile(t, func(kind wire.Kind, st *mux.Stream) {
			if kind == wire.KindList {
				says(slices.Concat(file("a", 3), success))(kind, st)
			} else {
				says(append(file("a", 3), sent...))(kind, st)
			}
		})
		var got []byte
		err := s.Collect(t.Context(), []string{"a"}, func(_ sandboxes.File, r io.Reader) (err error) {
			got, err = io.ReadAll(r)
			return err
		})
		if !errors.Is(err, wantErr) || len(got) > 3 {
			t.Errorf("sent %q: got %q, %v", sent, got, err)
		}
	}
}

func TestAnAgentThatIgnoresTheTimeoutIsDestroyed(t *testing.T) {
	for name, answer := range map[string]func(wire.Kind, *mux.Stream){
		"silent": func(wire.Kind, *mux.Stream) { <-t.Context().Done() },
		"talkative": func(_ wire.Kind, st *mux.Stream) {
			_ = wire.Copy(st, wire.KindStdout, endless{})
		},
	} {
		s, cmd := hostile(t, answer), command
		cmd.Timeout = time.Second
		if exit, err := s.Run(t.Context(), cmd); !exit.TimedOut || err != nil || s.session.Err() == nil {
			t.Errorf("%s: got %+v, %v; the session's error is %v", name, exit, err, s.session.Err())
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnAgentThatNeverReadsIsStopped(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	stops := 0
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := Connect(ctx, Machine{Stream: ours, Stop: func() error { stops++; return nil }}, sandboxes.Spec{}, sandboxes.Template{})
	if !errors.Is(err, context.DeadlineExceeded) || stops != 1 {
		t.Errorf("got %v after %d stops", err, stops)
	}
}

func FuzzReplies(f *testing.F) {
	for _, list := range badLists {
		f.Add(slices.Concat(list, success))
	}
	f.Add(slices.Concat(file("a/b", 2), success))
	f.Add(wire.Encode(wire.KindResult, wire.Result{Fault: 99, Detail: chosen}))
	f.Add(slices.Concat(wire.Append(nil, wire.KindStdout, []byte("x")), wire.Encode(wire.KindResult, wire.Result{Code: -1, CPUNanos: -1})))
	f.Fuzz(func(t *testing.T, reply []byte) {
		s := hostile(t, says(reply))
		exit, runErr := s.Run(t.Context(), command)
		if exit.Code < 0 || exit.Code > 255 || exit.CPUTime < 0 || exit.PeakMemoryBytes < 0 {
			t.Errorf("got %+v", exit)
		}
		collectErr := s.Collect(t.Context(), []string{"**"}, func(f sandboxes.File, r io.Reader) error {
			n, err := io.Copy(io.Discard, r)
			if !filepath.IsLocal(f.Path) || n > f.Size {
				t.Errorf("got %d bytes of %+v", n, f)
			}
			return err
		})
		err := errors.Join(runErr, collectErr, s.WriteFile(t.Context(), "a", 0, strings.NewReader("x")), s.Warm(t.Context(), "python"))
		if err != nil && strings.Contains(err.Error(), chosen) {
			t.Errorf("an error repeats the agent: %v", err)
		}
	})
}

func TestWireAgreesWithSandboxes(t *testing.T) {
	got := []any{wire.WorkDir, wire.HomeDir, wire.UserID, wire.GroupID, conn{}.LocalAddr().String()}
	want := []any{sandboxes.WorkDir, sandboxes.HomeDir, sandboxes.UserID, sandboxes.GroupID, sandboxes.ProxyAddr}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
