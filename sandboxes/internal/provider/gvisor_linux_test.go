package provider_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

// A gVisor is a provider whose instance is one `runsc do`, with the agent in its image.
type gVisor struct{ runsc, state string }

func (g gVisor) Create(context.Context, provider.Order) (provider.Instance, error) { return g, nil }
func (gVisor) List(context.Context) ([]provider.Listed, error)                     { return nil, nil }
func (gVisor) Delete(context.Context, string) error                                { return nil }
func (gVisor) ID() string                                                          { return "runsc" }
func (gVisor) Upload(context.Context, string, []byte) error                        { return errors.ErrUnsupported }

func (g gVisor) Exec(_ context.Context, args []string) (io.ReadCloser, error) {
	cmd := exec.Command(g.runsc, append([]string{"--root=" + g.state, "--network=none", "--ignore-cgroups", "do"}, args...)...)
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	return process{stdout, stdin, cmd}, errors.Join(inErr, outErr, cmd.Start())
}

type process struct {
	io.Reader
	stdin io.WriteCloser
	cmd   *exec.Cmd
}

func (p process) Send(_ context.Context, lines []byte) error {
	_, err := p.stdin.Write(lines)
	return err
}

func (p process) Close() error { return errors.Join(p.stdin.Close(), p.cmd.Wait()) }

// The stand-ins have this machine's kernel, and some providers' instances have gVisor's.
func TestAnInstanceUnderGVisor(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	} else if os.Geteuid() != 0 {
		t.Fatal("this test needs root")
	}
	driver := gVisor{testenv.Tool(t, "runsc"), t.TempDir()}
	backend := providertest.Opener(func(config hosted.Config) (sandboxes.Backend, error) {
		config.Templates = map[string]hosted.Template{hosted.DefaultTemplate: {Agent: config.Agent}}
		return provider.New(provider.Provider{Driver: driver, Info: sandboxes.Info{Name: "runsc", Root: true}, Dir: "/var/tmp"}, config)
	}).Backend(t, hosted.Config{})

	groups := []string{"isolation"}
	if flag.Lookup("full").Value.String() == "true" {
		groups = append(groups, "streams", "languages", "files", "egress", "lifecycle", "root")
	}
	sandboxtest.Run(t, backend, sandboxtest.Only(groups...))

	spec := providertest.Spec()
	spec.Limits.MemoryMB, spec.Limits.Processes = 64, 8
	box := providertest.Start(t, backend, spec)
	providertest.Prints(t, box, `sh -c 'for n in $(seq 20); do sleep 9999 & done' >/dev/null || echo refused`, "refused\n")
	exit, err := box.Run(t.Context(), sandboxes.Command{
		Language: "python", Code: []byte("import time; x = b'x' * (128 << 20); time.sleep(60)"),
	})
	if err != nil || !exit.OutOfMemory {
		t.Errorf("past its memory: got %+v, %v", exit, err)
	}
}
