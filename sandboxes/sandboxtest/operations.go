package sandboxtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/sluice-run/sluice/sandboxes"
)

// served returns a sandbox, and its files as the programs' user has them.
func (c check) served() (box, sandboxes.Files) {
	b := c.start("bash")
	server, ok := b.Sandbox.(sandboxes.FileServer)
	if !ok {
		c.Skipf("a %T has no file operations", b.Sandbox)
	}
	return b, server.Files(false)
}

func (c check) put(files sandboxes.Files, path, content string) sandboxes.Entry {
	c.Helper()
	entry, _, err := files.Write(c.ctx, path, sandboxes.WriteOptions{Mode: 0o644 | sandboxes.KeepMode}, strings.NewReader(content))
	c.must(err)
	return entry
}

func (c check) get(files sandboxes.Files, path string) (content []byte, err error) {
	err = files.Read(c.ctx, path, func(_ sandboxes.Entry, r io.Reader) (err error) {
		content, err = io.ReadAll(r)
		return err
	})
	return content, err
}

func (c check) holds(files sandboxes.Files, path, want string) {
	c.Helper()
	if got, err := c.get(files, path); err != nil || string(got) != want {
		c.Errorf("%s holds %.100q (%v), want %.100q", path, got, err, want)
	}
}

func (c check) lists(files sandboxes.Files, path string, page sandboxes.Page, want string) sandboxes.Listing {
	c.Helper()
	listing, err := files.List(c.ctx, path, page)
	c.must(err)
	var names []string
	for _, entry := range listing.Entries {
		names = append(names, strings.TrimPrefix(entry.Path, listing.Folder.Path+"/"))
	}
	if got := strings.Join(names, " "); got != want {
		c.Errorf("%s with %+v lists %q, want %q", path, page, got, want)
	}
	return listing
}

var operationCases = cases{
	"files are written, read, listed, moved and removed": func(c check) {
		b, files := c.served()
		checkWriting(b, files)
		checkListing(c, files)
		checkMoving(b, files)
	},
	"they have the user's rights and no more": func(c check) {
		b, files := c.served()
		b.prints(bash(`mkfifo pipe; ln -s /proc/1/mem mem; ln -s /proc/self/fd fds; ln -s loop loop; echo x >shut; chmod 0 shut`), "")
		for path, want := range map[string]error{
			"/workspace/pipe": sandboxes.ErrNotRegular, "/dev/zero": sandboxes.ErrNotRegular, "/workspace": sandboxes.ErrIsDirectory,
			"/workspace/mem": sandboxes.ErrPermission, "/workspace/fds/0": sandboxes.ErrPermission, "/dev/stdin": sandboxes.ErrPermission,
			"/proc/thread-self/environ": sandboxes.ErrPermission, "/proc/1/root/etc/passwd": sandboxes.ErrPermission,
			"/workspace/shut": sandboxes.ErrPermission, "/workspace/loop": sandboxes.ErrBadPath,
			"/workspace/none/x": sandboxes.ErrNoFile, "/workspace/shut/x": sandboxes.ErrNotDirectory,
		} {
			_, err := c.get(files, path)
			c.wantError("reading "+path, err, want)
		}
		for _, path := range []string{"/workspace/pipe", "/workspace/mem", "/workspace/fds/1", "/etc/passwd", "/usr/new", "/dev/null"} {
			_, _, err := files.Write(c.ctx, path, sandboxes.WriteOptions{Mode: 0o644}, strings.NewReader("x"))
			if !errors.As(err, new(sandboxes.FileError)) {
				c.Errorf("writing %s: got %v, want a refusal", path, err)
			}
		}
		_, err := files.List(c.ctx, "/workspace/fds", sandboxes.Page{Depth: 1, Limit: 10})
		c.wantError("listing the agent's descriptors", err, sandboxes.ErrPermission)
		_, err = b.Sandbox.(sandboxes.FileServer).Files(true).Stat(c.ctx, "/")
		c.wantError("acting as root without it", err, sandboxes.ErrPermission)
		c.wantError("removing the workspace", files.Remove(c.ctx, "/workspace", true), sandboxes.ErrInUse)
		if text, err := c.get(files, "/proc/meminfo"); !bytes.Contains(text, []byte("MemTotal")) {
			c.Errorf("/proc/meminfo holds %q (%v)", text, err)
		}
	},
	"a watch sees what a running command and an operation do": func(c check) {
		b, files := c.served()
		watcher, err := files.Watch(c.ctx, "/workspace", true)
		c.must(err)
		defer watcher.Close()
		defer context.AfterFunc(c.ctx, func() { watcher.Close() })()
		await := func(want ...string) {
			c.Helper()
			for len(want) > 0 {
				change, err := watcher.Next()
				if err != nil || strings.Contains(change.Path, "~") {
					c.Fatalf("got %+v (%v) while waiting for %q", change, err, want)
				}
				want = slices.DeleteFunc(want, func(next string) bool { return next == change.Type+" "+change.Path })
			}
		}
		ended := make(chan error, 1)
		go func() {
			_, err := b.Run(c.ctx, bash(`mkdir -p a/b; echo >a/b/c; until [ -e go ]; do sleep 0.01; done
				echo >>a/b/c; chmod 600 a/b/c; mv a/b/c a/d; rm a/d`))
			ended <- err
		}()
		await("create a", "create a/b", "create a/b/c")
		c.put(files, "/workspace/go", "now")
		await("create go", "write go", "write a/b/c", "chmod a/b/c", "rename a/b/c", "create a/d", "remove a/d")
		c.must(<-ended)
	},
}

