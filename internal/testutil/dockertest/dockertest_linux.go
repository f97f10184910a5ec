package dockertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"

	"github.com/sluice-run/sluice/internal/testutil/templatetest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// An Engine is a running dockerd that knows the runtimes runc and runsc.
type Engine struct {
	// Host is its address, as DOCKER_HOST takes it.
	Host   string
	Client *client.Client

	dir string
	pid int
}

// Start starts an engine that ends with the test. It needs root. The engine has a
// mount namespace of its own and no bridge, so it leaves the host as it was.
func Start(tb testing.TB) *Engine {
	tb.Helper()
	// The test's own temporary folder has too long a name for sockets.
	dir, err := os.MkdirTemp("", "dockerd-")
	must(tb, err)
	tb.Cleanup(func() { os.RemoveAll(dir) })
	e := &Engine{Host: "unix://" + filepath.Join(dir, "socket"), dir: dir}
	config, err := json.Marshal(map[string]any{
		"hosts": []string{e.Host}, "pidfile": filepath.Join(dir, "pid"),
		"data-root": filepath.Join(dir, "data"), "exec-root": filepath.Join(dir, "run"),
		"containerd-namespace": filepath.Base(dir), "containerd-plugins-namespace": filepath.Base(dir) + "-plugins",
		"cgroup-parent": "/" + filepath.Base(dir), "exec-opts": []string{"native.cgroupdriver=cgroupfs"},
		"bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false,
		"runtimes": map[string]any{"runsc": map[string]any{"path": testenv.Tool(tb, "runsc"), "runtimeArgs": []string{"--network=none"}}},
	})
	must(tb, err)
	must(tb, os.WriteFile(filepath.Join(dir, "daemon.json"), config, 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	must(tb, err)
	defer log.Close()

	cmd := exec.Command(testenv.Tool(tb, "dockerd"), "--config-file", filepath.Join(dir, "daemon.json"))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	must(tb, cmd.Start())
	e.pid = cmd.Process.Pid
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait(); close(ended) }()
	tb.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-ended
		for _, group := range e.cgroups("") {
			os.Remove(group)
		}
	})

	e.Client, err = client.NewClientWithOpts(client.WithHost(e.Host), client.WithAPIVersionNegotiation())
	must(tb, err)
	tb.Cleanup(func() { e.Client.Close() })
	ctx, cancel := context.WithTimeout(tb.Context(), 3*time.Minute)
	defer cancel()
	for {
		if _, err = e.Client.Info(ctx); err == nil {
			return e
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case err = <-ended:
		case <-ctx.Done():
		}
		said, _ := os.ReadFile(log.Name())
		tb.Fatalf("dockerd did not start: %v\n%s", err, said)
	}
}

// Import loads the files of [templatetest.Name] as a plain image, with any
// Dockerfile instructions such as "ENV A=b".
func (e *Engine) Import(tb testing.TB, name string, changes ...string) {
	tb.Helper()
	_, open, err := templatetest.Store(tb).Archive(tb.Context(), templatetest.Name)
	must(tb, err)
	files, err := open(tb.Context())
	must(tb, err)
	defer files.Close()
	progress, err := e.Client.ImageImport(tb.Context(), image.ImportSource{Source: files, SourceName: "-"}, name, image.ImportOptions{Changes: changes})
	must(tb, err)
	_, err = io.Copy(io.Discard, progress)
	must(tb, errors.Join(err, progress.Close()))
	_, err = e.Client.ImageInspect(tb.Context(), name)
	must(tb, err)
}

// Containers returns the ids of all the engine's containers, running or not.
func (e *Engine) Containers(tb testing.TB) (ids []string) {
	tb.Helper()
	list, err := e.Client.ContainerList(context.Background(), container.ListOptions{All: true})
	must(tb, err)
	for _, c := range list {
		ids = append(ids, c.ID)
	}
	return ids
}

// Leftovers lists all that containers hold on the host: the engine's records,
// and their processes, mounts, cgroups and files.
func (e *Engine) Leftovers(tb testing.TB) []string {
	tb.Helper()
	left := e.Containers(tb)
	id := strings.Repeat("[0-9a-f]", 64)
	left = append(left, e.cgroups(id)...)
	for _, pattern := range []string{"data/containers/*", "data/volumes/" + id, "data/image/*/layerdb/mounts/*"} {
		files, _ := filepath.Glob(filepath.Join(e.dir, pattern))
		left = append(left, files...)
	}
	mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", e.pid))
	must(tb, err)
	left = append(left, regexp.MustCompile(regexp.QuoteMeta(e.dir)+`/\S*/[0-9a-f]{12}\S*`).FindAllString(string(mounts), -1)...)
	// A container's own processes are in its cgroup. Its shim names the engine's namespace.
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if args, _ := os.ReadFile(file); strings.Contains(string(args), "-namespace\x00"+filepath.Base(e.dir)) {
			left = append(left, file)
		}
	}
	return left
}

// cgroups finds the groups that match a pattern below the engine's own, under either version.
func (e *Engine) cgroups(pattern string) []string {
	v1, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup/*", filepath.Base(e.dir), pattern))
	v2, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", filepath.Base(e.dir), pattern))
	return append(v1, v2...)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
