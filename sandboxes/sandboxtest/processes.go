package sandboxtest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// Signals, by their numbers on Linux.
const (
	sigINT  = 2
	sigUSR1 = 10
	sigTERM = 15
)

func withTerminal(args ...string) sandboxes.Command {
	return sandboxes.Command{Args: args, Terminal: &sandboxes.WindowSize{Rows: 30, Cols: 100}}
}

var processCases = cases{
	"concurrent turns keep to themselves": func(c check) {
		b := c.start("bash")
		first := b.begin(bash(`sleep 9001 & (setsid sleep 9002 &); echo first; read`))
		second := b.begin(concurrent(bash(`echo $$; sleep 9003 & (setsid sleep 9004 &); echo up; read; echo $REPLY; wait`)))
		third := b.begin(concurrent(bash(`mkfifo go; (read <go; echo late; echo late >&2; echo >go) & (setsid sleep 9005 &); echo up; read`)))
		first.awaits("first\n")
		second.awaits(fmt.Sprintf("%d\nup\n", second.PID()))
		third.awaits("up\n")
		b.write("beside", "all three")
		c.must(b.Collect(c.ctx, []string{"beside"}, func(sandboxes.File, io.Reader) error { return nil }))
		if _, resting, err := as[sandboxes.Rester](b).Resting(c.ctx); resting || err != nil {
			c.Errorf("beside running turns: at rest %v, %v", resting, err)
		}

		if got := first.stop(context.Canceled); got.stdout != "first\n" {
			c.Errorf("got %v", got)
		}
		b.sleepers("9003 9004 9005")
		second.types("still here\n")
		second.awaits("still here\n")
		second.stop(context.Canceled)
		third.types("\n")
		third.gives("up\n")
		c.wantError("a signal after the end", third.Signal(c.ctx, sigTERM), sandboxes.ErrEnded)
		if got := b.gives(bash("echo >go; read <go; cat beside"), "all three"); got.stderr != "" {
			c.Errorf("got %v", got)
		}

		slow := concurrent(bash("sleep 9006"))
		slow.Timeout = 50 * time.Millisecond
		if got := b.turn(slow); !got.TimedOut {
			c.Errorf("got %v", got)
		}
		b.sleepers("9005")
	},
	"all concurrent turns at once, beside one that nobody reads": func(c check) {
		b := c.start("bash")
		flood := concurrent(sandboxes.Command{Args: []string{"yes"}})
		stuck, release := make(chan struct{}), make(chan struct{})
		block := sync.OnceFunc(func() {
			close(stuck)
			<-release
		})
		flood.Stdout = onOutput(block)
		b.begin(flood)
		defer close(release)
		<-stuck
		cat := concurrent(sandboxes.Command{Args: []string{"cat"}})
		var cats []*running
		for range sandboxes.MaxConcurrent - 1 {
			cats = append(cats, b.begin(cat))
		}
		_, err := as[sandboxes.Session](b).Turn(c.ctx, cat)
		c.wantError("one more", err, sandboxes.ErrTooMany)
		b.write("file", "ordinary")
		b.gives(bash("cat file"), "ordinary")
		for i, r := range cats {
			r.types(fmt.Sprint(i))
			r.input.Close()
		}
		for i, r := range cats {
			r.gives(fmt.Sprint(i))
		}
		b.gives(cat, "")
	},
	"a turn has its own CPU time, and runs out of memory alone": func(c check) {
		b := c.start("python", memory(160))
		quiet := b.begin(concurrent(sandboxes.Command{Args: []string{"cat"}}))
		work := func(source string) sandboxes.Command {
			return concurrent(sandboxes.Command{Args: []string{"python3", "-Sc", "import time\n" + source}})
		}
		quiet.types("up\n")
		quiet.awaits("up\n")
		// On a loaded host, gVisor counts much time for a mere start.
		busy := b.turn(work(fmt.Sprintf(`ticks = sum(map(int, open("/proc/%d/stat").read().split()[13:15]))
while time.process_time() < 0.15 + ticks * 0.03: pass
print(time.process_time(), end="s")`, quiet.PID())))
		spun, err := time.ParseDuration(busy.stdout)
		c.must(err)
		hog := b.turn(work("x = [b'x' * (4 << 20) + bytes([i]) for i in range(44)]; time.sleep(9999)"))
		if !hog.OutOfMemory {
			c.Errorf("got %v", hog)
		}
		quiet.input.Close()
		if got := quiet.gives("up\n"); busy.CPUTime < 20*time.Millisecond || got.CPUTime >= spun || got.OutOfMemory {
			c.Errorf("the busy turn: %+v\nthe quiet one: %+v", busy.Exit, got.Exit)
		}
	},
	"a single run takes input, signals and a folder": func(c check) {
		b := c.start("bash")
		const dir = "it's a\nfolder"
		b.write(dir+"/near.js", "module.exports = 'near'")
		b.prints(in(dir, bash("echo $LINENO; ls")), "1\nnear.js\n")
		b.prints(in(dir, javascript("console.log(require('./near'))")), "near\n")
		b.prints(in("/tmp", python("import os; print(os.getcwd())")), "/tmp\n")
		for _, missing := range []string{"missing", dir + "/near.js"} {
			_, err := b.Run(c.ctx, in(missing, bash("true")))
			c.wantError(missing, err, fs.ErrNotExist)
		}
		_, err := b.Run(c.ctx, concurrent(bash("true")))
		c.wantError("a concurrent run", err, fs.ErrInvalid)

		r := b.beginWith(func(ctx context.Context, cmd sandboxes.Command) (sandboxes.Outcome, error) {
			exit, err := b.Run(ctx, cmd)
			return sandboxes.Outcome{Exit: exit}, err
		}, bash(`trap 'echo parent' USR1; (trap 'echo child; exit' USR1; echo name?; read; echo hello $REPLY; while :; do sleep 0.01; done)
echo done; read`))
		r.awaits("name?\n")
		r.types("you\n")
		r.awaits("hello you\n")
		c.wantError("no terminal", r.Resize(c.ctx, sandboxes.WindowSize{Rows: 1, Cols: 1}), sandboxes.ErrUnsupported)
		c.wantError("no such signal", r.Signal(c.ctx, 65), fs.ErrInvalid)
		c.must(r.Signal(c.ctx, sigUSR1))
		r.awaits("child\nparent\ndone\n")
		c.must(r.Signal(c.ctx, sigTERM))
		r.ends(128 + sigTERM)
	},
	"a terminal": func(c check) {
		b := c.start("bash")
		r := b.begin(concurrent(withTerminal("env", "PS1=ready>", "bash", "--norc")))
		enter := func(line, answer string) {
			c.Helper()
			r.awaits("ready>")
			r.types(line + "\r")
			r.awaits(answer)
		}
		enter(`echo $TERM $(stty size) >&2`, "xterm-256color 30 100\r\n")
		enter(`echo by $((1 + 1)) names >/dev/tty; echo and $((1 + 2)) >$(tty)`, "by 2 names\r\nand 3\r\n")
		enter(`bash -c 'trap "stty size; exit" WINCH; echo $((6 * 7)); while :; do sleep 0.01; done'`, "42")
		c.must(r.Resize(c.ctx, sandboxes.WindowSize{Rows: 50, Cols: 132}))
		r.awaits("50 132")

		enter("sed -u s/ping/pong/", "\r\n")
		r.types("ping?\n")
		r.awaits("pong?")
		r.types("\x1a")
		r.awaits("Stopped")
		enter("fg", "s/ping/pong/")
		r.types("gone\x15pix\x7fng!\r")
		r.awaits("\npong!")
		r.types("half a line\x03")
		enter("echo status $?", "status 130")
		enter(`python3 -Sc 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b"#")'`, "[Errno")
		enter("exit 7", "exit")
		if got := r.ends(7); got.stderr != "" {
			c.Errorf("got %v", got)
		}

		got := b.turn(withTerminal("seq", "20000"))
		if !strings.HasSuffix(got.stdout, "\r\n20000\r\n") || strings.Count(got.stdout, "\r\n") != 20000 {
			c.Errorf("got %d bytes: %v", len(got.stdout), got)
		}
		count := withTerminal("wc", "-c")
		count.Stdin = strings.NewReader("one\ntwo")
		if got := b.turn(count); !strings.HasSuffix(got.stdout, "7\r\n") {
			c.Errorf("got %v", got)
		}
	},
}
