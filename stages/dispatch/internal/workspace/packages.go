package workspace

import (
	"context"
	"slices"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/sandboxes"
)

const aptScript = `export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
exec apt-get install -qq -y --no-install-recommends -o APT::Cmd::Pattern-Only=true -- "$@" >/dev/null`

// installers are in the order in which they run: a Python or Node package may need a system library to be built.
var installers = []struct {
	name    string
	command []string
}{
	{"apt", slices.Concat([]string{"sudo", "-E", "--"}, shell(aptScript))},
	{"pip", []string{"python3", "-m", "pip", "install", "--quiet", "--no-input", "--no-warn-script-location", "--"}},
	{"npm", []string{"npm", "install", "--no-save", "--no-package-lock", "--loglevel=error", "--prefix", sandboxes.WorkDir, "--"}},
}

// Install installs packages where programs find them: in the user's site for Python, and in the workspace's
// node_modules for Node. The language chooses the installer of those that name none.
func Install(ctx context.Context, box sandboxes.Sandbox, env []string, language string, packages []string) error {
	if err := request.ValidatePackages(language, packages); err != nil {
		return err
	}
	wanted := map[string][]string{}
	for _, text := range packages {
		installer, name := request.SplitPackage(language, text)
		wanted[installer] = append(wanted[installer], name)
	}
	for _, installer := range installers {
		if len(wanted[installer.name]) == 0 {
			continue
		}
		// From the home folder, so that no file of the request can stand in for pip.
		args := shell(`cd; exec "$@"`, slices.Concat(installer.command, wanted[installer.name])...)
		if err := run(ctx, box, "install", env, args, nil); err != nil {
			return err
		}
	}
	return nil
}
