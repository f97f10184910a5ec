// Package filecopy moves files between this machine and a sandbox, with one
// chunk in memory at a time. Of Sluice it imports only the client's side.
package filecopy

import (
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/foreground"
)

// A Copy moves files in and out of the session that its caller names, and keeps an account of that.
type Copy struct {
	foreground.Caller
	// Meter is told how far the copy has come.
	Meter Meter
	Report
}

// A Meter is written each byte that crosses the network.
type Meter interface {
	io.Writer
	// Begin starts a step of so many bytes. With none, the step is Sluice's, and its length is unknown.
	Begin(step string, bytes int64)
}

// A Report says what was copied, and what was not.
type Report struct {
	// Files are named as they are at the destination.
	Files []string `json:"files"`
	Bytes int64    `json:"bytes"`
	// Skipped is what is never copied: links, devices and .git folders.
	Skipped []string `json:"skipped"`
	// Withheld says, by path, why Sluice did not release a file.
	Withheld map[string]string `json:"withheld"`
	// Masked lists the classes of data that DLP found, and did not let out.
	Masked []string `json:"masked"`
	// Warnings are Sluice's own, such as of files that DLP could not inspect.
	Warnings []string `json:"warnings"`
	// Opened is set if the copy was the session's first turn.
	Opened bool `json:"opened"`
}

// New returns a copy that has moved nothing yet.
func New(caller foreground.Caller) *Copy {
	empty := Report{Files: []string{}, Skipped: []string{}, Withheld: map[string]string{}, Masked: []string{}, Warnings: []string{}}
	return &Copy{Caller: caller, Meter: noMeter{io.Discard}, Report: empty}
}

// noteWarnings keeps a turn's warnings, but for that of too many files, which a copy mends by itself.
func (c *Copy) noteWarnings(result *sluice.Result) {
	for _, warning := range result.GetWarnings() {
		if warning.Rule != "artifacts" && !slices.Contains(c.Warnings, warning.Message) {
			c.Warnings = append(c.Warnings, warning.Message)
		}
	}
}

type noMeter struct{ io.Writer }

func (noMeter) Begin(string, int64) {}

// InGitFolder reports whether a path is, or is inside, a .git folder. Those hold
// credentials, and hooks and settings that git would run.
func InGitFolder(name string) bool {
	return slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
}

// workDir is the working directory as programs in a sandbox see it.
const workDir = "/workspace"

// Relative returns a path in a sandbox as a request names it, which is from the working directory.
func Relative(name string) string {
	if rest, ok := strings.CutPrefix(name+"/", workDir+"/"); ok {
		return "./" + strings.TrimSuffix(rest, "/")
	}
	return name
}

// inSession returns the clean form of a path, which must be within the working directory.
func inSession(name string) (string, error) {
	clean := path.Clean(Relative(name))
	if !fs.ValidPath(clean) || strings.HasPrefix(name+"/", "~/") {
		return "", fmt.Errorf("%s is outside the session's working directory, %s: give a path within it", name, workDir)
	}
	return clean, nil
}
