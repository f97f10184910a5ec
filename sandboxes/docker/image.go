package docker

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"github.com/sluice-run/sluice/sandboxes"
)

// importTimeout bounds one pull or import.
const importTimeout = time.Hour

// A source is a template, and the image that holds its files and the agent.
//
// The agent is imported with the files because a bind mount needs the engine to see the client's disk,
// which it does not on macOS or a remote host. Flattening an image also drops its volumes, which would be
// writable without limit. The cost is a copy of the template in the engine, and some seconds on first use.
type source struct {
	template sandboxes.Template
	// image is named by its content. The engine has it once load has run.
	image string
	load  func(context.Context) error
}

func (b *backend) find(ctx context.Context, name string) (s source, err error) {
	var files func(context.Context) (io.ReadCloser, error)
	switch plain, ok := b.config.Images[name]; {
	case ok:
		s.template, err = b.describe(ctx, name, plain)
		files = func(ctx context.Context) (io.ReadCloser, error) { return b.export(ctx, s.template.Digest) }
	case b.config.Templates != nil && name != sandboxes.HostTemplate:
		s.template, files, err = b.config.Templates.Archive(ctx, name)
	default:
		err = fmt.Errorf("%w: Docker has no template %q; use one that was built or imported", sandboxes.ErrUnsupported, name)
	}
	if err != nil {
		return source{}, err
	}
	agent, err := b.agent()
	if err != nil {
		return source{}, err
	}
	// The name is hashed since it need not be one that Docker takes.
	repository := fmt.Sprintf("sluice-template/%.8x", sha256.Sum256([]byte(name)))
	s.image = fmt.Sprintf("%s:%.16x", repository, sha256.Sum256(append(agent.sum[:], s.template.Digest...)))
	s.load = func(ctx context.Context) error {
		if err := b.importImage(ctx, s.image, files, agent); err != nil {
			return err
		}
		b.dropOlder(ctx, repository, s.image)
		return nil
	}
	return s, nil
}

// once does slow work once for all callers. The work goes on if a caller gives up, or an image that takes
// longer than any one request would never arrive.
func (b *backend) once(ctx context.Context, key string, work func(context.Context) error) error {
	done := b.imports.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(b.life, importTimeout)
		defer cancel()
		return nil, work(ctx)
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// describe makes a template of a plain image, which it pulls if need be.
func (b *backend) describe(ctx context.Context, name, plain string) (sandboxes.Template, error) {
	inspect := func() (image.InspectResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, engineTimeout)
		defer cancel()
		return b.client.ImageInspect(ctx, plain)
	}
	info, err := inspect()
	if errdefs.IsNotFound(err) {
		err = b.once(ctx, plain, func(ctx context.Context) error { return finish(b.client.ImagePull(ctx, plain, image.PullOptions{})) })
		if err == nil {
			info, err = inspect()
		}
	}
	if err != nil {
		return sandboxes.Template{}, unavailable(fmt.Errorf("image %s (one that needs a login must be pulled beforehand): %w", plain, err))
	}
	template := sandboxes.Template{Name: name, Digest: info.ID}
	if info.Config != nil {
		template.Env = slices.DeleteFunc(info.Config.Env, func(pair string) bool { return strings.HasPrefix(pair, "HOME=") })
	}
	return template, nil
}

// export returns the files of a plain image. Taking only those leaves behind
// its volumes, which would be writable without limit, and its health check.
func (b *backend) export(ctx context.Context, id string) (io.ReadCloser, error) {
	config := &container.Config{Image: id, Entrypoint: []string{agentPath}, Labels: map[string]string{ownerLabel: b.dir.ID}}
	created, err := b.client.ContainerCreate(ctx, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, "")
	if err != nil {
		return nil, err
	}
	files, err := b.client.ContainerExport(ctx, created.ID)
	if err != nil {
		return nil, errors.Join(err, b.remove(ctx, created.ID))
	}
	return exported{files, func() error { return b.remove(ctx, created.ID) }}, nil
}

type exported struct {
	io.ReadCloser
	remove func() error
}

func (e exported) Close() error { return errors.Join(e.ReadCloser.Close(), e.remove()) }

func (b *backend) importImage(ctx context.Context, name string, open func(context.Context) (io.ReadCloser, error), agent agent) error {
	if _, err := b.client.ImageInspect(ctx, name); err == nil {
		return nil // Another caller has imported it meanwhile.
	}
	files, err := open(ctx)
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(withAgent(w, files, agent))
	}()
	err = finish(b.client.ImageImport(ctx, image.ImportSource{Source: r, SourceName: "-"}, name, image.ImportOptions{}))
	r.Close()
	<-written
	return errors.Join(err, files.Close())
}

// withAgent copies a root file system, and adds the agent and the places to
// mount on, whose modes a runtime copies to what it mounts.
func withAgent(w io.Writer, files io.Reader, agent agent) error {
	added := []tar.Header{
		{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777},
		{Typeflag: tar.TypeDir, Name: sandboxes.HomeDir[1:], Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: sandboxes.WorkDir[1:], Mode: 0o755},
		{Typeflag: tar.TypeReg, Name: agentPath[1:], Mode: 0o755, Size: int64(len(agent.program))},
	}
	in, out := tar.NewReader(files), tar.NewWriter(w)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if slices.ContainsFunc(added, func(h tar.Header) bool { return h.Name == path.Clean(header.Name) }) {
			continue
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
	for _, header := range added {
		if err := out.WriteHeader(&header); err != nil {
			return err
		}
	}
	if _, err := out.Write(agent.program); err != nil {
		return err
	}
	return out.Close()
}

// dropOlder removes a template's earlier images. The engine refuses for one in
// use, and a worker that still wants another makes it again.
func (b *backend) dropOlder(ctx context.Context, repository, current string) {
	images, _ := b.client.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", repository))})
	for _, older := range images {
		for _, tag := range older.RepoTags {
			if tag != current && strings.HasPrefix(tag, repository+":") {
				_, _ = b.client.ImageRemove(ctx, tag, image.RemoveOptions{})
			}
		}
	}
}

// finish reads a progress report to its end, since that is where a failure shows.
func finish(progress io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	defer progress.Close()
	for decoder := json.NewDecoder(progress); ; {
		var message struct{ ErrorDetail *struct{ Message string } }
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.ErrorDetail != nil:
			return errors.New(message.ErrorDetail.Message)
		}
	}
}
