package guest

import (
	_ "embed" // the launchers
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	//go:embed hooks/entry.py
	pythonLauncher []byte
	//go:embed hooks/entry.cjs
	nodeLauncher []byte
)

// writeEntry saves a job's code, and returns what removes it again.
//
// A new sandbox's working folder is the program's own, and the entry file goes there.
// That of a session or a checkout is somebody's project, so the file goes to a folder
// under /tmp. Python, Node and bash are then started so that imports and the program's
// idea of its own folder still lead to the working folder.
func (a *agent) writeEntry(j *job) (remove func(), err error) {
	if !j.Turn && j.Dir == "" && unix.Access(wire.WorkDir+"/.git", unix.F_OK) != nil {
		return func() {}, a.writeInWorkDir(j)
	}
	if !slices.ContainsFunc(j.Command, func(word string) bool { return replaceName(word, j.File, "") != word }) {
		// A command that does not name the file, such as make, has to find it in the working folder.
		name := j.dir + "/" + j.File
		if _, err := os.Lstat(name); err == nil || !strings.HasPrefix(name, wire.WorkDir+"/") {
			return nil, errBadPath
		}
		return func() { _ = os.Remove(name) }, a.writeInWorkDir(j)
	}
	folder, err := newScratchFolder()
	if err != nil {
		return nil, err
	}
	for name, content := range j.moveEntry(folder.path) {
		if err := folder.write(name, content); err != nil {
			folder.remove()
			return nil, err
		}
	}
	return folder.remove, nil
}

func (a *agent) writeInWorkDir(j *job) error {
	name := strings.TrimPrefix(j.dir+"/"+j.File, wire.WorkDir+"/")
	return a.create(wire.Write{Dir: wire.WorkDir, Path: []byte(name), Mode: 0o644}, func(w io.Writer) error {
		_, err := w.Write(j.code)
		return err
	})
}

// moveEntry makes the job's command run its code from dir, and returns the files that dir needs.
func (j *job) moveEntry(dir string) map[string][]byte {
	last := len(j.Command) - 1
	program := ""
	if j.Command[last] == j.File {
		program = path.Base(j.Command[0])
	}
	switch {
	case strings.HasPrefix(program, "python"):
		j.Command[last] = dir + "/entry.py"
		return map[string][]byte{"entry.py": pythonLauncher, "_sluice_main.py": j.code}
	case program == "node" && j.File == "main.js":
		j.Command = append(j.Command[:last], "--require", dir+"/entry.cjs", j.dir+"/_sluice_main.js")
		return map[string][]byte{"entry.cjs": nodeLauncher, "folder": []byte(j.dir), "_sluice_main.js": j.code}
	case program == "bash":
		// Bash opens "main.sh" in dir and leaves at once, so $0 and the line numbers are as usual.
		leave := "cd " + quote(j.dir) + " || exit 126; unset OLDPWD; "
		j.dir = dir
		return map[string][]byte{j.File: append([]byte(leave), j.code...)}
	}
	name := path.Base(j.File)
	for i, word := range j.Command {
		j.Command[i] = replaceName(word, j.File, dir+"/"+name)
	}
	return map[string][]byte{name: j.code}
}

// replaceName replaces a file's name, with any "./" before it, wherever it is not part of a longer one.
func replaceName(text, name, with string) string {
	inName := func(c byte) bool {
		return c == '.' || c == '-' || c == '_' || c >= '0' && c <= '9' || c|32 >= 'a' && c|32 <= 'z'
	}
	for at := len(text) - len(name); at >= 0; at-- {
		rest, found := strings.CutPrefix(text[min(at, len(text)):], name)
		if found && (at == 0 || !inName(text[at-1])) && (rest == "" || !inName(rest[0])) {
			before := strings.TrimSuffix(strings.TrimSuffix(text[:at], "./"), wire.WorkDir+"/")
			text = before + with + rest
			at = len(before)
		}
	}
	return text
}

// quote makes any text one word for bash, on one line.
func quote(text string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "\n", `'$'\n''`).Replace(text) + "'"
}
