package docker_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sluice-run/sluice/internal/testutil/dockertest"
	"github.com/sluice-run/sluice/internal/testutil/templatetest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/docker"
	"github.com/sluice-run/sluice/sandboxes/internal/launch/launchtest"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

var limits = sandboxes.Limits{MemoryMB: 256, CPUs: 0.5, Processes: 64, DiskMB: 16}

// engineVariable tells the worker that the crash test kills which engine to use.
const engineVariable = "SLUICE_TEST_ENGINE"

// TestDocker has one engine for all its parts, since an image takes a while to load.
func TestDocker(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a Docker engine")
	}
	e := engine{host: os.Getenv(engineVariable)}
	if e.host == "" {
		e.Engine = dockertest.Start(t)
		e.host = e.Host
		os.Setenv(engineVariable, e.host) // t.Setenv would forbid parallel cases.
		defer os.Unsetenv(engineVariable)
	}
	t.Run("cold", func(t *testing.T) { sandboxtest.Run(t, e.open(t, docker.Config{}), launchtest.Variant("limits")) })
	t.Run("warm", func(t *testing.T) { sandboxtest.Run(t, e.open(t, docker.Config{}), sandboxtest.Warm()) })
	t.Run("runsc", e.testRunsc)
	t.Run("leaks", func(t *testing.T) {
		sandboxtest.Leaks(t, e.open(t, docker.Config{}), 21, func() []string { return e.Leftovers(t) })
	})
	t.Run("crash", func(t *testing.T) {
		sandboxtest.Crash(t,
			func(dir string) sandboxes.Backend { return e.open(t, docker.Config{StateDir: dir}) },
			func(dir string) []string {
				folders, _ := filepath.Glob(dir + "/*")
				return append(e.Leftovers(t), folders...)
			})
	})
	t.Run("sweep", e.testSweep)
	t.Run("profile", e.testProfile)
	t.Run("plain image", e.testPlainImage)
	t.Run("pull", e.testPull)
	t.Run("mistakes", e.testMistakes)
}

type engine struct {
	*dockertest.Engine
	host string
}

func (e engine) open(t testing.TB, config docker.Config) sandboxes.Backend {
	t.Helper()
	config.Host, config.Templates, config.DefaultTemplate = e.host, templatetest.Store(t), templatetest.Name
	if config.Agent == "" {
		config.Agent = testenv.Agent(t)
	}
	if config.StateDir == "" {
		config.StateDir = t.TempDir()
	}
	backend, err := docker.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, backend.Close()) })
	return backend
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, backend sandboxes.Backend, template string) sandboxes.Sandbox {
	t.Helper()
	sandbox, err := backend.Start(t.Context(), sandboxes.Spec{Template: template, Limits: limits})
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	return sandbox
}

func prints(t testing.TB, sandbox sandboxes.Sandbox, language, code, want string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	_, err := sandbox.Run(t.Context(), sandboxes.Command{Language: language, Code: []byte(code), Stdout: &stdout, Stderr: &stderr})
	if err != nil || stdout.String() != want {
		t.Errorf("got %q, %v; want %q\n%s", &stdout, err, want, &stderr)
	}
}

