package sandboxes

import (
	"context"
	"slices"
	"strings"
)

// HostTemplate names the template that is the host's own /usr, read-only.
const HostTemplate = "host"

// The user and group that programs run as in every self-hosted sandbox.
const (
	UserID  = 1000
	GroupID = 1000
)

// Templates finds templates by name.
type Templates interface {
	// Resolve returns a template whose files are on the local disk. The error
	// for an unknown name wraps [ErrUnsupported].
	Resolve(ctx context.Context, name string) (Template, error)
}

// A Template is a read-only root file system and the languages that it runs.
type Template struct {
	Name string
	// Digest identifies the content, as "sha256:" and hex digits.
	Digest string
	// Root is the folder that becomes "/". It holds the empty folders /dev,
	// /proc, /tmp, [WorkDir] and [HomeDir], and never changes.
	Root string
	// Env holds NAME=value pairs, which override the sandbox's defaults.
	Env []string
	// Languages adds to [BuiltinLanguages], or replaces those of the same name.
	Languages []Language
}

// A Language says how source code is run.
type Language struct {
	Name    string   `json:"name"`
	Aliases []string `json:"aliases,omitempty"`
	// File is the entry file in [WorkDir] that the code is saved as. In a session or
	// a git checkout it is saved elsewhere, and its name in Run is replaced.
	File string `json:"file"`
	// Run is the argument list, to which the program's own arguments are added.
	// A compiled language uses a shell:
	//
	//	sh -c 'cc -o /tmp/main main.c && exec /tmp/main "$@"' main
	Run []string `json:"run"`
}

// BuiltinLanguages returns the languages that a template has without naming
// them, provided that it holds their interpreters.
func BuiltinLanguages() []Language {
	return []Language{
		{Name: "python", Aliases: []string{"py", "python3"}, File: "main.py", Run: []string{"python3", "main.py"}},
		{Name: "javascript", Aliases: []string{"js", "node", "nodejs"}, File: "main.js", Run: []string{"node", "main.js"}},
		{Name: "typescript", Aliases: []string{"ts"}, File: "main.js", Run: []string{"node", "--enable-source-maps", "main.js"}},
		{Name: "bash", Aliases: []string{"sh", "shell"}, File: "main.sh", Run: []string{"bash", "main.sh"}},
	}
}

// Language finds a language by its name or an alias, in any letter case.
func (t Template) Language(name string) (Language, bool) {
	is := func(s string) bool { return strings.EqualFold(s, name) }
	for _, l := range slices.Concat(t.Languages, BuiltinLanguages()) {
		if !is(l.Name) && !slices.ContainsFunc(l.Aliases, is) {
			continue
		}
		// A built-in alias leads to the template's own version of the language.
		if i := slices.IndexFunc(t.Languages, func(own Language) bool { return own.Name == l.Name }); i >= 0 {
			return t.Languages[i], true
		}
		return l, true
	}
	return Language{}, false
}
