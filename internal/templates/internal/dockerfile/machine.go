package dockerfile

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes"
)

// buildDir holds the gateway's files and the build's own. It is no part of the result.
const buildDir = sandboxes.HomeDir + "/.sluice"

// A Sandbox is one with root, as in package sandboxes.
type Sandbox interface {
	Run(ctx context.Context, cmd sandboxes.Command) (sandboxes.Exit, error)
	ExportRoot(ctx context.Context, to io.Writer) error
	Close() error
}

// A machine is the sandbox of a stage. It uses the image's own sh, env, tar and the like.
type machine struct {
	box Sandbox
	// base is the tree that it started on, and env leads programs to the gateway.
	base *rootfs.Tree
	env  []string
	log  io.Writer
	// homes holds the home folders that have been given back to their users.
	homes map[string]bool
}

func startMachine(ctx context.Context, options Options, tree *rootfs.Tree) (*machine, error) {
	for _, program := range []string{"sh", "env", "tar"} {
		if !tree.Executable("/bin/"+program) && !tree.Executable("/usr/bin/"+program) {
			return nil, fmt.Errorf("a stage with a RUN line needs sh, env and tar in its base, which has no %s", program)
		}
	}
	box, env, err := options.Start(ctx, tree)
	if err != nil {
		return nil, fmt.Errorf("starting a sandbox: %w", err)
	}
	m := &machine{box: box, base: tree, env: env, log: options.Log, homes: map[string]bool{}}
	for _, dir := range ownFolders {
		if len(tree.List(dir)) == 0 {
			continue
		}
		pack := func(w *tar.Writer) error { return treeFiles{tree}.walk(dir, packInto(w)) }
		if err := m.unpack(ctx, dir, pack); err != nil {
			return nil, errors.Join(err, box.Close())
		}
	}
	return m, nil
}

// A statusError says that a command ran and failed.
type statusError struct{ status int }

func (e statusError) Error() string {
	return fmt.Sprintf("the command failed with exit status %d", e.status)
}

func (m *machine) sudo(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	exit, err := m.box.Run(ctx, sandboxes.Command{
		Args: append([]string{"sudo"}, args...), Env: m.env, Stdin: stdin, Stdout: stdout, Stderr: m.log,
	})
	switch {
	case err != nil:
		return err
	case exit.OutOfMemory:
		return errors.New("the command ran out of memory: give the build more with --memory")
	case exit.Code != 0:
		return statusError{exit.Code}
	}
	return nil
}

// script runs one of the build's own scripts as root.
func (m *machine) script(ctx context.Context, stdin io.Reader, stdout io.Writer, script string, args ...string) error {
	return m.sudo(ctx, stdin, stdout, slices.Concat([]string{"--", "sh", "-ec", script, "sh"}, args)...)
}

// runAs runs a RUN line.
func (m *machine) runAs(ctx context.Context, user, dir string, env, args []string) error {
	as, err := m.account(ctx, user)
	if err != nil {
		return err
	}
	if err := m.makeFolder(ctx, dir, ""); err != nil {
		return err
	}
	// A base's files have lost their owners, and a user cannot do much without a home.
	if as.user != 0 && path.Dir(as.home) == "/home" && !m.homes[as.home] {
		m.homes[as.home] = true
		if err := m.script(ctx, nil, nil, `[ ! -d "$2" ] || chown -hR "$1" "$2"`, as.owner(), as.home); err != nil {
			return err
		}
	}
	options := []string{"-D", dir, "-u", "#" + strconv.Itoa(as.user), "-g", "#" + strconv.Itoa(as.group), "--"}
	return m.sudo(ctx, nil, m.log, slices.Concat(options, []string{"env", "-i", "HOME=" + as.home}, m.env, env, args)...)
}

// saveProgram returns the command that runs a script.
func (m *machine) saveProgram(ctx context.Context, script string) ([]string, error) {
	const name = buildDir + "/script"
	save := `mkdir -p "${1%/*}"; cat >"$1"; chmod 755 "$1"`
	return []string{name}, m.script(ctx, strings.NewReader(script), nil, save, name)
}

type account struct {
	user, group int
	home        string
}

func (a account) owner() string { return fmt.Sprintf("%d:%d", a.user, a.group) }

