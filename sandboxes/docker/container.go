package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/tail"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

func (b *backend) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	b.starting.RLock()
	defer b.starting.RUnlock()
	if b.life.Err() != nil {
		return nil, remote.ErrClosed
	}
	if err := remote.CheckSpec(b.Info(), spec); err != nil {
		return nil, err
	}
	source, err := b.find(ctx, cmp.Or(spec.Template, b.config.DefaultTemplate))
	if err != nil {
		return nil, err
	}
	machine, err := b.launch(ctx, source, spec)
	if err != nil {
		return nil, unavailable(err)
	}
	sandbox, err := remote.Connect(ctx, machine, spec, source.template)
	if err != nil {
		return nil, err
	}
	if err := b.open.Add(sandbox); err != nil {
		return nil, err
	}
	return sandbox, nil
}

// launch starts a container with the agent's stream attached.
func (b *backend) launch(ctx context.Context, source source, spec sandboxes.Spec) (remote.Machine, error) {
	if err := ctx.Err(); err != nil {
		return remote.Machine{}, err
	}
	name := "sluice-" + strings.ToLower(rand.Text())
	config, host, setup := b.profile(source.image, spec.Limits)
	if wire.Home(spec.Login) != wire.HomeDir { // The agent makes the home folder, and the link to it.
		host.Tmpfs["/home"] = host.Tmpfs[wire.HomeDir]
		delete(host.Tmpfs, wire.HomeDir)
	}
	b.addVolumes(host, spec)
	// The engine finishes a call even if its client has given up. So create and start ignore the caller's
	// context: the container has to exist before it can be removed.
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
	defer cancel()
	_, err := b.client.ContainerCreate(patient, config, host, nil, nil, name)
	if errdefs.IsNotFound(err) {
		if err := b.once(ctx, source.image, source.load); err != nil {
			return remote.Machine{}, fmt.Errorf("making an image of template %s: %w", source.template.Name, err)
		}
		patient, cancel = context.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
		defer cancel()
		_, err = b.client.ContainerCreate(patient, config, host, nil, nil, name)
	}
	stop := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), engineTimeout)
		defer cancel()
		return b.remove(ctx, name)
	}
	var attached types.HijackedResponse
	if err == nil {
		attached, err = b.attach(ctx, name)
	}
	if err == nil {
		if err = b.client.ContainerStart(patient, name, container.StartOptions{}); err != nil {
			attached.Close()
		}
	}
	if err != nil {
		_ = stop() // Close tries again.
		return remote.Machine{}, err
	}

	stream := demultiplex(attached)
	machine := remote.Machine{Stream: stream, Setup: setup, Stop: stop, Explain: stream.explain}
	if !b.gvisor { // runsc has no update command.
		machine.Weigh = func(weight float64) error {
			return b.update(name, container.Resources{CPUShares: int64(1024 * weight)})
		}
		machine.Resize = func(limits sandboxes.Limits) error { return b.resize(name, limits) }
	}
	return machine, nil
}

// attach connects to a container's standard streams. Once the engine has accepted the
// connection its client ignores the context, so the wait for the answer is bounded here.
func (b *backend) attach(ctx context.Context, name string) (types.HijackedResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	type result struct {
		types.HijackedResponse
		err error
	}
	done := make(chan result)
	go func() {
		attached, err := b.client.ContainerAttach(ctx, name, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
		select {
		case done <- result{attached, err}:
		case <-ctx.Done():
			if err == nil {
				attached.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.HijackedResponse, r.err
	case <-ctx.Done():
		return types.HijackedResponse{}, fmt.Errorf("attaching to the container: %w", ctx.Err())
	}
}

func (b *backend) resize(name string, limits sandboxes.Limits) error {
	if err := remote.CheckLimits(limits); err != nil {
		return err
	}
	return b.update(name, b.resources(limits))
}

// update changes the resources that are not zero.
func (b *backend) update(name string, resources container.Resources) error {
	ctx, cancel := context.WithTimeout(b.life, engineTimeout)
	defer cancel()
	_, err := b.client.ContainerUpdate(ctx, name, container.UpdateConfig{Resources: resources})
	return err
}

// remove returns once a container is gone.
func (b *backend) remove(ctx context.Context, name string) error {
	err := b.client.ContainerRemove(ctx, name, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) { // The engine is removing it already.
		done, failed := b.client.ContainerWait(ctx, name, container.WaitConditionRemoved)
		select {
		case result := <-done:
			if err = nil; result.Error != nil {
				err = fmt.Errorf("removing container %s: %s", name, result.Error.Message)
			}
		case err = <-failed:
		}
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// A stream is a container's standard input and output.
type stream struct {
	io.Writer
	*io.PipeReader
	attached types.HijackedResponse
	stderr   tail.Buffer
	ended    chan struct{}
}

func demultiplex(attached types.HijackedResponse) *stream {
	r, w := io.Pipe()
	s := &stream{Writer: attached.Conn, PipeReader: r, attached: attached, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		_, err := stdcopy.StdCopy(w, &s.stderr, attached.Reader)
		w.CloseWithError(err)
	}()
	return s
}

func (s *stream) Close() error {
	s.attached.Close()
	return s.PipeReader.Close()
}

func (s *stream) explain() string {
	<-s.ended
	return s.stderr.String()
}
