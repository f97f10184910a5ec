package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/link"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Start implements [sandboxes.Backend].
func (b *backend) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	if !b.enter() {
		return nil, remote.ErrClosed
	}
	defer b.work.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(b.ctx, func() { cancel(remote.ErrClosed) })()

	image, template, err := b.template(spec)
	if err = cmp.Or(context.Cause(ctx), b.check(spec), err); err != nil {
		return nil, err
	}
	r, err := b.rent(ctx, image.Image, spec)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	greeting, err := r.greet(ctx, image, spec.Root)
	// A kernel keeps some memory for itself.
	if err == nil && greeting.MemoryMB > 0 && greeting.MemoryMB < spec.Limits.MemoryMB*7/8 {
		err = fmt.Errorf("%w: template %q has %d MB of memory, and the grant is %d: "+
			"lower memory_mb, or have the operator build a larger template",
			sandboxes.ErrUnsupported, template.Name, greeting.MemoryMB, spec.Limits.MemoryMB)
	}
	if err != nil {
		_ = r.release() // a sweep tries again
		return nil, unavailable(ctx, err)
	}

	template.Env = wire.MergeEnv([]string{searchPath(greeting)}, template.Env)
	s, err := remote.Connect(ctx, remote.Machine{
		Stream: r.conn, Stop: r.release, Grace: grace,
		Setup: wire.Setup{
			Root:   &wire.Root{Dir: greeting.Root, Binds: greeting.Binds, SwitchUser: greeting.Privileged},
			DiskMB: spec.Limits.DiskMB, Processes: spec.Limits.Processes, Loopback: true, Watch: greeting.Watch, Throttle: true,
			Binds: greeting.Binds, OverlayOptions: greeting.OverlayOptions,
		},
	}, spec, template)
	if err == nil {
		err = b.open.Add(s)
	}
	switch {
	case err != nil:
		return nil, err
	case b.Info().Pauses:
		return pausable{s, r}, nil
	}
	return s, nil
}

// unavailable makes an error one that a caller of Start expects.
func unavailable(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, sandboxes.ErrUnavailable), errors.Is(err, sandboxes.ErrUnsupported):
		return err
	}
	return fmt.Errorf("%w: %s", sandboxes.ErrUnavailable, err.Error())
}

// template finds a Spec's image. Only the operator names images, so a request
// cannot start another team's, nor a snapshot in the same account.
func (b *backend) template(spec sandboxes.Spec) (hosted.Template, sandboxes.Template, error) {
	template := sandboxes.Template{Name: cmp.Or(spec.Template, hosted.DefaultTemplate)}
	image, known := b.config.Templates[template.Name]
	if !known && template.Name != hosted.DefaultTemplate {
		return image, template, fmt.Errorf("%w: there is no template %q here; the operator adds it under dispatch.%s.templates",
			sandboxes.ErrUnsupported, template.Name, b.Info().Name)
	}
	image.Image, template.Env = cmp.Or(image.Image, b.Image), image.Env
	for _, l := range image.Languages {
		template.Languages = append(template.Languages, sandboxes.Language(l))
	}
	if _, ok := template.Language(spec.Language); !ok && spec.Language != "" {
		return image, template, fmt.Errorf("%w: template %q has no language %q", sandboxes.ErrUnsupported, template.Name, spec.Language)
	}
	return image, template, nil
}

// greet starts the agent, and returns the instance's description of itself. No program has run yet, so
// that text is safe to show.
func (r *instance) greet(ctx context.Context, image hosted.Template, withRoot bool) (greeting link.Greeting, err error) {
	b := r.backend
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the agent did not start within %s", startTimeout))
	defer cancel()
	if r.agent = image.Agent; r.agent == "" {
		r.agent = path.Join(b.Dir, "sluice-agent")
		if err := r.vendor.Upload(ctx, r.agent, b.agent); err != nil {
			return greeting, cmp.Or(context.Cause(ctx), err)
		}
	}
	folders := slices.Concat([]string{"/opt"}, b.Folders, image.Folders)
	if withRoot {
		folders = append(folders, link.WithRoot)
	}
	if _, err := r.conn.Write(wire.Encode(wire.KindHello, folders)); err != nil {
		return greeting, err
	}
	r.attach()
	defer context.AfterFunc(ctx, func() { r.conn.Close() })()
	_, record, err := (&wire.Reader{From: r.conn, Limit: wire.MaxReply}).Next()
	if err != nil || wire.Decode(record, &greeting) != nil {
		r.detach()
		return greeting, cmp.Or(context.Cause(ctx), r.failure, errors.New("the agent did not answer"))
	}
	if greeting.Problem != "" && withRoot { // The back end may well serve other requests.
		return greeting, fmt.Errorf("%w: %.500q", sandboxes.ErrUnsupported, greeting.Problem)
	}
	if greeting.Problem != "" {
		return greeting, fmt.Errorf("%.500q", greeting.Problem)
	}
	return greeting, nil
}

// searchPath puts the image's own folders, where a sandbox can see them, before the usual ones.
func searchPath(greeting link.Greeting) string {
	folders := []string{sandboxes.HomeDir + "/.local/bin"}
	for _, folder := range strings.Split(greeting.Path+":/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin", ":") {
		visible := slices.ContainsFunc(greeting.Binds, func(bind string) bool { return strings.HasPrefix(folder+"/", bind+"/") })
		if visible && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return "PATH=" + strings.Join(append(folders, "/opt/sluice/bin"), ":")
}
