package sandboxtest

import (
	"context"
	"io/fs"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

func inKernel(name string, cmd sandboxes.Command) sandboxes.Command {
	cmd.Kernel = name
	return cmd
}

func restarted(cmd sandboxes.Command) sandboxes.Command {
	cmd.Restart = true
	return cmd
}

// shellSays checks all that a turn in the shell "main" gives, and that the shell is kept.
func (b box) shellSays(source string, code int, stdout, inStderr string) {
	b.c.Helper()
	got := b.turn(inShell("main", source))
	if got.Code != code || got.StateLost || got.stdout != stdout ||
		!strings.Contains(got.stderr, inStderr) || inStderr == "" && got.stderr != "" {
		b.c.Fatalf("%s\ngot %v\nwant %d, %q, %q", source, got, code, stdout, inStderr)
	}
}

var residentCases = cases{
	"a named shell keeps its state": func(c check) {
		b := c.start("bash")
		b.shellSays(`mkdir sub; cd sub; x=1; declare -a list=(a b); f() { echo "f $1"; }; alias hi='echo hi'; exec 3>log`, 0, "", "")
		b.shellSays(`f $x; hi ${list[1]}; echo kept >&3; cat log; printf %s "$PWD"; printf oops >&2; (exit 9)`,
			9, "f 1\nhi b\nkept\n/workspace/sub", "oops")
		b.shellSays("echo $?; cat; read || echo no input; exec 3>&-; ls /proc/self/fd", 0, "9\nno input\n0\n1\n2\n3\n", "")
		b.gives(inShell("other", `echo "$x" $PWD`), " /workspace\n")
		full := in("/tmp", inShell("main", `echo "$(cat)|$1|$X|$USER|$PWD"`))
		full.Stdin, full.Args, full.Env = strings.NewReader("é"), []string{"a 'b'"}, []string{"X=$(no)\n'", "USER=other"}
		b.gives(full, "é|a 'b'|$(no)\n'|other|/tmp\n")
		b.shellSays(`echo "$#|${X-unset}|$USER|$PWD"`, 0, "0|unset|sandbox|/tmp\n", "")

		b.shellSays("echo before\nif then", 2, "before\n", "syntax error")
		b.shellSays(`echo "open`, 2, "", "unexpected EOF")
		b.shellSays(`bash -c 'for fd in /proc/$PPID/fd/*; do [ -S $fd ] && seq -f "%g 0" 99 >$fd; done' 2>/dev/null; (exit 4)`, 4, "", "")
		b.shellSays("set -eu; g() { (exit 5); echo no; }; if false; then :; fi; echo yes; g; echo no", 5, "yes\n", "")
		b.shellSays("false; echo no", 1, "", "")
		b.shellSays("if then", 2, "", "syntax error")
		b.shellSays("set +eu -C; false; echo() { :; }; IFS=0123456789; PATH=", 0, "", "")
		b.shellSays("unset -f echo; unset IFS; PATH=/usr/bin:/bin; echo $x", 0, "1\n", "")
		if got := b.turn(inShell("main", "set -x; false; { set +x; } 2>/dev/null")); strings.TrimLeft(got.stderr, "+") != " false\n" {
			c.Errorf("got %v", got)
		}
		if _, resting, err := as[sandboxes.Rester](b).Resting(c.ctx); !resting || err != nil {
			c.Errorf("with shells that wait: at rest %v, %v", resting, err)
		}

		if got := b.turn(inShell("main", "echo bye; exit 3")); got.Code != 3 || !got.StateLost || got.stdout+got.stderr != "bye\n" {
			c.Errorf("got %v", got)
		}
		b.shellSays(`echo "$x" $PWD; x=2; sleep 9001 &`, 0, " /workspace\n", "")
		b.gives(restarted(inShell("main", `echo "$x"`)), "\n")
		b.sleepers("")
		wrong := python("1")
		wrong.Shell = "main"
		_, err := as[sandboxes.Session](b).Turn(c.ctx, wrong)
		c.wantError("Python in a shell", err, fs.ErrInvalid)
	},
	"a named shell outlives an interrupt": func(c check) {
		b := c.start("bash")
		b.shellSays("x=1; sleep 9001 &", 0, "", "")
		for _, source := range []string{
			"f() { while :; do :; done; }; echo go; f; x=2",
			`sleep 9002 & bash -c "trap '' INT TERM; echo go; sleep 9003"; x=2`,
			"set -e; trap 'echo caught' INT; sleep 9004 & echo go; wait; x=2",
		} {
			if b.cancels(inShell("main", source)).StateLost {
				c.Fatalf("%s\nlost its shell", source)
			}
			b.shellSays("set +e; echo $x", 0, "1\n", "")
		}
		b.sleepers("9001")

		for _, signal := range []int{sigINT, sigTERM} {
			r := b.begin(concurrent(inShell("main", `echo name?; read; echo hello $REPLY; cat; x=2`)))
			r.awaits("name?\n")
			r.types("you\ngo\n")
			r.awaits("hello you\ngo\n")
			next := b.begin(inShell("main", "echo $x"))
			c.must(r.Signal(c.ctx, signal))
			r.ends(128 + signal)
			next.gives("1\n")
		}
		b.sleepers("9001")
	},
	"cells wait for their own kernel alone": func(c check) {
		b := c.start("python")
		b.write("sub/near.py", "n = 7")
		asks := b.begin(concurrent(python(`import os; name = input("name? "); os.system("(read x <go; echo late; echo >go) &");`)))
		asks.awaits("name? ")
		b.gives(inKernel("other", in("sub", python(`import os, near; os.mkfifo("../go"); near.n`))), "7")
		waits := b.begin(concurrent(python("name")))
		canceled := b.begin(concurrent(python("name = 'canceled'")))
		signaled := b.begin(concurrent(python("name = 'signaled'")))
		if canceled.stop(context.Canceled).StateLost || waits.PID() != asks.PID() {
			c.Errorf("got %v, and the ids %d and %d", canceled.turned(), waits.PID(), asks.PID())
		}
		c.must(signaled.Signal(c.ctx, sigTERM))
		signaled.ends(128 + sigTERM)
		asks.types("you\n")
		asks.gives("name? ")
		waits.gives("'you'")
		b.gives(python(`os.system("echo >go; read x <go"); print(name)`), "you\n")

		loop := b.begin(concurrent(python("print('go')\nwhile True: input()")))
		loop.awaits("go\n")
		c.must(loop.Signal(c.ctx, sigINT))
		if got := loop.ends(1); got.Error == nil || got.Error.Name != "KeyboardInterrupt" {
			c.Errorf("got %v", got)
		}
		stuck := b.begin(concurrent(python("print(name); input()")))
		stuck.awaits("you\n")
		b.gives(restarted(python("'name' in globals()")), "False")
		if got := stuck.ends(137); !got.StateLost {
			c.Errorf("got %v", got)
		}
		b.gives(inKernel("other", python("near.n, os.getcwd()")), "(7, '/workspace/sub')")
	},
	"JavaScript cells take live input and a folder": func(c check) {
		b := c.start("javascript")
		b.write("sub/near.js", "exports.n = 7")
		const ask = `console.log("name?"); var line = Buffer.alloc(9); line = line.toString("utf8", 0, fs.readSync(0, line))`
		r := b.begin(concurrent(in("sub", javascript(ask+`; console.log(line, require("./near").n, (await import("./near.js")).n)`))))
		r.awaits("name?\n")
		r.types("you")
		r.gives("name?\nyou 7 7\n")
		b.gives(javascript("console.log(line, process.cwd())"), "you /workspace/sub\n")
		r = b.begin(javascript(ask))
		r.awaits("name?\n")
		if got := r.stop(context.Canceled); got.StateLost {
			c.Errorf("got %v", got)
		}
	},
}
