package templates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// Build makes a template from a recipe with mmdebstrap, whose messages go to
// log. The recipe's commands run with the caller's rights: it is trusted.
func (s *Store) Build(ctx context.Context, name string, recipe Recipe, log io.Writer) (Manifest, error) {
	if err := recipe.check(); err != nil {
		return Manifest{}, err
	}
	return s.add(ctx, name, "recipe for Debian "+recipe.Suite, recipe.Settings, func(tree *rootfs.Tree) ([]string, error) {
		return nil, bootstrap(ctx, tree, recipe, log)
	})
}

func bootstrap(ctx context.Context, tree *rootfs.Tree, recipe Recipe, log io.Writer) error {
	program, err := exec.LookPath("mmdebstrap")
	if err != nil {
		return errors.New("building needs mmdebstrap (`apt install mmdebstrap`); without it, use `sluice template import` with an image")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, bootstrapArgs(recipe)...)
	cmd.Stderr = log
	// An interrupt lets mmdebstrap undo its mounts.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute
	archive, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	readErr := tree.AddLayer(ctx, archive)
	if readErr != nil {
		archive.Close()
		cancel()
	}
	if err := cmd.Wait(); err != nil {
		return errors.Join(fmt.Errorf("mmdebstrap failed (%w); its messages say why", err), readErr)
	}
	return readErr
}

func bootstrapArgs(recipe Recipe) []string {
	args := []string{"--variant=essential", "--format=tar", "--dpkgopt=force-unsafe-io"}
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
	args = append(args, `--customize-hook=rm -f "$1/etc/apt/sources.list"`)
	return append(append(args, recipe.Suite, "-"), recipe.Mirrors...)
}
