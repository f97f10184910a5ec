package templates

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes"
)

// maxDatabase bounds how much is read of a list of users or packages.
const maxDatabase = 64 << 20

func mountPoints() []string {
	return []string{"/dev", "/proc", "/sys", "/tmp", sandboxes.WorkDir, sandboxes.HomeDir}
}

// furnish adds to a root file system what every back end expects of it, and takes out what belongs to the machine
// that built it.
func furnish(tree *rootfs.Tree) error {
	// Every file of a template is readable, so password hashes must go.
	for _, name := range []string{"shadow", "shadow-", "gshadow", "gshadow-"} {
		tree.Remove("/etc/" + name)
	}
	errs := []error{
		furnishHost(tree),
		addAccount(tree, "/etc/passwd", sandboxes.UserID, fmt.Sprintf("%d::%s:/bin/sh", sandboxes.GroupID, sandboxes.HomeDir)),
		addAccount(tree, "/etc/group", sandboxes.GroupID, ""),
	}
	// Node looks for ES modules only in the folders above the importing file.
	if !tree.Exists("/node_modules") {
		errs = append(errs, tree.Symlink(path.Join(sandboxes.HomeDir, "node_modules"), "/node_modules"))
	}
	for _, dir := range []string{"/usr/bin", "/usr/local/bin"} {
		if tree.Executable(dir+"/python3") && !tree.Exists(dir+"/python") {
			errs = append(errs, tree.Symlink("python3", dir+"/python"))
		}
	}
	return errors.Join(errs...)
}

// furnishHost makes the folders that a back end mounts, and the files that name the machine.
func furnishHost(tree *rootfs.Tree) error {
	for _, dir := range mountPoints() {
		tree.MountPoint(dir)
	}
	return errors.Join(
		tree.WriteFile("/etc/hostname", []byte("sandbox\n")),
		tree.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost sandbox\n::1 localhost\n")),
		tree.WriteFile("/etc/resolv.conf", nil),
	)
}

// addAccount gives an id the name "sandbox" in a list of users or groups.
func addAccount(tree *rootfs.Tree, file string, id int, rest string) error {
	old, err := tree.Head(file, maxDatabase)
	if err != nil {
		return err
	}
	var list strings.Builder
	for line := range strings.Lines(string(old)) {
		line = strings.TrimRight(line, "\r\n")
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] != "sandbox" && fields[2] != strconv.Itoa(id) {
			list.WriteString(line + "\n")
		}
	}
	fmt.Fprintf(&list, "sandbox:x:%d:%s\n", id, rest)
	return tree.WriteFile(file, []byte(list.String()))
}

// checkMountPoints refuses a root that [furnish] did not make, in which a link
// could lead a back end's mount onto a folder of the host.
func checkMountPoints(root string) error {
	for _, point := range mountPoints() {
		for dir := point; dir != "/"; dir = path.Dir(dir) {
			if info, err := os.Lstat(filepath.Join(root, dir)); err != nil || !info.IsDir() {
				return fmt.Errorf("its %s is not a folder", dir)
			}
		}
	}
	return nil
}
