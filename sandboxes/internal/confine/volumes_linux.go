package confine

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// openSources has the mounts name their sources by descriptor, since the agent may be about to lose the right to the
// folders above them. Close the result.
func openSources(mounts []wire.Mount) (sources []*os.File, err error) {
	for i, m := range mounts {
		if m.Source == "" {
			continue
		}
		source, err := os.OpenFile(m.Source, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return sources, err
		}
		sources = append(sources, source)
		mounts[i].Source = "/proc/self/fd/" + strconv.Itoa(int(source.Fd()))
	}
	return sources, nil
}

// isVolume reports whether a volume takes the place of what the template has at a path.
func (l *layout) isVolume(name string) bool {
	return slices.ContainsFunc(l.Mounts, func(m wire.Mount) bool { return m.Path == name })
}

// holdsVolume reports whether a folder of the template has to be made anew, to have a volume's added to it.
func (l *layout) holdsVolume(name string) bool {
	return slices.ContainsFunc(l.Mounts, func(m wire.Mount) bool { return strings.HasPrefix(m.Path, name+"/") })
}

// placeVolumes makes the folder of each mount. One whose path cannot be a folder is left out, and attaching it then fails:
// that is the fault of one request, and not of the back end.
func (l *layout) placeVolumes() error {
	for _, m := range l.Mounts {
		if l.makePath(m.Path, true) != nil || m.Source == "" {
			continue
		}
		if err := errors.Join(bind(m.Source, viewDir+m.Path), readOnly(viewDir+m.Path)); err != nil {
			return err
		}
	}
	return nil
}

// makePath makes a folder in the new root, and those above it. It follows no link, which could lead out of that root.
func (l *layout) makePath(name string, forPrograms bool) error {
	if name == "/" {
		return nil
	}
	if err := l.makePath(path.Dir(name), false); err != nil {
		return err
	}
	if info, err := os.Lstat(viewDir + name); err == nil && info.IsDir() {
		return nil
	}
	isOwn := slices.ContainsFunc(ownFolders(l.Login), func(own string) bool { return strings.HasPrefix(name, own+"/") })
	if err := os.Mkdir(viewDir+name, 0o755); err != nil || !forPrograms && !isOwn {
		return err
	}
	return os.Lchown(viewDir+name, wire.UserID, wire.GroupID)
}

// writableVolumes returns the folders that were made for copies of volumes.
func writableVolumes(mounts []wire.Mount) (folders []string) {
	for _, m := range mounts {
		if found, err := filepath.EvalSymlinks(m.Path); err == nil && found == m.Path && m.Source == "" {
			folders = append(folders, m.Path)
		}
	}
	return folders
}
