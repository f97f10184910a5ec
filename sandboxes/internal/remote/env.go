package remote

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// ownPrograms is where pip puts commands, and comes first on any template's PATH.
const ownPrograms = sandboxes.HomeDir + "/.local/bin:"

var defaultEnv = []string{
	"PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin:/opt/sluice/bin",
	"HOME=" + sandboxes.HomeDir,
	"USER=sandbox",
	"LANG=C.UTF-8",
	// Output should be live, and not be lost when a program is killed.
	"PYTHONUNBUFFERED=1",
	// Debian would otherwise refuse pip even the user's own folder.
	"PIP_BREAK_SYSTEM_PACKAGES=1",
	"NODE_PATH=" + sandboxes.HomeDir + "/node_modules",
}

func environment(template sandboxes.Template, login string) []string {
	env := wire.MergeEnv(defaultEnv, template.Env)
	if login != "" {
		env = wire.MergeEnv(env, []string{"HOME=" + wire.Home(login), "USER=" + login})
	}
	return wire.MergeEnv(env, []string{"PATH=" + ownPrograms + strings.TrimPrefix(wire.Getenv(env, "PATH"), ownPrograms)})
}

// startUp lists the variables that are read before the entry file is: by the
// loader and the C library, and by each interpreter. A "*" ends a prefix.
var startUp = map[string][]string{
	"": {
		"PATH", "HOME", "TZ", "TZDIR", "LANG", "LANGUAGE", "LC_*", "LOCPATH", "NLSPATH", "GCONV_PATH",
		"LD_*", "GLIBC_*", "MALLOC_*", "MIMALLOC_*",
	},
	"python3": {"PYTHON*", "_PYTHON*", "__PYVENV_LAUNCHER__", "SETUPTOOLS_*", "COVERAGE_*"},
	"node":    {"NODE_*", "UV_*", "OPENSSL_*", "SSL_CERT_*", "ICU_*", "FORCE_COLOR", "NO_COLOR"},
}

// readAtStart reports whether an interpreter that is already up would miss a variable.
func readAtStart(interpreter string, env []string) bool {
	patterns := slices.Concat(startUp[""], startUp[interpreter])
	return slices.ContainsFunc(env, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			prefix, open := strings.CutSuffix(pattern, "*")
			return name == pattern || open && strings.HasPrefix(name, prefix)
		})
	})
}

// The kernel's limits, checked here so that a warm run fails as a cold one would.
const (
	maxString  = 128<<10 - 1
	maxStrings = 1 << 20
)

func checkCommand(cmd sandboxes.Command) error {
	if cmd.Language == "" && len(cmd.Args) == 0 {
		return fmt.Errorf("%w: a command needs a language or arguments", fs.ErrInvalid)
	}
	if cmd.Terminal != nil {
		if err := checkSize(*cmd.Terminal); err != nil {
			return err
		}
	}
	if strings.ContainsRune(cmd.Dir, 0) || !utf8.ValidString(cmd.Dir) || len(cmd.Dir) > maxPath {
		return fmt.Errorf("%w: the working directory must be text of at most %d bytes, with no NUL", fs.ErrInvalid, maxPath)
	}
	total := 0
	for _, s := range slices.Concat(cmd.Args, cmd.Env) {
		total += len(s) + 9 // with its terminator and pointer
		if strings.ContainsRune(s, 0) {
			return fmt.Errorf("%w: an argument or variable holds a NUL byte", fs.ErrInvalid)
		}
		if len(s) > maxString || total > maxStrings {
			return fmt.Errorf("%w: arguments and variables are limited to 128 KiB each and 1 MiB together", fs.ErrInvalid)
		}
	}
	for _, pair := range cmd.Env {
		if strings.IndexByte(pair, '=') < 1 {
			return fmt.Errorf("%w: a variable is not of the form NAME=value", fs.ErrInvalid)
		}
	}
	return nil
}
