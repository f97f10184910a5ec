package sudo

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// aptSourcesVariable holds the lines of the operator's Debian index, with ";" between them. The gateway cannot finish
// them, since only the sandbox knows the release that its template is of.
const aptSourcesVariable = "SLUICE_APT_SOURCES"

// aptSourcesFile is where the gateway's APT_CONFIG has apt look for them.
const aptSourcesFile = wire.AgentDir + "/sources.list"

// pointAptAtIndex has apt use the operator's index, if there is one, in place of the distribution's own.
func pointAptAtIndex(env []string) error {
	sources := wire.Getenv(env, aptSourcesVariable)
	if sources == "" {
		return nil
	}
	sources = strings.NewReplacer("{release}", release(), ";", "\n").Replace(sources) + "\n"
	if old, _ := os.ReadFile(aptSourcesFile); string(old) == sources {
		return nil
	}
	for _, name := range []string{"debian.sources", "ubuntu.sources"} {
		file := "/etc/apt/sources.list.d/" + name
		if err := os.Rename(file, file+".disabled"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Another sudo may be starting apt.
	partial, err := os.CreateTemp(wire.AgentDir, "sources")
	if err != nil {
		return err
	}
	_, err = partial.WriteString(sources)
	if err = errors.Join(err, partial.Chmod(0o644), partial.Close()); err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return os.Rename(partial.Name(), aptSourcesFile)
}

func release() string {
	text, _ := os.ReadFile("/etc/os-release") // Without it, the default is as good as any.
	for line := range strings.Lines(string(text)) {
		if name, ok := strings.CutPrefix(line, "VERSION_CODENAME="); ok {
			return strings.Trim(name, "\"'\n")
		}
	}
	return "stable"
}
