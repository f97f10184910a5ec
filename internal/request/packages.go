package request

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxPackages     = 200
	maxPackageBytes = 300
)

// An installer takes only names with versions. A URL, a path or an archive
// would install something that the operator's index never served.
type installer struct {
	pattern func() *regexp.Regexp
	example string
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var installers = map[string]installer{
	"pip": {
		pattern: lazily(`^[A-Za-z0-9][\w.-]*(\[[\w., -]+\])?( *(===?|[~!<>]=|[<>]) *[\w.*+!-]+ *,?)*$`),
		example: "requests or requests[socks]>=2.31",
	},
	"npm": {
		pattern: lazily(`^(@\w[\w.-]*/)?\w[\w.-]*(@[\w^~<>=*][\w.^~<>=*|+ -]*)?$`),
		example: "lodash or @types/node@^22",
	},
	"apt": { // To apt, a "-" at the end asks for a removal.
		pattern: lazily(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9]([A-Za-z0-9+.:~-]*[A-Za-z0-9+~])?)?$`),
		example: "apt:jq or apt:jq=1.7.1-6",
	},
}

// installerOf returns the installer that a canonical language has, if any.
func installerOf(language string) string {
	switch language {
	case "python":
		return "pip"
	case "javascript", "typescript":
		return "npm"
	}
	return ""
}

// SplitPackage returns a package's installer, and the rest. The installer is the one before a colon, as in
// "pip:requests", or else the language's own, or empty.
func SplitPackage(language, text string) (installer, name string) {
	installer, name, _ = strings.Cut(text, ":")
	if _, known := installers[installer]; known && name != "" {
		return installer, name
	}
	return installerOf(language), text
}

// packages checks a request's packages, and gives each one spelling: it names its installer unless that is the
// language's own. With no language, a command that is Python or Node chooses the installer.
func packages(r *sluicev1.Request) error {
	implied := cmp.Or(r.Language, scripts.InterpreterLanguage(scripts.WithoutEnv(r.Command)))
	if err := ValidatePackages(implied, r.Packages); err != nil {
		return err
	}
	for i, text := range r.Packages {
		installer, name := SplitPackage(implied, text)
		if installer != installerOf(r.Language) {
			name = installer + ":" + name
		}
		r.Packages[i] = name
	}
	return nil
}

// ValidatePackages reports the first fault, by the request's name for the field.
func ValidatePackages(language string, packages []string) error {
	if len(packages) > maxPackages {
		return fmt.Errorf("packages: at most %d can be installed", maxPackages)
	}
	for i, text := range packages {
		installer, name := SplitPackage(language, text)
		tool, ok := installers[installer]
		if !ok {
			return fmt.Errorf("packages[%d]: say what installs %s, as in pip:requests, npm:lodash or apt:jq", i, suggest.Quote(text))
		}
		if len(name) > maxPackageBytes || !tool.pattern().MatchString(name) || isArchive(name) {
			return fmt.Errorf("packages[%d]: write a name and, if you like, a version, such as %s, in at most %d bytes",
				i, tool.example, maxPackageBytes)
		}
	}
	return nil
}

func isArchive(name string) bool {
	name, _, _ = strings.Cut(strings.ToLower(name), "[")
	for _, suffix := range []string{".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tlz", ".gz", ".bz2", ".xz", ".lz", ".lzma", ".deb"} {
		if strings.HasSuffix(strings.TrimSpace(name), suffix) {
			return true
		}
	}
	return false
}
