package sandboxtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A shelf holds the objects of trees in memory.
type shelf struct {
	objects map[string]*object
	// written counts the bytes of all saves.
	written int
	full    bool
}

type object struct {
	*shelf
	content []byte
}

func newShelf() *shelf { return &shelf{objects: map[string]*object{}} }

func (s *shelf) Create() (string, io.WriteCloser) {
	name := rand.Text()
	s.objects[name] = &object{shelf: s}
	return name, s.objects[name]
}

func (s *shelf) Read(name string, use func(io.Reader) error) error {
	return use(bytes.NewReader(s.objects[name].content))
}

func (o *object) Write(p []byte) (int, error) {
	if o.full {
		return 0, errFull
	}
	o.content = append(o.content, p...)
	o.written += len(p)
	return len(p), nil
}

func (*object) Close() error { return nil }

func (b box) saveTree(since sandboxes.Tree, to *shelf) (tree sandboxes.Tree, settled bool) {
	b.c.Helper()
	tree, settled, err := as[sandboxes.TreeSaver](b).SaveTree(b.c.ctx, sandboxes.Changes{Since: since}, to)
	b.c.must(err)
	return tree, settled
}

func (c check) restoreTree(tree sandboxes.Tree, from *shelf) box {
	c.Helper()
	b := c.start("python")
	c.must(as[sandboxes.TreeSaver](b).RestoreTree(c.ctx, tree, from))
	return b
}

// describeTree prints all that a tree keeps of each entry.
const describeTree = `
import os, stat, zlib
for top in ".", os.environ["HOME"]:
    for at, folders, files in sorted(os.walk(top)):
        for path in sorted(os.path.join(at, name) for name in folders + files):
            s = os.lstat(path)
            content = None
            if stat.S_ISLNK(s.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(s.st_mode) and s.st_mode & 0o400:
                content = zlib.crc32(open(path, "rb").read()), s.st_nlink
            print(ascii(path), oct(s.st_mode), s.st_uid, s.st_mtime_ns, content)`

// changeTree defines a function that adds a file, and makes a few other changes at random.
const changeTree = `
import os, random, shutil
random.seed(1)
def change(turn):
    open(f"turn-{turn}", "wb").write(random.randbytes(20_000))
    for step in range(6):
        os.makedirs("a/b", exist_ok=True)
        paths = sorted(os.path.join(at, name) for at, folders, files in os.walk("a") for name in folders + files)
        path = random.choice(paths)
        new = random.choice(["a", "a/b", os.environ["HOME"]]) + f"/{turn}-{step}"
        try:
            random.choice([
                lambda: open(new, "wb").write(random.randbytes(random.choice([0, 1, 5000]))),
                lambda: open(new, "wb").write(random.randbytes(9000)),
                lambda: open(path, "ab").write(b"more"),
                lambda: open(path, "r+b").write(b"x"),
                lambda: os.rename(path, new),
                lambda: os.chmod(path, random.choice([0o700, 0o755, 0o751])),
                lambda: os.symlink(path, new),
                lambda: os.mkdir(new),
                lambda: shutil.rmtree(path) if os.path.isdir(path) else os.remove(path),
            ])()
        except OSError:
            pass`

