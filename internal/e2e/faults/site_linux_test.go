package faults

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/policies"
)

const (
	replicas = 2
	lease    = 3 * time.Second
)

// A site is three NATS nodes, and two processes for each stage.
type site struct {
	*clustertest.Cluster
	t      *testing.T
	dir    string
	stages map[string][]*process
}

func newSite(t *testing.T, w *witness) *site {
	s := &site{Cluster: clustertest.New(t, broker.Login{Name: "greedy", Tenant: "greedy"}), t: t, dir: t.TempDir(), stages: map[string][]*process{}}
	disk := filepath.Join(s.Nodes[0].Dir, "data")
	check(t, os.MkdirAll(disk, 0o700))
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprintf("size=%dm", 128+*executions/16)))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	for _, node := range s.Nodes {
		node.Start()
	}

	policy := s.configure(w, "nats: {replicas: 3}\nsessions: {per_worker: 8}")
	t.Cleanup(s.stop)
	for i := range replicas {
		for _, stage := range broker.Stages {
			p := &process{t: t, log: s.path(fmt.Sprintf("%s-%d.log", stage, i))}
			p.args = append(s.Flags(), "--stages", stage, "--data", s.path("data"), "--config", s.path("sluice.yaml"), "--json")
			if stage == broker.Admission {
				p.args = append(p.args, "--policy", policy)
			}
			s.stages[stage] = append(s.stages[stage], p)
			p.start()
		}
	}
	return s
}

// configure writes the configuration, with more settings, and returns the folder of the policy.
func (s *site) configure(w *witness, more string) (policy string) {
	t := s.t
	// A copy of the agent tells this site's sandboxes from any others.
	agent, err := os.ReadFile(testenv.Agent(t))
	check(t, err)
	check(t, os.WriteFile(s.path("agent"), agent, 0o755))
	check(t, os.WriteFile(s.path("secret"), []byte(w.granted), 0o600))
	check(t, os.WriteFile(s.path("sluice.yaml"), fmt.Appendf(nil, `
%s
dispatch: {backends: [local], slots: 4, lease: %s, agent: %q, state_dir: %q, templates: %q}
egress: {private_hosts: [%q]}
secrets: [{name: GRANTED, tenants: [default], value_file: %q, variable: true}]
`, more, lease, s.path("agent"), s.path("state"), s.path("templates"), w.host, s.path("secret")), 0o600))
	settings := strings.NewReplacer(" hosts: []", fmt.Sprintf(" hosts: [%q]", w.host), "soft_limits: false", "soft_limits: true")
	return servertest.Policy(t, map[string]string{"data.yaml": settings.Replace(string(policies.Default()["data.yaml"]))})
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

// stop drains every stage.
func (s *site) stop() {
	for _, stage := range []string{broker.Analysis, broker.Dispatch, broker.DLP, broker.Admission} {
		for _, p := range s.stages[stage] {
			if log := p.logged(); p.cmd != nil && s.t.Failed() {
				s.t.Logf("the end of %s:\n%s", filepath.Base(p.log), log[max(len(log)-3000, 0):])
			}
			p.end(syscall.SIGTERM)
		}
	}
}

// sluice runs a command as the administrator.
func (s *site) sluice(t *testing.T, args ...string) []byte {
	t.Helper()
	var complaint bytes.Buffer
	cmd := exec.Command(testenv.Sluice(t), slices.Concat(args, s.Flags())...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("sluice %s: %v: %s", strings.Join(args, " "), err, &complaint)
	}
	return out
}

// A process is one `sluice serve`, through all its restarts.
type process struct {
	t      *testing.T
	args   []string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
	// status is the exit status of its last end.
	status int
}

func (p *process) logged() []byte {
	log, _ := os.ReadFile(p.log) // There is none before the first start.
	return log
}

func (p *process) start() {
	before := len(p.logged())
	log, err := os.OpenFile(p.log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	check(p.t, err)
	defer log.Close()
	cmd := exec.Command(testenv.Sluice(p.t), append([]string{"serve"}, p.args...)...)
	exited := make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	eventually(p.t, filepath.Base(p.log)+" to say ready", func() bool {
		p.mustBeAlive()
		return bytes.Contains(p.logged()[before:], []byte(`"msg":"ready"`))
	})
}

func (p *process) mustBeAlive() {
	select {
	case <-p.exited:
		log := p.logged()
		p.cmd = nil
		p.t.Fatalf("the process of %s ended by itself:\n%s", filepath.Base(p.log), log[max(len(log)-5000, 0):])
	default:
	}
}

func (p *process) signal(signal syscall.Signal) {
	p.mustBeAlive()
	check(p.t, p.cmd.Process.Signal(signal))
}

func (p *process) end(signal syscall.Signal) {
	if p.cmd == nil {
		return
	}
	if p.cmd.Process.Signal(signal) != nil {
		p.t.Errorf("the process of %s ended by itself", filepath.Base(p.log))
	}
	_ = p.cmd.Process.Signal(syscall.SIGCONT)
	select {
	case <-p.exited:
		p.status = p.cmd.ProcessState.ExitCode()
	case <-time.After(patience):
		p.t.Errorf("the process of %s did not stop", filepath.Base(p.log))
		_ = p.cmd.Process.Kill()
	}
	p.cmd = nil
}
