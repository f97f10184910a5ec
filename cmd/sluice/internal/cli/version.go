package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// A build describes this binary's version.
type build struct {
	Version string `json:"version"`
	// Commit is empty if the program was not built from a checkout.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

func version() string { return thisBuild().Version }

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Example: "  sluice version --json", Args: cobra.NoArgs}
	out := newPrinter(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		b := thisBuild()
		return out.report(b, func() { out.line("sluice %s, built with %s for %s", b.Version, b.Go, b.Platform) })
	}
	return cmd
}
