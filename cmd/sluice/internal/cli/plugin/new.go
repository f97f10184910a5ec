package plugin

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/plugins/sdk"
)

// The suffix .tmpl keeps the go command from taking templates for source.
//
//go:embed all:templates
var templates embed.FS

func newCommand() *cobra.Command {
	var language string
	cmd := &cobra.Command{
		Use:   "new DIR",
		Short: "Start a plugin project",
		Long: `Writes a working plugin, its samples and a copy of the SDK into a new or empty
folder. The plugin is named after the folder, and builds with no network.`,
		Example: `  sluice plugin new house-rules
  sluice plugin new house-rules --lang rust`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := scaffold(args[0], strings.ToLower(language))
			if err != nil {
				return err
			}
			source := "main.go"
			if strings.EqualFold(language, "rust") {
				source = "src/lib.rs"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Made the plugin %s. Its rules are in %s.\nBuild and test it with: sluice plugin test %s\n",
				name, filepath.Join(args[0], source), args[0])
			return nil
		},
	}
	cmd.Flags().StringVar(&language, "lang", "go", "the `language` to write it in: go or rust")
	return cmd
}

func scaffold(dir, language string) (name string, err error) {
	if language != "go" && language != "rust" {
		return "", fmt.Errorf("--lang %q: there are SDKs for go and rust", language)
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty: name a new folder", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	name = pluginName(filepath.Base(absolute))
	return name, errors.Join(
		copyTree(dir, templates, "templates/both", name),
		copyTree(dir, templates, "templates/"+language, name),
		copyTree(filepath.Join(dir, "sdk"), sdk.Source, language, name))
}

// pluginName turns a folder's name into one that the ABI, Go and Cargo all accept.
func pluginName(folder string) string {
	name := strings.Join(strings.FieldsFunc(strings.ToLower(folder), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_'
	}), "-")
	if name == "" {
		return "my-plugin"
	}
	return name[:min(len(name), 64)]
}

func copyTree(dir string, from fs.FS, root, name string) error {
	return fs.WalkDir(from, root, func(source string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(source, "_test.go") {
			return err
		}
		content, err := fs.ReadFile(from, source)
		if err != nil {
			return err
		}
		target := filepath.Join(dir, strings.TrimSuffix(strings.TrimPrefix(source, root), ".tmpl"))
		if path.Ext(source) == ".tmpl" {
			content = bytes.ReplaceAll(content, []byte("{{name}}"), []byte(name))
		}
		if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
			return err
		}
		return os.WriteFile(target, content, 0o666)
	})
}