var treeCases = cases{
	"every change is saved, and only once": func(c check) {
		const large = 4 << 20
		first, objects := c.start("python"), newShelf()
		first.gives(bash(`set -e; mkdir -p locked ~/.local; head -c 4M /dev/urandom >large; ln large hard; ln -s /etc link
echo 1 >locked/file; chmod 0 locked/file locked; printf 2 >$'\xff'; touch -d 2001-02-03 ~/.local/old; echo 3 >/tmp/not`), "")
		first.gives(python(changeTree), "")
		var tree sandboxes.Tree
		for turn := range sandboxes.MaxLayers + 4 {
			first.gives(python(fmt.Sprintf("change(%d)", turn)), "")
			if turn%8 == 3 {
				objects.full = true
				_, _, err := as[sandboxes.TreeSaver](first).SaveTree(c.ctx, sandboxes.Changes{Since: tree}, objects)
				c.wantError("a store that is full", err, errFull)
				objects.full = false
				first.saveTree(tree, newShelf()) // This one succeeds, and is then lost.
			}
			if tree, _ = first.saveTree(tree, objects); len(tree.Layers) > sandboxes.MaxLayers {
				c.Fatalf("the tree has %d layers", len(tree.Layers))
			}
		}
		want := first.turn(python(describeTree)).stdout
		second := c.restoreTree(tree, objects)
		second.gives(python(describeTree), want)
		second.gives(bash("chmod 700 locked locked/file; cat locked/file; ls /tmp; mv large renamed; echo more >>hard"), "1\n")
		tree, _ = second.saveTree(tree, objects)
		if objects.written > large+2<<20 {
			c.Errorf("%d bytes were written for a file of %d that hardly changed", objects.written, large)
		}
		c.restoreTree(tree, objects).gives(python(describeTree), second.turn(python(describeTree)).stdout)

		second.gives(bash("rm renamed hard"), "")
		for settled := false; !settled; {
			tree, settled = second.saveTree(tree, objects)
		}
		stored := 0
		for _, name := range tree.Layers {
			stored += len(objects.objects[name].content)
		}
		if stored > large/2 {
			c.Errorf("%d bytes are still stored after the large file was removed", stored)
		}
		if again, _ := second.saveTree(tree, objects); again.Listing != tree.Listing || !slices.Equal(again.Layers, tree.Layers) {
			c.Errorf("with no change, %v became %v", tree, again)
		}
	},
	"writes that leave a file's size and time as they were": func(c check) {
		b, objects := c.start("python"), newShelf()
		// Each save reads some of the files that look unchanged. The padding comes first, and takes up one save's worth.
		b.gives(python(`import mmap, os
open("0-padding", "w").truncate(33 << 20)
for name in "mapped", "unmapped", "backdated":
    open(name, "w").write("old")
def mapping(name):
    with open(name, "r+b") as f:
        return mmap.mmap(f.fileno(), 0)`), "")
		time.Sleep(2100 * time.Millisecond) // Until then, no file's time is trusted.
		tree, _ := b.saveTree(sandboxes.Tree{}, objects)
		for settled := false; !settled; {
			tree, settled = b.saveTree(tree, objects)
		}
		b.gives(python(`kept, closed = mapping("mapped"), mapping("unmapped")
for m in kept, closed:
    m[:] = m[:].replace(b"old", b"new")
closed.close()
was = os.stat("backdated"); open("backdated", "w").write("new"); os.utime("backdated", ns=(was.st_atime_ns, was.st_mtime_ns))`), "")
		tree, settled := b.saveTree(tree, objects)
		c.restoreTree(tree, objects).gives(bash("cat mapped backdated"), "newnew")
		for !settled {
			tree, settled = b.saveTree(tree, objects)
		}
		c.restoreTree(tree, objects).gives(bash("cat unmapped"), "new")
	},
	"a save goes on beside a turn": func(c check) {
		b, objects := c.start("bash"), newShelf()
		ctx, stop := context.WithCancel(c.ctx)
		defer stop()
		var tree sandboxes.Tree
		command := bash("echo during >file; echo written; sleep 9002")
		command.Stdout = onOutput(func() {
			defer stop()
			var settled bool
			var err error
			if tree, settled, err = as[sandboxes.TreeSaver](b).SaveTree(c.ctx, sandboxes.Changes{}, objects); settled || err != nil {
				c.Errorf("during a turn, settled is %v and the error %v", settled, err)
			}
		})
		_, err := as[sandboxes.Session](b).Turn(ctx, command)
		c.wantError("the turn", err, context.Canceled)
		c.restoreTree(tree, objects).gives(bash("cat file"), "during\n")

		for _, broken := range []sandboxes.Tree{{Listing: tree.Listing}, {Listing: tree.Layers[0], Layers: tree.Layers}} {
			c.wantError("a broken tree", as[sandboxes.TreeSaver](c.start("bash")).RestoreTree(c.ctx, broken, objects), fs.ErrInvalid)
		}
		b.gives(bash("truncate -s 1T sparse"), "")
		_, _, err = as[sandboxes.TreeSaver](b).SaveTree(c.ctx, sandboxes.Changes{Since: tree}, objects)
		c.wantError("a huge sparse file", err, sandboxes.ErrDiskFull)
	},
}
