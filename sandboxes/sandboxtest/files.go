package sandboxtest

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/sluice-run/sluice/sandboxes"
)

// collects checks the matches, each given as its type, path and content.
func (b box) collects(globs []string, want ...string) {
	b.c.Helper()
	var got []string
	b.c.must(b.Collect(b.c.ctx, globs, func(f sandboxes.File, r io.Reader) error {
		content, err := io.ReadAll(r)
		if int64(len(content)) != f.Size {
			b.c.Errorf("%q has %d bytes, and claims %d", f.Path, len(content), f.Size)
		}
		got = append(got, fmt.Sprintf("%c %s %s", f.Mode.String()[0], f.Path, content))
		return err
	}))
	if !slices.Equal(got, want) {
		b.c.Errorf("%q matched %.100q, want %.100q", globs, got, want)
	}
}

var fileCases = cases{
	"empty at the start": func(c check) {
		c.prints(python(`import os; print([os.listdir(d) for d in (".", os.environ["HOME"], "/tmp", "/dev/shm")])`),
			"[['main.py'], [], [], []]\n")
	},
	"in and out": func(c check) {
		b, data := c.start("python"), noise(1<<20+1)
		b.write("data/deep/in.bin", "to be replaced")
		c.must(b.WriteFile(c.ctx, "data/deep/in.bin", 0o600, bytes.NewReader(data)))
		c.must(b.WriteFile(c.ctx, "./run me.sh", 0o755, strings.NewReader("#!/bin/sh\necho ran")))
		b.write("helper.py", "from shutil import move")
		b.write("empty", "")
		b.prints(python(`
import helper, os, subprocess
print(oct(os.stat("data/deep/in.bin").st_mode))
helper.move("data/deep/in.bin", "data/out.bin")
os.rmdir("data/deep")
subprocess.run("./run me.sh")`), "0o100600\nran\n")
		b.collects([]string{"data/*", "empty"}, "- data/out.bin "+string(data), "- empty ")
		b.write(sandboxes.HomeDir+"/.config/x", "home")
		b.prints(bash("echo ' more' >>~/.config/x; cat ~/.config/x"), "home more\n")
	},
	"nothing is put in a checkout": func(c check) {
		b := c.start("python")
		b.write(".git/HEAD", "")
		b.write("main.py", "n = 1")
		b.write("main.js", "exports.n = 2")
		const listing = ".git main.js main.py\n"
		b.prints(python("import sys, os; sys.dont_write_bytecode = True; import main; print(main.n, *sorted(os.listdir(os.path.dirname(__file__))))"), "1 "+listing)
		b.prints(javascript("console.log(require('./main').n, ...require('fs').readdirSync(__dirname))"), "2 "+listing)
		b.prints(javascript("import {n} from './main.js'; import fs from 'fs'; console.log(n, ...fs.readdirSync('.'))"), "2 "+listing)
		b.prints(bash("echo $(LC_ALL=C ls -A)"), listing)
	},
	"a file that is replaced": func(c check) {
		b := c.start("bash")
		for _, mode := range []fs.FileMode{0o750 | sandboxes.KeepMode, 0o644 | sandboxes.KeepMode} {
			c.must(b.WriteFile(c.ctx, "d/f", mode, strings.NewReader("old\n")))
		}
		if b.WriteFile(c.ctx, "d/f", 0o644, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrClosedPipe))) == nil {
			c.Error("half a file was accepted")
		}
		b.prints(bash("stat -c %a d/f; cat d/f"), "750\nold\n")
		c.must(b.WriteFile(c.ctx, "d/f", 0o600, strings.NewReader("new\n")))
		b.prints(bash("stat -c %a d/f; cat d/f"), "600\nnew\n")
	},
	"globs": func(c check) {
		b := c.start("bash")
		b.prints(bash(`mkdir -p a/b a.d; for f in z.txt a/x.txt a/b/y.txt a.d/w.txt a/b/y.csv .h.txt $'\xff.bin'; do printf 1 >"$f"; done`),
			"")
		b.collects([]string{"*.txt"}, "- .h.txt 1", "- z.txt 1")
		b.collects([]string{"**/*.txt", "./z.txt"}, "- .h.txt 1", "- a.d/w.txt 1", "- a/b/y.txt 1", "- a/x.txt 1", "- z.txt 1")
		b.collects([]string{"a/**"}, "- a/b/y.csv 1", "- a/b/y.txt 1", "- a/x.txt 1")
		b.collects([]string{"a/b/?.{csv,json}", "*.bin"}, "- a/b/y.csv 1", "- \xff.bin 1")
		b.collects([]string{"nothing*"})
	},
	"links, pipes and locked files": func(c check) {
		b := c.start("bash")
		b.prints(bash(`set -e; mkdir -p out/locked; cd out; printf 1 >locked/file; printf 2 >..dots
ln -s /etc/passwd link; ln -s /etc folder; ln -s locked inside; mkfifo pipe; chmod 0 locked/file locked ..`), "")
		b.collects([]string{"out/**", "out/folder/*", "out/inside/*"},
			"- out/..dots 2", "L out/folder ", "L out/inside ", "L out/link ", "- out/locked/file 1", "p out/pipe ")
	},
	"writing follows no link out": func(c check) {
		b := c.start("bash")
		b.prints(bash("echo safe >/tmp/target; ln -s /tmp/target link; ln -s /tmp folder; mkfifo pipe"), "")
		b.write("link", "1")
		b.write("pipe", "2")
		c.wantError("through a link", b.WriteFile(c.ctx, "folder/target", 0o644, strings.NewReader("3")), fs.ErrInvalid)
		b.prints(bash("cat link pipe /tmp/target"), "12safe\n")
	},
	"bad paths": func(c check) {
		b := c.start("bash")
		b.write("file", "")
		for _, path := range []string{
			"", ".", "..", "../x", "a/../../x", "/etc/x", "/tmp/x", sandboxes.HomeDir + "/../x", sandboxes.HomeDir + "2/x",
			"a\x00b", "file/x", strings.Repeat("x", 300),
		} {
			c.wantError(fmt.Sprintf("WriteFile(%q)", path), b.WriteFile(c.ctx, path, 0o644, strings.NewReader("x")), fs.ErrInvalid)
		}
		for _, glob := range []string{"", "../*", "/etc/*", "a/../../*", "[a"} {
			c.wantError(fmt.Sprintf("Collect(%q)", glob), b.Collect(c.ctx, []string{glob}, nil), fs.ErrInvalid)
		}
		torn := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errFull))
		c.wantError("a reader that fails", b.WriteFile(c.ctx, "torn", 0o644, torn), errFull)
		b.collects([]string{"**"}, "- file ")
	},
	"a huge file that is not read": func(c check) {
		b := c.start("bash")
		b.prints(bash("truncate -s 1T a.out; echo small >b.out"), "")
		var sizes []int64
		err := b.Collect(c.ctx, []string{"*.out"}, func(f sandboxes.File, _ io.Reader) error {
			if sizes = append(sizes, f.Size); len(sizes) == 2 {
				return errFull
			}
			return nil
		})
		c.wantError("Collect", err, errFull)
		if !slices.Equal(sizes, []int64{1 << 40, 6}) {
			c.Errorf("sizes are %v", sizes)
		}
	},
}
