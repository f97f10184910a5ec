// Package firecracker is the `sluice firecracker` command.
package firecracker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
)

// A Loader returns the back end's settings and the store that a command's flags
// name. The command closes the store.
type Loader func(cmd *cobra.Command) (firecracker.Config, *templates.Store, error)

// Command returns `sluice firecracker` and its subcommand.
func Command(load Loader) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "firecracker",
		Short:   "Set up the Firecracker back end",
		Example: "  sluice firecracker prepare",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(prepare(load))
	return cmd
}

func prepare(load Loader) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prepare [TEMPLATE...]",
		Short: "Prepare the kernel and the root disks that microVMs boot from",
		Long: "Fetch Debian's cloud kernel, unless a kernel is prepared already, and make a root disk of each\n" +
			"template (default: base). A shipped template that is missing is built first. Run it as root.",
		Example: "  sluice firecracker prepare\n  sluice firecracker prepare base data-science\n" +
			"  sluice firecracker prepare --suite bookworm    # update the kernel\n" +
			"  sluice firecracker prepare --kernel ./vmlinux",
	}
	var kernel firecracker.Kernel
	flags := cmd.Flags()
	flags.StringVar(&kernel.File, "kernel", "", "a kernel `file` of your own: vmlinux, vmlinuz or Image")
	flags.StringVar(&kernel.Modules, "modules", "", "that kernel's `folder` of modules, unless virtio, vsock and ext4 are built in")
	flags.StringVar(&kernel.Suite, "suite", "", "fetch the kernel of this Debian `release`, even if one is prepared (at first: bookworm)")
	flags.StringArrayVar(&kernel.Mirrors, "mirror", nil, "the `URL` of a Debian mirror")
	cmd.MarkFlagsMutuallyExclusive("kernel", "suite")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		config, store, err := load(cmd)
		if err != nil {
			return err
		}
		defer store.Close()
		config.Templates = store
		if len(names) == 0 {
			names = []string{cmp.Or(config.DefaultTemplate, "base")}
		}
		// The kernel is prepared first, because missing permissions show there quickly.
		if err := firecracker.Prepare(cmd.Context(), config, kernel, nil, cmd.ErrOrStderr()); err != nil {
			return err
		}
		for _, name := range names {
			if err := buildIfMissing(cmd, store, name, kernel.Mirrors); err != nil {
				return err
			}
		}
		if err := firecracker.Prepare(cmd.Context(), config, firecracker.Kernel{}, names, cmd.ErrOrStderr()); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s holds a kernel and the root disk of %s. Try it with `sluice doctor`.\n",
			cmp.Or(config.Dir, firecracker.DefaultDir), strings.Join(names, ", "))
		return err
	}
	return cmd
}

func buildIfMissing(cmd *cobra.Command, store *templates.Store, name string, mirrors []string) error {
	if _, err := store.Get(cmd.Context(), name); !errors.Is(err, templates.ErrNotFound) ||
		!slices.Contains(templates.ShippedRecipes(), name) {
		return err
	}
	text, err := templates.ShippedRecipe(name)
	if err != nil {
		return err
	}
	recipe, err := templates.ParseRecipe(text)
	if err != nil {
		return err
	}
	recipe.Mirrors = mirrors
	_, err = store.Build(cmd.Context(), name, recipe, cmd.ErrOrStderr())
	return err
}
