package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// The disk becomes the root file system, and the template's folders are mounted on it. The working folder, the home
// folder and /tmp are then plain folders of one mount, which is what lets a file be renamed from one to another.
//
// These paths start at the template, in whose /tmp the disk is mounted meanwhile.
const (
	diskDir = "tmp"
	// filesDir holds the files of the new root, and viewDir is where it is put together with its mounts.
	filesDir = diskDir + "/files"
	viewDir  = diskDir + "/view"
	shmDir   = diskDir + "/shm"
)

// kernelDirs are carried over as they are, even to a root that is writable.
var kernelDirs = []string{"/dev", "/proc", "/sys"}

// A layout is a root file system that is being put together.
type layout struct {
	wire.Setup
	// made lists what has been put on the disk outside the programs' own folders.
	made []string
}

// enterDisk makes the disk the root. The current folder is the template.
func enterDisk(setup wire.Setup) (*Changes, error) {
	l := &layout{Setup: setup}
	if err := mountDisk(setup); err != nil {
		return nil, err
	}
	err := errors.Join(os.Mkdir(filesDir, 0o755), os.Mkdir(viewDir, 0o755), mount(filesDir, viewDir, "", unix.MS_BIND, ""))
	if err == nil {
		err = l.placeAll("/")
	}
	if err == nil {
		err = l.makeOwnFolders()
	}
	if err == nil {
		err = l.placeVolumes()
	}
	if err == nil && setup.Login != "" {
		err = l.nameUser()
	}
	var changes *Changes
	if err == nil && setup.Sudo {
		changes, err = l.prepareRoot()
	}
	if err == nil && os.Getuid() != 0 { // They belong to the programs' user then.
		err = errors.Join(os.Chmod(viewDir+"/home", 0o555), os.Chmod(viewDir, 0o555))
	}
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chdir(viewDir), unix.PivotRoot(".", ".")); err != nil {
		return nil, fmt.Errorf("pivot_root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil || !setup.Sudo {
		return nil, err
	}
	return changes, l.finishRoot(changes)
}

func mountDisk(setup wire.Setup) error {
	if setup.DiskMounted {
		return nil
	}
	// Empty files take no blocks, so they are limited as well. gVisor has no such option.
	options := fmt.Sprintf("mode=755,size=%d", int64(setup.DiskMB)<<20)
	if mount("tmpfs", diskDir, "tmpfs", inert, fmt.Sprintf("%s,nr_inodes=%d", options, 1024+setup.DiskMB*512)) == nil {
		return nil
	}
	return mount("tmpfs", diskDir, "tmpfs", inert, options)
}

// ownFolders lists the places that come from no template, and that are no part of a changed root.
func ownFolders(login string) []string {
	return []string{"/tmp", wire.WorkDir, wire.HomeDir, wire.Home(login), wire.AgentDir}
}

// placeAll gives the new root all that a folder of the template holds.
func (l *layout) placeAll(dir string) error {
	entries, err := os.ReadDir("." + dir)
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name()); err == nil && !slices.Contains(ownFolders(l.Login), name) && !l.isVolume(name) {
			l.made = append(l.made, name)
			err = l.place(name)
		}
	}
	return err
}

func (l *layout) place(name string) error {
	source, target := "."+name, viewDir+name
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	writable := l.Sudo && !slices.Contains(kernelDirs, name)
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		link, err := os.Readlink(source)
		return errors.Join(err, os.Symlink(link, target))
	case !info.IsDir() && writable:
		return copyFile(source, target, info)
	case !info.IsDir():
		return errors.Join(os.WriteFile(target, nil, 0o444), bind(source, target))
	}
	if err := errors.Join(os.Mkdir(target, 0o755), os.Chmod(target, info.Mode()|0o700)); err != nil {
		return err
	}
	// An overlay does not show what is mounted below its lower folder.
	holdsMount := slices.ContainsFunc(l.Binds, func(bind string) bool { return strings.HasPrefix(bind, name+"/") })
	switch {
	case name == "/home", writable && holdsMount, l.holdsVolume(name):
		return l.placeAll(name)
	case writable:
		return l.overlay(name)
	}
	return bind(source, target)
}

func (l *layout) makeOwnFolders() error {
	return errors.Join(
		makeFolder(viewDir+wire.WorkDir, 0o755, true),
		makeFolder(viewDir+"/tmp", 0o777|fs.ModeSticky, false),
		makeFolder(shmDir, 0o777|fs.ModeSticky, false),
		mount(shmDir, viewDir+"/dev/shm", "", unix.MS_BIND, ""),
		makeHome(viewDir, l.Login),
	)
}

func makeFolder(dir string, mode fs.FileMode, forPrograms bool) error {
	err := errors.Join(os.Mkdir(dir, mode), os.Chmod(dir, mode))
	if err == nil && forPrograms {
		return os.Chown(dir, wire.UserID, wire.GroupID)
	}
	return err
}

// makeHome makes the home folder in a root. If it has another name, the usual one leads to it.
func makeHome(root, login string) error {
	home := wire.Home(login)
	if err := makeFolder(root+home, 0o755, true); err != nil || home == wire.HomeDir {
		return err
	}
	return os.Symlink(path.Base(home), root+wire.HomeDir)
}
