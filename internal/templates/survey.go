package templates

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes"
)

// survey records what a root file system holds, without running any of it.
func survey(tree *rootfs.Tree, m *Manifest) error {
	dirs := "/usr/local/bin:/usr/bin:/bin"
	for _, pair := range m.Env {
		if value, ok := strings.CutPrefix(pair, "PATH="); ok {
			dirs = value
		}
	}
	found := false
	has := func(program string) bool {
		for dir := range strings.SplitSeq(dirs, ":") {
			if path.IsAbs(program) {
				dir = "/"
			}
			if file := path.Join(dir, program); tree.Executable(file) {
				found = true
				if m.Arch == "" {
					m.Arch = architecture(tree, file)
				}
				return true
			}
		}
		return false
	}
	m.Runs = []string{}
	for _, l := range m.Languages {
		if !has(l.Run[0]) {
			return fmt.Errorf("language %s runs %q, which is not in the template's PATH (%s)", l.Name, l.Run[0], dirs)
		}
		m.Runs = append(m.Runs, l.Name)
	}
	for _, l := range sandboxes.BuiltinLanguages() {
		if has(l.Run[0]) && !slices.Contains(m.Runs, l.Name) {
			m.Runs = append(m.Runs, l.Name)
		}
	}
	slices.Sort(m.Runs)
	has("sh")
	if !found {
		return errors.New("this is no root file system: it has neither /bin/sh nor the interpreter of any language")
	}
	var err error
	m.Packages, err = packages(tree)
	return err
}

func architecture(tree *rootfs.Tree, program string) string {
	const machineAt = 18
	head, _ := tree.Head(program, machineAt+2)
	if len(head) < machineAt+2 || string(head[:4]) != elf.ELFMAG {
		return ""
	}
	switch elf.Machine(binary.LittleEndian.Uint16(head[machineAt:])) {
	case elf.EM_X86_64:
		return "amd64"
	case elf.EM_AARCH64:
		return "arm64"
	}
	return ""
}

// packages reads the lists of dpkg and apk, and the folders of pip.
func packages(tree *rootfs.Tree) ([]string, error) {
	var list []string
	for _, db := range []struct{ kind, file, name, version string }{
		{"deb", "/var/lib/dpkg/status", "Package: ", "Version: "},
		{"apk", "/lib/apk/db/installed", "P:", "V:"},
	} {
		text, err := tree.Head(db.file, maxDatabase)
		if err != nil {
			return nil, err
		}
		name := ""
		for line := range strings.SplitSeq(string(text), "\n") {
			if value, ok := strings.CutPrefix(line, db.name); ok {
				name = value
			} else if strings.HasPrefix(line, "Status: ") && !strings.HasSuffix(line, " installed") {
				name = ""
			} else if version, ok := strings.CutPrefix(line, db.version); ok && name != "" {
				list = append(list, db.kind+":"+name+"@"+version)
			}
		}
	}
	for _, lib := range []string{"/usr/lib", "/usr/local/lib"} {
		for _, python := range tree.List(lib) {
			if !strings.HasPrefix(python, "python3") {
				continue
			}
			for _, entry := range append(tree.List(path.Join(lib, python, "site-packages")),
				tree.List(path.Join(lib, python, "dist-packages"))...) {
				if release, ok := strings.CutSuffix(entry, ".dist-info"); ok {
					list = append(list, "pypi:"+strings.Replace(release, "-", "@", 1))
				}
			}
		}
	}
	slices.Sort(list)
	return slices.Compact(list), nil
}
