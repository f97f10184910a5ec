package sandboxtest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/sluice-run/sluice/sandboxes"
)

func (b box) attach(path string, tree sandboxes.Tree, write bool, from *shelf) error {
	return as[sandboxes.VolumeHolder](b).AttachVolume(b.c.ctx, sandboxes.Volume{Path: path, Tree: tree, Write: write}, from)
}

func (b box) saveVolume(path string, since sandboxes.Tree, maxBytes int64, to *shelf) (sandboxes.Tree, sandboxes.Extent, error) {
	return as[sandboxes.VolumeHolder](b).SaveVolume(b.c.ctx, path, sandboxes.Changes{Since: since, Thorough: true}, maxBytes, to)
}

var volumeCases = cases{
	"a volume moves between sandboxes, apart from their own files": func(c check) {
		const size, inHome, outside = 300_000, sandboxes.HomeDir + "/deep/data", "/mnt/data"
		const describe = `; cksum <large; sub/run; readlink link; stat -c '%h %Y' hard; ls -A empty`
		objects, first := newShelf(), c.start("bash")
		c.must(first.attach(inHome, sandboxes.Tree{}, true, objects))
		want := first.run(bash(`set -e; echo own >own; cd ~/deep/data; mkdir sub empty; head -c 300000 /dev/urandom >large
			ln large hard; ln -s /etc link; echo 'echo ran' >sub/run; chmod +x sub/run` + describe))
		_, _, err := first.saveVolume(inHome, sandboxes.Tree{}, size, objects)
		c.wantError("saving more than the limit", err, sandboxes.ErrVolumeTooLarge)
		tree, extent, err := first.saveVolume(inHome, sandboxes.Tree{}, 2*size, objects)
		if err != nil || want.Code != 0 || extent != (sandboxes.Extent{Bytes: size + 9, Entries: 6}) {
			c.Fatalf("got %+v and %v, after %+v", extent, err, want)
		}
		c.wantError("attaching over files", first.attach(sandboxes.WorkDir+"/own", tree, true, objects), fs.ErrInvalid)
		own := newShelf()
		if first.saveTree(sandboxes.Tree{}, own); own.written > size/10 {
			c.Errorf("a save of the sandbox took %d bytes, and so holds the volume", own.written)
		}

		spec := c.spec("bash")
		spec.Mounts = []sandboxes.Mount{{Path: outside}}
		second := c.open(spec)
		c.must(second.attach(outside, tree, true, objects))
		c.must(second.attach(sandboxes.WorkDir+"/read", tree, false, objects))
		second.prints(bash("cd "+outside+describe+"; cd /workspace/read"+describe+`
			{ echo x >>large || touch new || touch sub/new || rm -f hard; } 2>/dev/null || echo refused`),
			want.stdout+want.stdout+"refused\n")
		objects.written = 0
		same, _, err := second.saveVolume(outside, tree, 2*size, objects)
		if err != nil || same.Listing != tree.Listing || objects.written > 0 {
			c.Errorf("an unchanged volume stored %d bytes: %v", objects.written, err)
		}
		second.prints(bash("cd "+outside+"; cp large copy; echo x >new"), "")
		_, extent, err = second.saveVolume(outside, tree, 3*size, objects)
		if err != nil || extent.Entries != 8 || objects.written > size/10 {
			c.Errorf("a copied file and a small one stored %d bytes: %+v, %v", objects.written, extent, err)
		}
	},

	"what has taken the place of a volume does not keep it from coming back": func(c check) {
		paths := []string{sandboxes.WorkDir + "/file", sandboxes.WorkDir + "/link", sandboxes.HomeDir + "/above/data"}
		objects, first, second := newShelf(), c.start("bash"), c.start("bash")
		for _, path := range paths {
			c.must(first.attach(path, sandboxes.Tree{}, true, objects))
		}
		first.prints(bash("rm -r file link ~/above; touch file ~/above; ln -s /tmp link; echo kept | tee fil >file2"), "")
		tree, _, err := as[sandboxes.TreeSaver](first).SaveTree(c.ctx, sandboxes.Changes{Thorough: true}, objects)
		c.must(err)
		c.must(as[sandboxes.TreeSaver](second).RestoreTree(c.ctx, tree, objects))
		for _, path := range paths {
			c.must(second.attach(path, sandboxes.Tree{}, true, objects))
		}
		second.prints(bash("cat fil file2"), "kept\nkept\n")
	},

	"a folder of the host is mounted read-only, or refused": func(c check) {
		const inside, outside = sandboxes.WorkDir + "/a/b", "/var/data"
		source := c.TempDir()
		c.must(os.WriteFile(source+"/file", []byte("shared\n"), 0o644))
		c.must(errors.Join(os.Chmod(source, 0o777), os.Chmod(source+"/file", 0o666)))
		spec := c.spec("bash")
		spec.Mounts = []sandboxes.Mount{{Path: inside, Source: source}, {Path: outside, Source: source}}
		if !c.backend.Info().SharesFolders {
			_, err := c.backend.Start(c.ctx, spec)
			c.wantError("Start", err, sandboxes.ErrUnsupported)
			return
		}
		b := c.open(spec)
		for _, mount := range spec.Mounts {
			c.must(as[sandboxes.VolumeHolder](b).AttachVolume(c.ctx, sandboxes.Volume{Path: mount.Path, Mounted: true}, nil))
		}
		b.prints(bash(`touch a/beside; for dir in a/b /var/data; do cat $dir/file
			{ echo x >>$dir/file || touch $dir/new || chmod 600 $dir/file || rm -f $dir/file; } 2>/dev/null || echo refused; done`),
			"shared\nrefused\nshared\nrefused\n")
		own := newShelf()
		b.saveTree(sandboxes.Tree{}, own)
		for _, object := range own.objects {
			if bytes.Contains(object.content, []byte("shared")) {
				c.Error("a save of the sandbox holds the mounted folder")
			}
		}
	},
}
