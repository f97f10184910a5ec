package gvisor

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/launch/launchtest"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

var backend = launchtest.Opener(func(tb testing.TB, dir string, templates sandboxes.Templates) (sandboxes.Backend, error) {
	return New(Config{StateDir: dir, Templates: templates, Agent: launchtest.Tool(tb, "sluice-agent"), Runsc: launchtest.Tool(tb, "runsc")})
})

var idleSessions = flag.Int("idle-sessions", 100, "how many sessions the benchmark of idle ones opens")

func TestConformance(t *testing.T) { backend.Conformance(t) }
func TestLeaks(t *testing.T)       { backend.Leaks(t, 63) }
func TestCrash(t *testing.T)       { backend.Crash(t) }
func TestRootless(t *testing.T)    { launchtest.Rootless(t, "sluice-agent", "runsc") }
func TestTemplate(t *testing.T)    { backend.Template(t) }

func TestCheckpoints(t *testing.T) {
	from := backend.Open(t, t.TempDir(), nil)
	if os.Geteuid() == 0 {
		sandboxtest.Checkpoints(t, from, backend.Open(t, t.TempDir(), nil))
		return
	}
	s, err := from.Start(t.Context(), sandboxes.Spec{Limits: launchtest.Limits})
	if err != nil {
		t.Fatal(err)
	}
	cell := sandboxes.Command{Language: "python", Code: []byte("import socket; server = socket.create_server(('', 8000))")}
	if _, err := s.(sandboxes.Session).Turn(t.Context(), cell); err != nil {
		t.Fatal(err)
	}
	conn, err := s.(sandboxes.Dialer).Dial(t.Context(), 8000)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := s.(sandboxes.Checkpointer).Checkpoint(t.Context(), io.Discard); !errors.Is(err, sandboxes.ErrUnsupported) {
		t.Errorf("without root: %v", err)
	}
	cell.Code = []byte("with server.accept()[0] as conn: conn.sendall(b'open')")
	if _, err := s.(sandboxes.Session).Turn(t.Context(), cell); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(conn); err != nil || string(got) != "open" {
		t.Errorf("after the refusal, a connection gave %q, %v", got, err)
	}
}

// gVisor counts a restored disk as memory, which the watchdog must not.
func TestADiskLargerThanMemoryOutlivesACheckpoint(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("runsc restores memory only as root")
	}
	from, spec := backend.Open(t, t.TempDir(), nil), sandboxes.Spec{Limits: launchtest.Limits}
	if from.Info().HostDiskMB == 0 {
		t.Skip("the temporary folder is in memory")
	}
	spec.Limits.MemoryMB, spec.Limits.DiskMB = 32, 64
	run := func(s sandboxes.Sandbox, code string) {
		t.Helper()
		got, err := s.(sandboxes.Session).Turn(t.Context(), sandboxes.Command{Language: "bash", Code: []byte(code)})
		if err != nil || got.Code != 0 || got.OutOfMemory {
			t.Fatalf("%s: got %+v, %v", code, got, err)
		}
	}
	s, err := from.Start(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	run(s, "yes | head -c 48M >large")
	if use, _ := s.(sandboxes.DiskUser).DiskUse(); use.Used < 48<<20 {
		t.Errorf("the host's disk has %+v", use)
	}
	var image bytes.Buffer
	if err := s.(sandboxes.Checkpointer).Checkpoint(t.Context(), &image); err != nil {
		t.Fatal(err)
	}
	resumed, err := from.(sandboxes.Resumer).Resume(t.Context(), spec, &image)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range []sandboxes.Sandbox{s, resumed} {
		run(s, `sleep 0.2; [ "$(tail -n 1 large)" = y ]`) // The watchdog looks every 40 ms.
	}
}

func TestIsGVisor(t *testing.T) {
	got := launchtest.Output(t, backend.Open(t, t.TempDir(), nil), "", sandboxes.Command{Args: []string{"dmesg"}})
	if !strings.Contains(got, "gVisor") {
		t.Errorf("the kernel's log is %q", got)
	}
}

func TestMissingRunsc(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := New(Config{}); !errors.Is(err, sandboxes.ErrUnavailable) || !strings.Contains(err.Error(), install) {
		t.Errorf("got %v", err)
	}
}

func TestVersions(t *testing.T) {
	now := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	for version, want := range map[string]string{
		"runsc version release-20260112.0\nspec: 1.1.0": "",
		"runsc version 0.0~20240729.0":                  "over a year",
		"runsc version 0.0~20221219.0":                  "older than any",
		"runsc version VERSION_MISSING":                 "does not say",
	} {
		if got := judge(parseVersion(version), now); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: got %q", version, got)
		}
	}
	if (&runsc{path: launchtest.Tool(t, "runsc")}).released(t.Context()).IsZero() {
		t.Error("the real runsc's version was not understood")
	}
}

func bareRunsc(b *testing.B) launchtest.Peer {
	return launchtest.Peer{Name: "runsc", Args: []string{
		launchtest.Tool(b, "runsc"), "--root=" + b.TempDir(), "--rootless", "--network=none", "--ignore-cgroups", "do",
	}}
}

func BenchmarkFigureGVisorCold(b *testing.B)         { backend.Cold(b, bareRunsc(b)) }
func BenchmarkFigureGVisorWarm(b *testing.B)         { backend.Warm(b) }
func BenchmarkFigureGVisorTurn(b *testing.B)         { backend.Turn(b) }
func BenchmarkFigureGVisorIdleSessions(b *testing.B) { backend.IdleSessions(b, *idleSessions) }
func BenchmarkFigureGVisorLargeFile(b *testing.B)    { backend.LargeFile(b) }
func BenchmarkFigureGVisorSudo(b *testing.B)         { backend.Sudo(b) }
func BenchmarkFigureGVisorSaves(b *testing.B)        { backend.Saves(b) }
