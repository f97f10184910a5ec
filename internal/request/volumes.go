package request

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const maxMountPath = 1024

var (
	// systemFolders cannot hold a volume.
	systemFolders = []string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/sbin", "/sys", "/usr", "/.sluice", "/opt/sluice",
		"/node_modules", "/var/tmp", "/var/run",
	}
	// neededFolders can hold a volume, but cannot be one.
	neededFolders = []string{"/", "/home", "/opt", "/root", "/run", "/tmp", "/var", sandboxes.WorkDir}
)

// volumes checks the mounts, makes their paths absolute, and puts them in order of name.
func volumes(r *sluicev1.Request) error {
	for i, mount := range r.Volumes {
		if err := CheckName(fmt.Sprintf("volumes[%d].name", i), mount.Name); err != nil {
			return err
		}
		place, err := mountPath(mount.Path)
		if err != nil {
			return fmt.Errorf("volumes[%d].path %w", i, err)
		}
		mount.Path = place
	}
	return CheckVolumes(r)
}

func mountPath(given string) (string, error) {
	place := path.Join(sandboxes.WorkDir, given)
	if rest, ok := strings.CutPrefix(given+"/", "~/"); ok {
		place = path.Join(sandboxes.HomeDir, rest)
	} else if path.IsAbs(given) {
		place = path.Clean(given)
	}
	system := slices.IndexFunc(systemFolders, func(folder string) bool { return within(place, folder) })
	switch {
	case given == "":
		return "", fmt.Errorf("is empty: say where the volume appears, such as %q or %q", "data", "/mnt/data")
	case len(place) > maxMountPath:
		return "", fmt.Errorf("is %d bytes, and the limit is %d", len(place), maxMountPath)
	case strings.ContainsFunc(given, unicode.IsControl), slices.Contains(strings.Split(given, "/"), ".."):
		return "", fmt.Errorf("is %s, and cannot have a control character or %q in it", suggest.Quote(given), "..")
	case system >= 0:
		return "", fmt.Errorf("is %s, and %s is the system's: use a folder such as /mnt/data", suggest.Quote(given), systemFolders[system])
	case slices.Contains(neededFolders, place), path.Dir(place) == "/home":
		return "", fmt.Errorf("is %s, which a volume cannot replace: use a folder in it", suggest.Quote(place))
	}
	return place, nil
}

// within reports whether a path is a folder's own, or below it.
func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

// CheckVolumes checks a normalised request's volumes against each other, and against its files and its repository. It puts
// them in order of name. A turn is checked again once it has its session's.
func CheckVolumes(r *sluicev1.Request) error {
	if err := count("volumes", len(r.Volumes), sandboxes.MaxVolumes); err != nil {
		return err
	}
	slices.SortStableFunc(r.Volumes, func(a, b *sluicev1.Mount) int { return strings.Compare(a.Name, b.Name) })
	for i, mount := range r.Volumes {
		for _, other := range r.Volumes[:i] {
			if other.Name == mount.Name {
				return fmt.Errorf("volumes: %s is attached twice, %s and %s: a sandbox has a volume in one way for as long as it lasts",
					mount.Name, describeMount(other), describeMount(mount))
			}
			if within(other.Path, mount.Path) || within(mount.Path, other.Path) {
				return fmt.Errorf("volumes: %s at %s overlaps %s at %s", mount.Name, mount.Path, other.Name, other.Path)
			}
		}
		if checkout := path.Join(sandboxes.WorkDir, r.Repo.GetPath()); r.Repo != nil && within(mount.Path, checkout) {
			return fmt.Errorf("volumes: %s at %s would be in the repository: use a path outside it, such as /mnt/%[1]s",
				mount.Name, mount.Path)
		}
		for _, file := range r.Files {
			if !mount.Write && within(path.Join(sandboxes.WorkDir, file.Path), mount.Path) {
				return fmt.Errorf("files: %s is in volume %s, which is attached without `write`", suggest.Quote(file.Path), mount.Name)
			}
		}
	}
	return nil
}

func describeMount(mount *sluicev1.Mount) string {
	if mount.Write {
		return "for writing at " + mount.Path
	}
	return "for reading at " + mount.Path
}
