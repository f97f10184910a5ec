package templates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-run/sluice/internal/debian"
	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// Build makes a template from a recipe with mmdebstrap, whose messages go to
// log. The recipe's commands run with the caller's rights: it is trusted.
func (s *Store) Build(ctx context.Context, name string, recipe Recipe, log io.Writer) (Manifest, error) {
	if err := recipe.check(); err != nil {
		return Manifest{}, err
	}
	return s.add(ctx, name, "recipe for Debian "+recipe.Suite, &recipe.Settings, func(tree *rootfs.Tree) (v1.Config, error) {
		root := debian.Root{Suite: recipe.Suite, Mirrors: recipe.Mirrors, Options: bootstrapOptions(recipe)}
		err := debian.Bootstrap(ctx, root, log, func(archive io.Reader) error { return tree.AddLayer(ctx, archive) })
		if errors.Is(err, debian.ErrNoTool) {
			err = fmt.Errorf("%w; without it, use `sluice template import` with an image", err)
		}
		return v1.Config{}, err
	})
}

func bootstrapOptions(recipe Recipe) []string {
	args := []string{"--variant=essential", "--dpkgopt=force-unsafe-io"}
	for _, dir := range []string{"doc", "man", "info", "locale"} {
		args = append(args, "--dpkgopt=path-exclude=/usr/share/"+dir+"/*")
	}
	// Licences stay, and so do the folders that packages link their manuals into.
	args = append(args, "--dpkgopt=path-include=/usr/share/doc/*/copyright", "--dpkgopt=path-include=/usr/share/man/man[0-9]")
	if len(recipe.Packages) > 0 {
		args = append(args, "--include="+strings.Join(recipe.Packages, ","))
	}
	for _, command := range recipe.Run {
		quoted := "'" + strings.ReplaceAll(command, "'", `'\''`) + "'"
		args = append(args, `--customize-hook=chroot "$1" /bin/sh -ec `+quoted)
	}
	// A mirror's address may hold a password.
	return append(args, `--customize-hook=rm -f "$1"/etc/apt/sources.list "$1"/etc/apt/sources.list.d/*`)
}
