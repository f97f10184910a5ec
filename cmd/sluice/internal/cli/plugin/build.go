package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

const moduleFile = "plugin.wasm"

func buildCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "build [DIR]",
		Short:   "Compile a plugin project to " + moduleFile,
		Long:    "Runs go or cargo with the right options, and leaves " + moduleFile + " in the project's folder.",
		Example: "  sluice plugin build house-rules",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			module, err := build(cmd, projectDir(args))
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), module)
			}
			return err
		},
	}
}

func projectDir(args []string) string {
	if len(args) == 0 {
		return "."
	}
	return args[0]
}

// build compiles the project in dir, and returns the module's path.
func build(cmd *cobra.Command, dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	module := filepath.Join(dir, moduleFile)
	for _, entry := range entries {
		switch {
		case entry.Name() == "Cargo.toml":
			return module, buildRust(cmd, dir, module)
		case filepath.Ext(entry.Name()) == ".go":
			_, err := runTool(cmd, dir, []string{"GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0", "GOWORK=off"},
				"go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", moduleFile, ".")
			return module, err
		}
	}
	return "", fmt.Errorf("%s holds no Go or Rust project: start one with `sluice plugin new`", dir)
}

// buildRust asks cargo where the module is, since that depends on its configuration.
func buildRust(cmd *cobra.Command, dir, module string) error {
	const target = "wasm32-unknown-unknown"
	out, err := runTool(cmd, dir, nil, "cargo", "build", "--quiet", "--release", "--target", target,
		"--message-format", "json-render-diagnostics")
	if err != nil {
		return fmt.Errorf("%w (if the target is missing: rustup target add %s)", err, target)
	}
	built := ""
	for line := range bytes.Lines(out) {
		var message struct{ Filenames []string }
		_ = json.Unmarshal(line, &message) // a build script may print anything
		for _, name := range message.Filenames {
			if strings.HasSuffix(name, ".wasm") {
				built = name
			}
		}
	}
	if built == "" {
		return errors.New(`cargo made no module: Cargo.toml needs crate-type = ["cdylib"] under [lib]`)
	}
	wasm, err := os.ReadFile(built)
	if err != nil {
		return err
	}
	return os.WriteFile(module, wasm, 0o666)
}

func runTool(cmd *cobra.Command, dir string, env []string, name string, args ...string) ([]byte, error) {
	tool := exec.CommandContext(cmd.Context(), name, args...)
	tool.Dir, tool.Stderr = dir, cmd.ErrOrStderr()
	tool.Env = append(tool.Environ(), env...)
	out, err := tool.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("building this plugin needs %s, which is not on the PATH", name)
	case err != nil:
		// Not wrapped: the tool's exit status is not this command's.
		return nil, errors.New(name + " could not build the plugin: " + err.Error())
	}
	return out, nil
}