func checkWriting(b box, files sandboxes.Files) {
	c := b.c
	content := strings.Repeat("\xef\xbb\xbfa\r\n\x00\xff", 40_000)
	entry, created, err := files.Write(c.ctx, "/workspace/a/b/data", sandboxes.WriteOptions{Mode: 0o750}, strings.NewReader(content))
	if err != nil || !created || entry.Type != "file" || entry.Mode != 0o750 || entry.Size != int64(len(content)) {
		c.Fatalf("got %+v, %v, %v", entry, created, err)
	}
	c.holds(files, "/workspace/a/b/data", content)
	b.prints(bash(`ln -s a/b/data link; [ -O a -a -O a/b/data ] && id -un`), entry.Owner+"\n")

	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	_, _, err = files.Write(c.ctx, "/workspace/link", sandboxes.WriteOptions{Mode: 0o644}, broken)
	c.wantError("a write that is cut off", err, io.ErrUnexpectedEOF)
	c.holds(files, "/workspace/link", content)

	if through := c.put(files, "/workspace/link", "new"); through.Path != entry.Path || through.Mode != 0o750 {
		c.Errorf("a write through a link gave %+v", through)
	}
	_, _, err = files.Write(c.ctx, entry.Path, sandboxes.WriteOptions{Mode: 0o644, Version: entry.Version}, strings.NewReader("late"))
	c.wantError("a write over a later version", err, sandboxes.ErrChanged)
	c.holds(files, entry.Path, "new")
}

func checkListing(c check, files sandboxes.Files) {
	if link, err := files.Stat(c.ctx, "/workspace/link"); link.Type != "symlink" || link.Target != "a/b/data" || link.TargetType != "file" {
		c.Errorf("the link is %+v (%v)", link, err)
	}
	for _, want := range []bool{true, false} {
		if entry, created, err := files.Mkdir(c.ctx, "/tmp/x/y", 0o710); created != want || entry.Mode != 0o710 {
			c.Errorf("Mkdir gave %+v, %v, %v", entry, created, err)
		}
	}
	c.put(files, "/tmp/x/y/\xff odd", "")
	c.put(files, "/tmp/x/z", "")
	c.lists(files, "/tmp/x", sandboxes.Page{Depth: 1, Limit: 10}, "y z")
	first := c.lists(files, "/tmp/x", sandboxes.Page{Depth: 2, Limit: 1}, "y")
	rest := c.lists(files, "/tmp/x", sandboxes.Page{Depth: 2, Skip: 1, Limit: 2}, "y/\xff odd z")
	if !first.More || rest.More {
		c.Errorf("More is %v and then %v", first.More, rest.More)
	}
}

func checkMoving(b box, files sandboxes.Files) {
	c := b.c
	b.prints(bash(`ln -s /workspace /tmp/x/out`), "")
	from := "/tmp/x"
	for _, to := range []string{sandboxes.HomeDir + "/new/x", "/workspace/x", "/tmp/back"} {
		_, err := files.Move(c.ctx, from, to)
		c.must(err)
		_, err = files.Stat(c.ctx, from)
		c.wantError("what was moved", err, sandboxes.ErrNoFile)
		if moved := c.lists(files, to, sandboxes.Page{Depth: 9, Limit: 9}, "out y y/\xff odd z"); moved.Entries[1].Mode != 0o710 {
			c.Errorf("a folder became %+v", moved.Entries[1])
		}
		from = to
	}
	c.wantError("removing a full folder", files.Remove(c.ctx, from, false), sandboxes.ErrNotEmpty)
	c.must(files.Remove(c.ctx, from, true))
	c.wantError("removing it again", files.Remove(c.ctx, from, true), sandboxes.ErrNoFile)
	c.holds(files, "/workspace/link", "new")
}
