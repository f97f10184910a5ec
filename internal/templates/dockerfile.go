package templates

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sluice-run/sluice/internal/templates/internal/dockerfile"
	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/internal/textfile"
	"github.com/sluice-run/sluice/sandboxes"
)

// A BuildSandbox runs the commands of one stage of a Dockerfile.
type BuildSandbox = dockerfile.Sandbox

// A Dockerfile says how to build a template from one.
type Dockerfile struct {
	// Path names the file, and Text is its content.
	Path string
	Text []byte
	// Context is the folder that COPY reads.
	Context string
	// Args are the values of ARG lines. Target names the stage to build, and empty means the last.
	Args   map[string]string
	Target string
	// Settings are laid over the result's own.
	Settings Settings
	// Start returns a sandbox with root on a template, and the variables that lead its programs to the gateway.
	// It is called for each stage that has a RUN line.
	Start func(ctx context.Context, template sandboxes.Template) (box BuildSandbox, env []string, err error)
}

// BuildDockerfile makes a template from a Dockerfile. Each step, its output and the warnings go to log.
func (s *Store) BuildDockerfile(ctx context.Context, name string, d Dockerfile, log io.Writer) (Manifest, error) {
	file, err := dockerfile.Parse(d.Text)
	if err != nil {
		return Manifest{}, fmt.Errorf("%s: %w", d.Path, err)
	}
	ignore, err := d.ignored()
	if err != nil {
		return Manifest{}, err
	}
	options := dockerfile.Options{Context: d.Context, Ignore: ignore, Args: d.Args, Target: d.Target, Log: log}
	options.Base = func(ctx context.Context, name string, tree *rootfs.Tree) (dockerfile.Image, error) {
		return s.base(ctx, name, d.Context, tree)
	}
	options.Start = func(ctx context.Context, tree *rootfs.Tree) (BuildSandbox, []string, error) {
		return s.startOn(ctx, tree, d)
	}
	settings := d.Settings
	return s.add(ctx, name, d.Path, &settings, func(tree *rootfs.Tree) (v1.Config, error) {
		image, err := file.Build(ctx, tree, options)
		if err != nil {
			return v1.Config{}, err
		}
		tree.Become(image.Tree)
		settings.Languages = withLanguages(settings.Languages, image.Languages)
		return v1.Config{Env: image.Env}, checkLanguages(settings.Languages)
	})
}

// ignored reads the patterns of Dockerfile.dockerignore beside the Dockerfile, or else of the context's .dockerignore.
func (d Dockerfile) ignored() ([]string, error) {
	if info, err := os.Stat(d.Context); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the context %s is not a folder", d.Context)
	}
	for _, name := range []string{d.Path + ".dockerignore", filepath.Join(d.Context, ".dockerignore")} {
		text, err := textfile.Read(name)
		if err == nil {
			return ignorefile.ReadAll(bytes.NewReader(text))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, nil
}

// base fills a tree with what FROM names: a saved image in the context, a template, or an image in a registry.
func (s *Store) base(ctx context.Context, name, dir string, tree *rootfs.Tree) (image dockerfile.Image, err error) {
	var config v1.Config
	switch {
	case looksLikePath(name):
		config, err = readInContext(ctx, tree, dir, name)
	case name == sandboxes.HostTemplate:
		err = errors.New("the host's own /usr cannot be built on: start from base, or from an image")
	case CheckName(name) == nil:
		image, err = s.readTemplate(ctx, name, tree)
		if !errors.Is(err, ErrNotFound) {
			return image, err
		}
		if slices.Contains(ShippedRecipes(), name) {
			return image, fmt.Errorf("there is no such template yet: make it with `sluice template build %s`", name)
		}
		fallthrough
	default:
		config, err = pullImage(ctx, tree, name)
	}
	if err == nil && len(config.OnBuild) > 0 {
		err = errors.New("it has ONBUILD instructions, which are not supported: start from an image without them")
	}
	return dockerfile.Image{Tree: tree, Env: config.Env, User: config.User, WorkDir: config.WorkingDir, Shell: config.Shell}, err
}

// readInContext keeps a Dockerfile from reading any file of the host that it was not given.
func readInContext(ctx context.Context, tree *rootfs.Tree, dir, name string) (v1.Config, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return v1.Config{}, err
	}
	defer root.Close()
	if _, err := root.Stat(name); err != nil {
		return v1.Config{}, fmt.Errorf("a saved image must be inside the context: %w", errors.Unwrap(err))
	}
	return readLocal(ctx, tree, dir+string(filepath.Separator)+name)
}

func (s *Store) readTemplate(ctx context.Context, name string, tree *rootfs.Tree) (dockerfile.Image, error) {
	template, open, err := s.Archive(ctx, name)
	if err != nil {
		return dockerfile.Image{}, err
	}
	archive, err := open(ctx)
	if err != nil {
		return dockerfile.Image{}, err
	}
	defer archive.Close()
	return dockerfile.Image{Tree: tree, Env: template.Env, Languages: template.Languages}, tree.AddLayer(ctx, archive)
}

// startOn starts a sandbox on a tree's files. Its users stay as they are, since the Dockerfile may rely on them.
func (s *Store) startOn(ctx context.Context, tree *rootfs.Tree, d Dockerfile) (BuildSandbox, []string, error) {
	tree = tree.Fork()
	if err := furnishHost(tree); err != nil {
		return nil, nil, err
	}
	root, err := os.MkdirTemp(s.path(tempDir), "build-")
	if err != nil {
		return nil, nil, err
	}
	box := &ownedRoot{root: root}
	var env []string
	if err = tree.Unpack(ctx, root); err == nil {
		box.BuildSandbox, env, err = d.Start(ctx, sandboxes.Template{Name: filepath.Base(root), Root: root})
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(root))
	}
	return box, env, nil
}

// An ownedRoot is a sandbox that removes its root file system when it is closed.
type ownedRoot struct {
	BuildSandbox
	root string
}

func (b *ownedRoot) Close() error { return errors.Join(b.BuildSandbox.Close(), os.RemoveAll(b.root)) }
