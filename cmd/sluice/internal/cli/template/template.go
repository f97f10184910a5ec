// Package template is the `sluice template` command.
package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/templates"
)

// An Opener opens the store that a command's flags name. It is called once a
// command runs, and the command closes the store.
type Opener func(cmd *cobra.Command) (*templates.Store, error)

// Command returns `sluice template` and its subcommands. A build of a Dockerfile loads the configuration.
func Command(open Opener, load func() (config.Config, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "template",
		Aliases: []string{"templates"},
		Short:   "Build, import, list and remove the environments that sandboxes start from",
		Example: "  sluice template build data-science\n  sluice template list",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(open.build(load), open.importing(), open.list(), open.remove(), recipe())
	return cmd
}

// with opens the store, calls a function with it, and closes it.
func (open Opener) with(cmd *cobra.Command, run func(*templates.Store) error) error {
	store, err := open(cmd)
	if err != nil {
		return err
	}
	defer store.Close()
	return run(store)
}

func (open Opener) importing() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NAME SOURCE",
		Short: "Make a template from an image, an archive or a folder",
		Long: "SOURCE is an image in a registry, an OCI layout, the output of `docker save`, or a root file\n" +
			"system as a folder or a tar archive (plain, gzip, zstd, xz or bzip2). \"-\" reads standard input.",
		Example: "  sluice template import py python:3.13-slim\n  docker save my-image | sluice template import mine -\n" +
			"  sluice template import go golang:1.26 --settings go.yaml",
		Args: cobra.ExactArgs(2),
	}
	file := cmd.Flags().String("settings", "", "a YAML `file` with the template's description, env and languages")
	asJSON := cmd.Flags().Bool("json", false, "print the manifest as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		settings, err := readSettings(*file)
		if err != nil {
			return err
		}
		return open.with(cmd, func(store *templates.Store) (err error) {
			var m templates.Manifest
			if args[1] == "-" {
				m, err = store.ImportArchive(cmd.Context(), args[0], cmd.InOrStdin(), settings)
			} else {
				m, err = store.Import(cmd.Context(), args[0], args[1], settings)
			}
			if err != nil {
				return err
			}
			return report(cmd.OutOrStdout(), m, *asJSON)
		})
	}
	return cmd
}

func (open Opener) list() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the templates",
		Example: "  sluice template list\n  sluice template list --json | jq -r '.[].packages[]'",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the manifests, with their packages, as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return open.with(cmd, func(store *templates.Store) error {
			list, err := store.List(cmd.Context())
			switch {
			case len(list) == 0 && err != nil:
				return err
			case *asJSON:
				return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(list))
			case len(list) == 0:
				cmd.PrintErrln("No templates yet. Make one with `sluice template build base`.")
				return nil
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tDIGEST\tSIZE\tLANGUAGES\tDESCRIPTION")
			for _, m := range list {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
					m.Name, short(m), size(m), plain(strings.Join(m.Runs, ",")), plain(m.Description))
			}
			return errors.Join(err, table.Flush())
		})
	}
	return cmd
}

func (open Opener) remove() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Remove templates; running sandboxes keep their files",
		Example: "  sluice template rm browser",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return open.with(cmd, func(store *templates.Store) error {
				var errs []error
				for _, name := range names {
					errs = append(errs, store.Remove(cmd.Context(), name))
				}
				return errors.Join(errs...)
			})
		},
	}
}

func recipe() *cobra.Command {
	return &cobra.Command{
		Use:       "recipe NAME",
		Short:     "Print a shipped recipe: " + strings.Join(templates.ShippedRecipes(), ", "),
		Example:   "  sluice template recipe data-science > reports.yaml",
		Args:      cobra.ExactArgs(1),
		ValidArgs: templates.ShippedRecipes(),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := templates.ShippedRecipe(args[0])
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
}

// readFile reads one byte past the limit, so that the parser can report a file that is too large.
func readFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, templates.MaxRecipeBytes+1))
}

// readSettings returns none if no file is named.
func readSettings(file string) (settings templates.Settings, err error) {
	if file == "" {
		return settings, nil
	}
	text, err := readFile(file)
	if err != nil {
		return settings, err
	}
	if settings, err = templates.ParseSettings(text); err != nil {
		return settings, fmt.Errorf("%s: %w", file, err)
	}
	return settings, nil
}

func report(w io.Writer, m templates.Manifest, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(m)
	}
	runs := strings.Join(m.Runs, ", ")
	if runs == "" {
		runs = "commands only"
	}
	_, err := fmt.Fprintf(w, "%s is ready (%s, %s, %d packages) and runs %s\n", m.Name, short(m), size(m), len(m.Packages), runs)
	return err
}

func short(m templates.Manifest) string { return strings.TrimPrefix(m.Digest, "sha256:")[:12] }

func size(m templates.Manifest) string { return fmt.Sprintf("%.1f MB", float64(m.BlobSize)/1e6) }

// plain replaces the control characters in a manifest's text, so that a terminal does not act on them.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.TrimSpace(text))
}
