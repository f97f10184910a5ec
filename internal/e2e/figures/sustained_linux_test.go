package figures

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-run/sluice/internal/testutil/dockertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A peer returns the command that runs a Python program without Sluice.
type peer func(code string) (*exec.Cmd, error)

func (p peer) run(int) error {
	code, want := program()
	cmd, err := p(code)
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); string(out) != want {
		return fmt.Errorf("%s printed %q: %w", cmd, out, err)
	}
	return nil
}

func before(args ...string) peer {
	return func(code string) (*exec.Cmd, error) {
		return exec.Command(args[0], slices.Concat(args[1:], []string{"/usr/bin/python3", "-c", code})...), nil
	}
}

// bareRunsc gives gVisor the host's /usr and nothing else: no cgroup and no limits.
func bareRunsc(b *testing.B) peer {
	runsc, dir := testenv.Tool(b, "runsc"), b.TempDir()
	root := filepath.Join(dir, "root")
	must(b, os.MkdirAll(root+"/usr", 0o755))
	must(b, os.Symlink("usr/lib", root+"/lib"))
	must(b, os.Symlink("usr/lib64", root+"/lib64"))
	return func(code string) (*exec.Cmd, error) {
		bundle, err := os.MkdirTemp(dir, "")
		if err != nil {
			return nil, err
		}
		config, err := json.Marshal(specs.Spec{
			Version: "1.0.2", Root: &specs.Root{Path: root, Readonly: true},
			Mounts:  []specs.Mount{{Destination: "/usr", Type: "bind", Source: "/usr", Options: []string{"rbind", "ro"}}},
			Process: &specs.Process{Args: []string{"/usr/bin/python3", "-c", code}, Cwd: "/", Env: []string{"HOME=/"}},
			Linux: &specs.Linux{
				Namespaces: []specs.LinuxNamespace{
					{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.MountNamespace},
				},
			},
		})
		if err != nil {
			return nil, err
		}
		cmd := exec.Command(runsc, "--root="+bundle, "--network=none", "--ignore-cgroups",
			"--overlay2=none", "run", "--bundle="+bundle, filepath.Base(bundle))
		return cmd, os.WriteFile(bundle+"/config.json", config, 0o600)
	}
}

func dockerRun(b *testing.B) peer {
	engine := dockertest.Start(b)
	engine.Import(b, "peer:1")
	return before(testenv.Tool(b, "docker"), "-H", engine.Host, "run", "--rm", "--network=none", "peer:1")
}

// settle lets a pool refill, so that it takes no CPU from the next measurement.
func settle() { time.Sleep(3 * time.Second) }

// sustained takes turns between Sluice and each peer, eight runs at a time, and
// reports the median of three rounds.
func sustained(b *testing.B, backend string, runs int, peers map[string]peer) {
	const atOnce = 8
	conn, s := serve(b, "dispatch: {backends: ["+backend+"]}"), samples{}
	ours := func(int) error {
		code, want := program()
		r, err := send(conn, "run", `{"language":"python","code":%q}`, code)
		if err == nil && r.Stdout != want {
			return fmt.Errorf("printed %q, want %q", r.Stdout, want)
		}
		return err
	}
	rate(b, 2*atOnce, atOnce, ours)
	for range 3 {
		settle()
		s["sluice"] = append(s["sluice"], rate(b, runs, atOnce, ours))
		for name, p := range peers {
			settle()
			s[name] = append(s[name], rate(b, runs/2, atOnce, p.run))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.quantile("sluice", 0.5), "sluice-runs/s")
	for name := range peers {
		b.ReportMetric(s.quantile(name, 0.5), name+"-runs/s")
		b.ReportMetric(s.quantile("sluice", 0.5)/s.quantile(name, 0.5), "sluice/"+name)
	}
}

func BenchmarkFigureSustainedGVisor(b *testing.B) {
	sustained(b, "gvisor", 120, map[string]peer{"runsc": bareRunsc(b), "docker": dockerRun(b)})
}

func BenchmarkFigureSustainedLocal(b *testing.B) {
	const flags = "--unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp"
	sustained(b, "local", 400, map[string]peer{
		"bubblewrap": before(append([]string{testenv.Tool(b, "bwrap")}, strings.Fields(flags)...)...),
	})
}

// BenchmarkFigureRunCommand times `sluice run` with no server, from start to exit.
func BenchmarkFigureRunCommand(b *testing.B) {
	ours := func(backend string) peer {
		return func(code string) (*exec.Cmd, error) { return command(b, "run", "--backend", backend, "-c", code), nil }
	}
	peers := map[string]peer{"gvisor": ours("gvisor"), "local": ours("local"), "docker": dockerRun(b)}
	s := samples{}
	for i := range 15 {
		for name, p := range peers {
			s.time(name, func() { must(b, p.run(i)) })
		}
	}
	b.ReportMetric(0, "ns/op")
	for name := range peers {
		b.ReportMetric(s.quantile(name, 0.5), name+"-ms")
	}
	b.ReportMetric(s.quantile("gvisor", 0.5)/s.quantile("docker", 0.5), "gvisor/docker")
	b.ReportMetric(s.quantile("local", 0.5)/s.quantile("docker", 0.5), "local/docker")
}
