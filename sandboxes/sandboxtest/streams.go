package sandboxtest

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing/iotest"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

var errFull = errors.New("output limit")

// limited returns a writer that fails once it has been given more than n bytes.
func limited(n int) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if n -= len(p); n < 0 {
			return 0, errFull
		}
		return len(p), nil
	})
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

var streamCases = cases{
	"a character in two parts": func(c check) {
		c.prints(python("import os, time\nos.write(1, b'\\xe2\\x82'); time.sleep(1); os.write(1, b'\\xac')"), "€")
	},
	"exact bytes": func(c check) {
		got := c.prints(bash(`printf 'a\n\nb\0\xff\r'; printf '\xfe\0e' >/dev/stderr`), "a\n\nb\x00\xff\r")
		if got.stderr != "\xfe\x00e" {
			c.Errorf("stderr is %q", got.stderr)
		}
	},
	"output is live": func(c check) {
		// The program cannot end until its first line has arrived.
		stdin, answer := io.Pipe()
		cmd := python("print('name?')\nassert input() == 'x'")
		cmd.Stdin = stdin
		cmd.Stdout = onOutput(func() { go func() { _, _ = io.WriteString(answer, "x\n"); answer.Close() }() })
		if exit, err := c.start("python").Run(c.ctx, cmd); err != nil || exit.Code != 0 {
			c.Errorf("got %+v, %v", exit, err)
		}
	},
	"no input": func(c check) {
		b := c.start("python")
		b.prints(python("import sys; print(repr(sys.stdin.read()))"), "''\n")
		b.prints(sandboxes.Command{Args: []string{"cat"}}, "")
	},
	"large input and output": func(c check) {
		data := noise(3 << 20)
		cmd := python("import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)")
		cmd.Stdin = bytes.NewReader(data)
		c.prints(cmd, string(data))
	},
	"input that is never read": func(c check) {
		b := c.start("python")
		cmd := python("import time; time.sleep(0.2); print('done')")
		cmd.Stdin = io.LimitReader(zeros{}, 64<<20)
		b.prints(cmd, "done\n")

		endless, w := io.Pipe()
		defer w.Close()
		b.prints(sandboxes.Command{Args: []string{"echo", "again"}, Stdin: endless}, "again\n")
	},
	"input that fails": func(c check) {
		cmd := python("import sys; sys.stdin.read()")
		cmd.Stdin = iotest.ErrReader(errFull)
		_, err := c.start("python").Run(c.ctx, cmd)
		c.wantError("Run", err, errFull)
	},
	"endless output": func(c check) {
		b := c.start("python")
		cmd := python("while True: print('y' * 9999)")
		cmd.Stdout = limited(1 << 20)
		_, err := b.Run(c.ctx, cmd)
		c.wantError("Run", err, errFull)
		b.isEmpty()
	},
	"output that overflows at the exit": func(c check) {
		cmd := python("import os; os.write(2, b'x' * 1001); os._exit(0)")
		cmd.Stderr = limited(1000)
		_, err := c.start("python").Run(c.ctx, cmd)
		c.wantError("Run", err, errFull)
	},
	"a blocked writer holds the program back": func(c check) {
		// If anything buffered without bound, the program would reach its end.
		cmd := python("import os\nfor _ in range(512): os.write(1, b'x' * 65536)\nopen('ended', 'w')")
		cmd.Stdout = writerFunc(func([]byte) (int, error) {
			time.Sleep(c.scaled(time.Second))
			return 0, errFull
		})
		b := c.start("python")
		_, err := b.Run(c.ctx, cmd)
		c.wantError("Run", err, errFull)
		b.prints(bash("ls"), "main.py\nmain.sh\n")
	},
	"exit codes": func(c check) {
		b := c.start("python")
		for _, test := range []struct {
			cmd    sandboxes.Command
			code   int
			stderr string
		}{
			{python("raise SystemExit(42)"), 42, ""},
			{bash("kill -TERM $$"), 143, ""},
			{bash("kill -KILL $$"), 137, ""},
			{bash("yes | head -n1 >/dev/null; exit ${PIPESTATUS[0]}"), 141, ""},
			{sandboxes.Command{Args: []string{"no-such-program"}}, 127, "no-such-program"},
			{sandboxes.Command{Args: []string{"./main.py"}}, 126, "main.py"},
		} {
			got := b.run(test.cmd)
			if got.Code != test.code || got.OutOfMemory || got.TimedOut || !strings.Contains(got.stderr, test.stderr) {
				c.Errorf("%s%q: got %+v, want code %d", test.cmd.Code, test.cmd.Args, got, test.code)
			}
		}
	},
}