// account looks up USER or USER:GROUP, each a name or a number. Empty means root.
func (m *machine) account(ctx context.Context, owner string) (account, error) {
	if owner == "" {
		return account{home: "/root"}, nil
	}
	user, group, _ := strings.Cut(owner, ":")
	id, row, err := m.lookUp(ctx, "/etc/passwd", user)
	found := account{user: id, home: "/"}
	if len(row) > 5 {
		found.home = cmp.Or(row[5], found.home)
		group = cmp.Or(group, row[3])
	}
	if err == nil && group != "" {
		found.group, _, err = m.lookUp(ctx, "/etc/group", group)
	}
	return found, err
}

// lookUp finds a name or a number in a list of users or groups. A number needs no row.
func (m *machine) lookUp(ctx context.Context, file, name string) (id int, row []string, _ error) {
	list := &boundedBuffer{room: 16 << 20}
	if err := m.script(ctx, nil, list, `[ ! -e "$1" ] || cat "$1"`, file); err != nil {
		return 0, nil, err
	}
	number := name
	for line := range strings.Lines(list.String()) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 2 && (fields[0] == name || fields[2] == name) {
			number, row = fields[2], fields
			break
		}
	}
	parsed, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return 0, nil, fmt.Errorf("%s has no entry for %q", file, name)
	}
	return int(parsed), row, nil
}

type boundedBuffer struct {
	text bytes.Buffer
	room int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(p) > b.room-b.text.Len() {
		return 0, errors.New("the list of users or groups is too long")
	}
	return b.text.Write(p)
}

func (b *boundedBuffer) String() string { return b.text.String() }

func (m *machine) owner(ctx context.Context, name string) (user, group int, err error) {
	found, err := m.account(ctx, name)
	if !strings.Contains(name, ":") && found.home == "/" {
		found.group = found.user // As in Docker, a lone number is the group's too.
	}
	return found.user, found.group, err
}

func (m *machine) isFolder(ctx context.Context, name string) (bool, error) {
	err := m.script(ctx, nil, nil, `[ -d "$1" ]`, name)
	if errors.Is(err, statusError{1}) {
		return false, nil
	}
	return err == nil, err
}

func (m *machine) makeFolder(ctx context.Context, name, owner string) error {
	as, err := m.account(ctx, owner)
	if err != nil {
		return err
	}
	return m.script(ctx, nil, nil, `[ -d "$1" ] || { mkdir -p "$1"; chown "$2" "$1"; }`, name, as.owner())
}

// unpackScript keeps GNU tar from replacing a link to a folder, such as /bin, with a folder.
const unpackScript = `keep=--keep-directory-symlink
tar $keep --version >/dev/null 2>&1 || keep=
exec tar -xpf - $keep -C "$1"`

func (m *machine) unpack(ctx context.Context, dir string, pack func(*tar.Writer) error) error {
	return piped(archived(pack), func(r io.Reader) error { return m.script(ctx, r, nil, unpackScript, dir) })
}

// export returns the sandbox's files as a tree.
func (m *machine) export(ctx context.Context) (*rootfs.Tree, error) {
	tree := m.base.Fork()
	addLayer := func(r io.Reader) error { return tree.AddLayer(ctx, r) }
	if err := piped(func(w io.Writer) error { return m.box.ExportRoot(ctx, w) }, addLayer); err != nil {
		return nil, err
	}
	// A later stage may copy from these.
	for _, dir := range ownFolders {
		tree.MountPoint(dir)
		pack := func(w io.Writer) error { return m.script(ctx, nil, w, `exec tar -cf - -C / "${1#/}"`, dir) }
		if err := piped(pack, addLayer); err != nil {
			return nil, err
		}
	}
	tree.Remove(buildDir)
	return tree, nil
}

// piped connects a writer to a reader, and returns the error that came first.
func piped(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		w.CloseWithError(err)
		written <- err
	}()
	readErr := read(r)
	r.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}

func archived(pack func(*tar.Writer) error) func(io.Writer) error {
	return func(w io.Writer) error {
		archive := tar.NewWriter(w)
		if err := pack(archive); err != nil {
			return err
		}
		return archive.Close()
	}
}

func packInto(w *tar.Writer) visitor {
	return func(header *tar.Header, body io.Reader) error {
		err := w.WriteHeader(header)
		if err == nil && header.Typeflag == tar.TypeReg {
			_, err = io.CopyN(w, body, header.Size)
		}
		return err
	}
}
