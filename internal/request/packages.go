package request

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	maxPackages     = 200
	maxPackageBytes = 300
)

// An installer takes only names with versions. A URL, a path or an archive
// would install something that the operator's index never served.
type installer struct {
	pattern, example string
}

var installers = map[string]installer{
	"pip": {
		pattern: `^[A-Za-z0-9][\w.-]*(\[[\w., -]+\])?( *(===?|[~!<>]=|[<>]) *[\w.*+!-]+ *,?)*$`,
		example: "requests or requests[socks]>=2.31",
	},
	"npm": {
		pattern: `^(@\w[\w.-]*/)?\w[\w.-]*(@[\w^~<>=*][\w.^~<>=*|+ -]*)?$`,
		example: "lodash or @types/node@^22",
	},
}

// Installer returns "pip" or "npm" for a canonical language, or "" if it has neither.
func Installer(language string) string {
	switch language {
	case "python":
		return "pip"
	case "javascript", "typescript":
		return "npm"
	}
	return ""
}

// ValidatePackages reports the first fault, by the request's name for the field.
func ValidatePackages(language string, packages []string) error {
	tool, ok := installers[Installer(language)]
	switch {
	case len(packages) == 0:
		return nil
	case !ok:
		return fmt.Errorf("packages: only python, javascript and typescript have an installer; run pip or npm from the program instead")
	case len(packages) > maxPackages:
		return fmt.Errorf("packages: at most %d can be installed", maxPackages)
	}
	valid := regexp.MustCompile(tool.pattern)
	for i, name := range packages {
		if len(name) > maxPackageBytes || !valid.MatchString(name) || isArchive(name) {
			return fmt.Errorf("packages[%d]: write a name and, if you like, a version, such as %s, in at most %d bytes", i, tool.example, maxPackageBytes)
		}
	}
	return nil
}

func isArchive(name string) bool {
	name, _, _ = strings.Cut(strings.ToLower(name), "[")
	for _, suffix := range []string{".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tlz", ".gz", ".bz2", ".xz", ".lz", ".lzma"} {
		if strings.HasSuffix(strings.TrimSpace(name), suffix) {
			return true
		}
	}
	return false
}