func (e engine) describes(t *testing.T, backend sandboxes.Backend, isolation, runtime string) {
	t.Helper()
	engine, err := e.Client.Info(t.Context())
	must(t, err)
	want := sandboxes.Info{Name: "docker", Isolation: isolation, Runtime: runtime, HostMemoryMB: int(engine.MemTotal >> 20)}
	if got := backend.Info(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func (e engine) testRunsc(t *testing.T) {
	backend := e.open(t, docker.Config{Runtime: "runsc"})
	e.describes(t, backend, "userspace-kernel", "runsc")
	prints(t, start(t, backend, ""), "bash", "dmesg 2>/dev/null | grep -c 'Starting gVisor'", "1\n")
	sandboxtest.Run(t, backend, launchtest.Variant("limits", "isolation", "egress"))
}

// testSweep leaves what a worker would that died between making and starting a container.
func (e engine) testSweep(t *testing.T) {
	dir := t.TempDir()
	backend := e.open(t, docker.Config{StateDir: dir})
	start(t, backend, "")
	live := e.Containers(t)
	model, err := e.Client.ContainerInspect(t.Context(), live[0])
	must(t, err)
	const dead = "docker-0123456789"
	must(t, os.Mkdir(filepath.Join(dir, dead), 0o700))
	model.Config.Labels["run.sluice.owner"] = dead
	_, err = e.Client.ContainerCreate(t.Context(), model.Config, model.HostConfig, nil, nil, "")
	must(t, err)

	must(t, backend.Sweep(t.Context()))
	if left := e.Containers(t); !slices.Equal(left, live) {
		t.Errorf("the sweep left %v, want %v", left, live)
	}
}

func (e engine) testProfile(t *testing.T) {
	backend := e.open(t, docker.Config{})
	e.describes(t, backend, "container", "runc")
	sandbox := start(t, backend, "")
	prints(t, sandbox, "c", `int puts(const char *); int main() { return puts("compiled") < 0; }`, "compiled\n")
	prints(t, sandbox, "bash",
		`grep -E '^(Uid|CapBnd|NoNewPrivs|Seccomp):' /proc/1/status | tr -d '\t'; grep -c '^search' /etc/resolv.conf`,
		"Uid:1000100010001000\nCapBnd:0000000000000000\nNoNewPrivs:1\nSeccomp:2\n0\n")
	prints(t, sandbox, "python", `
import os
print(sum(s.f_blocks * s.f_frsize for s in map(os.statvfs, [".", "/home/sandbox", "/tmp", "/dev/shm"])) >> 20, os.statvfs("/").f_flag & os.ST_RDONLY)`, "16 1\n")

	got, err := e.Client.ContainerInspect(t.Context(), e.Containers(t)[0])
	must(t, err)
	if len(got.Mounts) > 0 || got.LogPath != "" || got.HostConfig.LogConfig.Type != "none" ||
		got.HostConfig.MemorySwap != got.HostConfig.Memory {
		text, _ := json.Marshal(got)
		t.Errorf("the container has a mount, a log or swap: %s", text)
	}
}

func (e engine) testPlainImage(t *testing.T) {
	e.Import(t, "plain:1", "ENV FROM_IMAGE=1 HOME=/root", "VOLUME /data", "USER root", `ENTRYPOINT ["false"]`)
	backend := e.open(t, docker.Config{Images: map[string]string{"Plain Image": "plain:1"}})
	prints(t, start(t, backend, "Plain Image"), "bash",
		`echo $FROM_IMAGE $HOME $UID; grep -c ' /data ' /proc/mounts`, "1 /home/sandbox 1000\n0\n")
	plain := sandboxes.Spec{Template: "plain:1", Limits: limits}
	if _, err := backend.Start(t.Context(), plain); !errors.Is(err, sandboxes.ErrUnsupported) {
		t.Errorf("a Spec named an image itself: %v", err)
	}
}

// testPull also shows that an image needs to hold nothing for the agent's sake.
func (e engine) testPull(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/bare"
	images := map[string]string{"absent": repository + ":absent"}
	for _, tag := range []string{"first", "second"} {
		images[tag] = repository + ":" + tag
		ref, err := name.ParseReference(images[tag])
		must(t, err)
		bare, err := random.Image(10, 1)
		must(t, errors.Join(err, remote.Write(ref, bare)))
	}
	backend := e.open(t, docker.Config{Images: images})
	imageOf := func(template string) string {
		sandbox := start(t, backend, template)
		defer sandbox.Close()
		must(t, sandbox.WriteFile(t.Context(), "file", 0o644, strings.NewReader("text")))
		got, err := e.Client.ContainerInspect(t.Context(), e.Containers(t)[0])
		must(t, err)
		return got.Image
	}
	old := imageOf("first")
	imageOf("second")

	// A tag that moves is followed, and the image made of its old content goes.
	must(t, e.Client.ImageTag(t.Context(), images["second"], images["first"]))
	if imageOf("first") == old {
		t.Error("the tag was not followed")
	}
	if _, err := e.Client.ImageInspect(t.Context(), old); !errdefs.IsNotFound(err) {
		t.Errorf("the old image: %v", err)
	}

	_, err := backend.Start(t.Context(), sandboxes.Spec{Template: "absent", Limits: limits})
	if !errors.Is(err, sandboxes.ErrUnavailable) || !strings.Contains(err.Error(), images["absent"]) {
		t.Errorf("for an image that is not there: %v", err)
	}
}

func (e engine) testMistakes(t *testing.T) {
	says := func(err, kind error, text string) {
		t.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %v and %q", err, kind, text)
		}
	}
	_, err := docker.New(docker.Config{Host: "unix://" + filepath.Join(t.TempDir(), "none")})
	says(err, sandboxes.ErrUnavailable, "Is the docker daemon running?")
	_, err = docker.New(docker.Config{Host: e.host, Runtime: "kata"})
	says(err, sandboxes.ErrUnsupported, `no runtime "kata"`)
	_, err = e.open(t, docker.Config{Agent: testenv.Tool(t, "bash")}).Start(t.Context(), sandboxes.Spec{Limits: limits})
	says(err, sandboxes.ErrUnavailable, "GOOS=linux")

	closed := e.open(t, docker.Config{})
	start(t, closed, "")
	must(t, closed.Close())
	_, err = closed.Start(t.Context(), sandboxes.Spec{Limits: limits})
	says(err, sandboxes.ErrUnavailable, "closed")
	if left := e.Containers(t); len(left) > 0 {
		t.Errorf("Close left %v", left)
	}
}
