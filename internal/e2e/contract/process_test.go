package contract

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// patience bounds every wait. No test that passes comes near it.
const patience = 3 * time.Minute

// A site is the folders and the configuration that some processes share.
type site struct {
	t                   *testing.T
	data, config, state string
	// url is set by the first process that embeds NATS.
	url string
	env []string
}

// newSite writes a configuration. The settings continue its `dispatch` section.
func newSite(t *testing.T, backend, settings string) *site {
	t.Helper()
	dir := t.TempDir()
	s := &site{t: t, data: filepath.Join(dir, "data"), config: filepath.Join(dir, "sluice.yaml"), state: filepath.Join(dir, "state")}
	text := "dispatch:\n  backends: [" + backend + "]\n  pool: {max: 0}\n  templates: " + filepath.Join(dir,
		"templates") + "\n  state_dir: " + s.state + "\n" + settings
	check(t, os.WriteFile(s.config, []byte(text), 0o600))
	return s
}

// A process is one `sluice serve`.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	mu     sync.Mutex
	log    bytes.Buffer
}

// embed starts a process with the NATS server in it.
func (s *site) embed(stages string, args ...string) *process {
	s.t.Helper()
	p := s.start(append(args, "--stages", stages, "--listen", "127.0.0.1:0")...)
	var ready struct{ NATS string }
	check(s.t, json.Unmarshal([]byte(p.logged(`"msg":"ready"`)), &ready))
	s.url = ready.NATS
	return p
}

// join starts a process that uses the site's NATS server.
func (s *site) join(stages string, args ...string) *process {
	s.t.Helper()
	p := s.start(append(args, "--stages", stages, "--server", s.url)...)
	p.logged(`"msg":"ready"`)
	return p
}

func (s *site) start(args ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, exited: make(chan struct{})}
	p.cmd = exec.Command(testenv.Sluice(s.t), append([]string{"serve", "--json", "--data", s.data, "--config", s.config}, args...)...)
	p.cmd.Env = append(append(os.Environ(), "SLUICE_SERVER=", "SLUICE_CREDENTIALS="), s.env...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = p, p, time.Second
	check(s.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("sluice serve %s:\n%s", strings.Join(args, " "), p.output())
		}
		p.end(syscall.SIGTERM)
	})
	return p
}

func (s *site) connect(role string) *nats.Conn {
	remote := broker.Remote{URL: s.url}
	if role != "client" {
		remote.DataDir = s.data
	}
	return servertest.Connect(s.t, remote, role, nats.NoReconnect())
}

func (s *site) client() *sluice.Client { return sluice.New(s.connect("client"), "default") }

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(data)
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// logged waits for a line of the log that holds some text.
func (p *process) logged(text string) (found string) {
	p.t.Helper()
	eventually(p.t, "the log line "+text, func() bool {
		gone := p.gone()
		for line := range strings.Lines(p.output()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				found = line
				return true
			}
		}
		if gone {
			p.t.Fatalf("the process ended before it logged %s", text)
		}
		return false
	})
	return found
}

func (p *process) gone() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// end sends a signal and returns the exit code.
func (p *process) end(signal syscall.Signal) int {
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	return p.wait()
}

func (p *process) wait() int {
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Errorf("the process did not stop:\n%s", p.output())
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	return p.cmd.ProcessState.ExitCode()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, patience, what, holds)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
