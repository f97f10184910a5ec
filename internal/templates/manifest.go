// Package templates makes, keeps and shares the environments that sandboxes start from. A template is a manifest
// and one compressed root file system.
package templates

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A Manifest describes a template.
type Manifest struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Digest covers all that a program can tell: the blob, Env and Languages.
	Digest string `json:"digest"`
	// Blob is the digest of the root file system, a zstd-compressed tar stream
	// of BlobSize bytes.
	Blob     string `json:"blob"`
	BlobSize int64  `json:"blob_size"`
	// Arch is the processor that the programs are for, as Go names it, if known.
	Arch      string               `json:"arch,omitempty"`
	Env       []string             `json:"env,omitempty"`
	Languages []sandboxes.Language `json:"languages,omitempty"`
	// Runs names every language that works: Languages, and the built-in ones
	// whose interpreter is there.
	Runs []string `json:"runs"`
	// Packages lists what is installed, such as "deb:git@1:2.47.3".
	Packages []string  `json:"packages,omitempty"`
	Source   string    `json:"source"`
	Created  time.Time `json:"created"`
}

// Template returns what a back end needs of the manifest, without a Root.
func (m Manifest) Template() sandboxes.Template {
	return sandboxes.Template{Name: m.Name, Digest: m.Digest, Env: m.Env, Languages: m.Languages}
}

func (m Manifest) contentDigest() string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(Manifest{Blob: m.Blob, Env: m.Env, Languages: m.Languages}) // Cannot fail.
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// parseManifest checks all that later becomes a path or an argument.
func parseManifest(name string, data []byte) (Manifest, error) {
	var m Manifest
	err := json.Unmarshal(data, &m)
	if err == nil && (m.Name != name || !digestPattern().MatchString(m.Blob) || m.Digest != m.contentDigest()) {
		err = fmt.Errorf("it does not match its name or digest")
	}
	if err == nil {
		err = checkLanguages(m.Languages)
	}
	if err != nil {
		return Manifest{}, fmt.Errorf("the manifest of template %q is damaged: %w", name, err)
	}
	return m, nil
}

func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	namePattern     = pattern(`^[a-z0-9]+([._-][a-z0-9]+)*$`)
	digestPattern   = pattern(`^sha256:[0-9a-f]{64}$`)
	languagePattern = pattern(`^[a-z][a-z0-9+#._-]{0,31}$`)
)

// CheckName reports why a template cannot have a name.
func CheckName(name string) error {
	switch {
	case name == sandboxes.HostTemplate:
		return fmt.Errorf("the name %q is taken by the host's own /usr", name)
	case len(name) > 64 || !namePattern().MatchString(name):
		return fmt.Errorf(
			"%.80q is no template name: use up to 64 lower-case letters and digits, joined by single dots, dashes or underscores", name)
	}
	return nil
}

func checkLanguages(languages []sandboxes.Language) error {
	seen := map[string]bool{}
	for _, l := range languages {
		for _, name := range append([]string{l.Name}, l.Aliases...) {
			if !languagePattern().MatchString(name) {
				return fmt.Errorf("%q is no language name: use a short lower-case word", name)
			}
			if seen[name] {
				return fmt.Errorf("the language name %q is used twice", name)
			}
			seen[name] = true
		}
		if !fs.ValidPath(l.File) || l.File == "." || strings.Contains(l.File, "/") {
			return fmt.Errorf("language %s: file must be a plain file name, such as main.%s", l.Name, l.Name)
		}
		if len(l.Run) == 0 || l.Run[0] == "" {
			return fmt.Errorf("language %s: run must list the command that runs %s", l.Name, l.File)
		}
	}
	return nil
}

func hexOf(digest string) string { return strings.TrimPrefix(digest, "sha256:") }
