package workspace

import (
	"context"
	"slices"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/sandboxes"
)

// installCommands is keyed by [request.Installer].
var installCommands = map[string][]string{
	"pip": {"python3", "-m", "pip", "install", "--quiet", "--no-input", "--no-warn-script-location", "--"},
	"npm": {"npm", "install", "--no-save", "--no-package-lock", "--loglevel=error", "--prefix", sandboxes.WorkDir, "--"},
}

// Install installs packages where a program of the language finds them: in the
// user's site for Python, and in the working directory's node_modules for Node.
func Install(ctx context.Context, box sandboxes.Sandbox, env []string, language string, packages []string) error {
	if err := request.ValidatePackages(language, packages); err != nil || len(packages) == 0 {
		return err
	}
	args := slices.Concat(installCommands[request.Installer(language)], packages)
	// From the home folder, so that no file of the request can stand in for pip.
	return run(ctx, box, "install", env, shell(`cd; exec "$@"`, args...), nil)
}
