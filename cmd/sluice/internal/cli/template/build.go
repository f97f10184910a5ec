package template

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/templates"
)

func (open Opener) build(load func() (config.Config, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build RECIPE | build -f DOCKERFILE [CONTEXT]",
		Short: "Build a template from Debian's packages, or from a Dockerfile",
		Long: "Build a template from a recipe file, or from a shipped recipe: " + strings.Join(templates.ShippedRecipes(), ", ") + ".\n" +
			"That needs mmdebstrap. A recipe's commands run with your rights, so read it first.\n\n" +
			"With -f, build it from a Dockerfile, whose commands run as root in a gVisor sandbox. COPY reads the folder\n" +
			"CONTEXT, by default the Dockerfile's. The build reaches the configuration's package indexes, and --network.",
		Example: "  sluice template build base\n  sluice template build ./reports.yaml\n" +
			"  sluice template build data-science --name analytics\n  sluice template build -f Dockerfile --name app --config sluice.yaml",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: templates.ShippedRecipes(),
	}
	name := cmd.Flags().String("name", "", "the template's name (default: the recipe's, or the context folder's)")
	asJSON := cmd.Flags().Bool("json", false, "print the manifest as JSON")
	var docker dockerfileFlags
	dockerFlags := docker.flags()
	cmd.Flags().AddFlagSet(dockerFlags)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var build builder
		var usualName string
		if docker.file != "" {
			build, usualName, err = docker.builder(cmd, args, load)
		} else {
			dockerFlags.VisitAll(func(flag *pflag.Flag) {
				if flag.Changed {
					err = fmt.Errorf("--%s is for a Dockerfile: name one with -f", flag.Name)
				}
			})
			if err == nil {
				build, usualName, err = recipeBuilder(cmd, args)
			}
		}
		if err != nil {
			return err
		}
		if err := templates.CheckName(usualName); *name == "" && err != nil {
			return fmt.Errorf("%w; choose one with --name", err)
		}
		return open.with(cmd, func(store *templates.Store) error {
			m, err := build(store, cmp.Or(*name, usualName))
			if err != nil {
				return err
			}
			return report(cmd.OutOrStdout(), m, *asJSON)
		})
	}
	return cmd
}

type builder func(store *templates.Store, name string) (templates.Manifest, error)

func recipeBuilder(cmd *cobra.Command, args []string) (_ builder, name string, _ error) {
	if len(args) == 0 {
		return nil, "", errors.New("name a RECIPE, or a Dockerfile with -f")
	}
	if info, err := os.Stat(args[0]); strings.Contains(args[0], "Dockerfile") || err == nil && info.IsDir() && args[0][0] == '.' {
		return nil, "", fmt.Errorf("%s is no recipe: for a Dockerfile, write -f DOCKERFILE", args[0])
	}
	read := templates.ShippedRecipe
	if strings.ContainsAny(args[0], "./") {
		read = readFile
	}
	text, err := read(args[0])
	if err != nil {
		return nil, "", err
	}
	recipe, err := templates.ParseRecipe(text)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", args[0], err)
	}
	return func(store *templates.Store, name string) (templates.Manifest, error) {
		return store.Build(cmd.Context(), name, recipe, cmd.ErrOrStderr())
	}, strings.TrimSuffix(filepath.Base(args[0]), filepath.Ext(args[0])), nil
}

type dockerfileFlags struct {
	file, target, settings string
	args                   []string
	sandbox                buildSandbox
}

func (d *dockerfileFlags) flags() *pflag.FlagSet {
	flags := new(pflag.FlagSet)
	flags.StringVarP(&d.file, "file", "f", "", "build from this `DOCKERFILE`, or - for standard input")
	flags.StringArrayVar(&d.args, "build-arg", nil, "give an ARG a value: `NAME=VALUE`, or NAME to take it from the environment")
	flags.StringVar(&d.target, "target", "", "the `STAGE` to build (default: the last)")
	flags.StringVar(&d.settings, "settings", "", "a YAML `FILE` with the template's description, env and languages")
	flags.StringArrayVar(&d.sandbox.hosts, "network", nil, "let the build reach a `HOST`")
	flags.StringVar(&d.sandbox.tenant, "index-tenant", "default", "use the package indexes of this `TENANT`")
	flags.IntVar(&d.sandbox.memoryMB, "memory", 4096, "the memory of the build's sandbox, in `MB`")
	return flags
}

func (d *dockerfileFlags) builder(
	cmd *cobra.Command, args []string, load func() (config.Config, error),
) (_ builder, name string, err error) {
	file := templates.Dockerfile{Path: d.file, Context: filepath.Dir(d.file), Target: d.target, Args: map[string]string{}}
	if len(args) > 0 {
		file.Context = args[0]
	}
	if d.file == "-" {
		file.Path = "standard input"
		file.Text, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), templates.MaxRecipeBytes+1))
	} else {
		file.Text, err = readFile(d.file)
	}
	if err != nil {
		return nil, "", err
	}
	for _, arg := range d.args {
		key, value, given := strings.Cut(arg, "=")
		if !given {
			if value, given = os.LookupEnv(key); !given {
				return nil, "", fmt.Errorf("--build-arg %s: there is no such variable: write NAME=VALUE", key)
			}
		}
		file.Args[key] = value
	}
	if file.Settings, err = readSettings(d.settings); err != nil {
		return nil, "", err
	}
	if d.sandbox.config, err = load(); err != nil {
		return nil, "", err
	}
	d.sandbox.log = &lockedWriter{to: cmd.ErrOrStderr()}
	file.Start = d.sandbox.start
	folder, err := filepath.Abs(file.Context)
	return func(store *templates.Store, name string) (templates.Manifest, error) {
		return store.BuildDockerfile(cmd.Context(), name, file, d.sandbox.log)
	}, strings.ToLower(filepath.Base(folder)), err
}
