package sandboxtest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A turned is how a turn ended, and what it wrote.
type turned struct {
	sandboxes.Outcome
	stdout, stderr string
}

// value returns the last expression's value as text.
func (t turned) value() string {
	for _, bundle := range t.Results {
		if bundle.Main {
			return string(bundle.Data["text/plain"])
		}
	}
	return ""
}

func (t turned) String() string {
	return fmt.Sprintf("%+v, state lost: %v, value: %.200q, error: %.2000q\nstdout: %.2000q\nstderr: %.2000s",
		t.Exit, t.StateLost, t.value(), fmt.Sprint(t.Error), t.stdout, t.stderr)
}

// as returns one of a sandbox's optional abilities, all of which the suite needs.
func as[T any](b box) T {
	b.c.Helper()
	ability, ok := b.Sandbox.(T)
	if !ok {
		b.c.Fatalf("a %T is not a %T", b.Sandbox, (*T)(nil))
	}
	return ability
}

func (b box) turn(cmd sandboxes.Command) turned {
	b.c.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	outcome, err := as[sandboxes.Session](b).Turn(b.c.ctx, cmd)
	got := turned{outcome, stdout.String(), stderr.String()}
	if err != nil {
		b.c.Fatalf("Turn: %v\n%s\n%v", err, cmd.Code, got)
	}
	return got
}

// gives checks that a turn succeeds, and that its output and value together are exactly this.
func (b box) gives(cmd sandboxes.Command, want string) turned {
	b.c.Helper()
	got := b.turn(cmd)
	if got.Code != 0 || got.StateLost || got.Error != nil || got.stdout+got.value() != want {
		b.c.Fatalf("%s\ngot %v\nwant %q", cmd.Code, got, want)
	}
	return got
}

// cancels cancels a turn once it has printed something.
func (b box) cancels(cmd sandboxes.Command) sandboxes.Outcome {
	b.c.Helper()
	ctx, cancel := context.WithCancel(b.c.ctx)
	defer cancel()
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = onOutput(cancel), &stderr
	outcome, err := as[sandboxes.Session](b).Turn(ctx, cmd)
	if outcome.StateLost {
		b.c.Logf("canceled: %v", turned{Outcome: outcome, stderr: stderr.String()})
	}
	if !errors.Is(err, context.Canceled) || errors.Is(err, sandboxes.ErrLost) {
		b.c.Fatalf("%s\ngot %+v, %v, %v", cmd.Code, outcome.Exit, outcome.Error, err)
	}
	return outcome
}

// sleepers checks which "sleep N" processes there are, once those wanted have started.
func (b box) sleepers(want string) {
	b.c.Helper()
	b.prints(bash(`list() { for p in /proc/[0-9]*; do
		{ read -rd '' name; read -rd '' n; } 2>/dev/null <$p/cmdline && [[ $name = sleep ]] && echo $n
	done 2>/dev/null | sort; }
	for n in `+want+`; do until list | grep -q $n; do :; done; done
	echo $(list)`), want+"\n")
}

// dial waits for a server to come up.
func (b box) dial(port int) net.Conn {
	b.c.Helper()
	for {
		conn, err := as[sandboxes.Dialer](b).Dial(b.c.ctx, port)
		if !errors.Is(err, sandboxes.ErrRefused) {
			b.c.must(err)
			b.c.Cleanup(func() { conn.Close() })
			deadline, _ := b.c.ctx.Deadline()
			b.c.must(conn.SetDeadline(deadline))
			return conn
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// echoes checks that a connection leads to [echoServer].
func (c check) echoes(conn net.Conn) {
	c.Helper()
	data := noise(600 << 10)
	go func() {
		_, _ = conn.Write(data) // a failure shows in what comes back
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, data) {
		c.Errorf("%d of %d bytes came back: %v", len(got), len(data), err)
	}
}

var echoServer = python(`
import socket, threading
def serve(listener):
    while True:
        with listener.accept()[0] as conn:
            while data := conn.recv(65536):
                conn.sendall(data)
threading.Thread(target=serve, args=[socket.create_server(("127.0.0.1", 8000))]).start()`)

var sessionCases = cases{
	"an interrupt kills only what the turn started": func(c check) {
		b := c.start("bash")
		b.gives(bash("echo mine >main.sh; mkfifo go; sleep 9001 & (read <go; sleep 9002 & (sleep 9003 &); echo >go; wait) &"), "")
		b.cancels(bash(`trap '' INT TERM; echo >go; read <go; sleep 9004 & (setsid sleep 9005 &); echo started; sleep 9006`))
		b.gives(bash("cat main.sh; ls"), "mine\ngo\nmain.sh\n")
		b.prints(bash("sleep 9007 &"), "")
		b.sleepers("9001 9002 9003")

		b.gives(python("import subprocess as s; x = 1; p = s.Popen(['sleep', '9008'])"), "")
		if b.cancels(python("s.Popen(['sleep', '9009'], start_new_session=True); s.run('echo started; sleep 9010', shell=True); x = 2")).StateLost {
			c.Error("the variables were lost")
		}
		b.gives(python("x"), "1")
		stubborn := python("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print('started')\nwhile True: signal.pause()")
		if !b.cancels(stubborn).StateLost {
			c.Error("a kernel that ignores the interrupt was kept")
		}
		b.gives(python("'x' in globals()"), "False")
		b.sleepers("9001 9002 9003 9008")

		slow := bash("sleep 9011")
		slow.Timeout = 100 * time.Millisecond
		if got := b.turn(slow); !got.TimedOut || got.StateLost {
			c.Errorf("got %v", got)
		}
		b.sleepers("9001 9002 9003 9008")
	},
	"a turn puts nothing in the working folder": func(c check) {
		b := c.start("bash")
		b.gives(bash(`cd "$(dirname "$0")"; ls -A; [ "${BASH_SOURCE[0]}" = "$0" ] && echo "$PWD $LINENO"`), "/workspace 1\n")
	},
	"output between turns": func(c check) {
		b := c.start("bash")
		b.gives(bash("mkfifo go; (read <go; echo out; echo err >&2; echo >go; read <go; seq 200000; echo >go) &"), "")
		b.prints(bash("echo >go; read <go"), "")
		// What was still in the pipe may come a turn later.
		await := func(end string) (all turned) {
			for !strings.HasSuffix(all.stdout, end) || all.stderr == "" {
				got := b.turn(bash("true"))
				all.stdout, all.stderr = all.stdout+got.stdout, all.stderr+got.stderr
			}
			return all
		}
		if got := await("\n"); got.stdout != "out\n" || got.stderr != "err\n" {
			c.Errorf("got %v", got)
		}
		b.prints(bash("echo >go; read <go"), "")
		got := await("\n200000\n")
		if len(got.stdout) > 400<<10 || strings.IndexByte(got.stdout, '\n') != 6 || !strings.Contains(got.stderr, "were dropped") {
			c.Errorf("got %d bytes: %v", len(got.stdout), got)
		}
	},
	"memory": func(c check) {
		b := c.start("python", memory(160))
		b.gives(python("open('kept', 'w').close()"), "")
		got := b.turn(python("import time; x = [b'x' * (4 << 20) + bytes([i]) for i in range(44)]; time.sleep(9999)"))
		if !got.OutOfMemory || !got.StateLost {
			c.Errorf("got %v", got)
		}
		b.gives(python("import os; os.listdir()"), "['kept']")

		// The limit holds between turns too. The connection ends when the hog is killed.
		b.gives(bash(`python3 -c '
import socket, time
conn = socket.create_server(("", 8000)).accept()
x = [b"x" * (4 << 20) + bytes([i]) for i in range(44)]
time.sleep(9999)' &`), "")
		_, err := io.ReadAll(b.dial(8000))
		c.must(err)
		b.prints(bash("ls kept"), "kept\n")
	},
	"ports": func(c check) {
		b := c.start("python")
		dialer := as[sandboxes.Dialer](b)
		for port, want := range map[int]error{
			8000: sandboxes.ErrRefused, 3128: sandboxes.ErrRefused, 0: fs.ErrInvalid, 1 << 16: fs.ErrInvalid,
		} {
			_, err := dialer.Dial(c.ctx, port)
			c.wantError(fmt.Sprint("port ", port), err, want)
		}
		b.gives(echoServer, "")
		c.echoes(b.dial(8000))
		for range 300 { // more than may be open at once
			b.dial(8000).Close()
		}

		// A turn that is itself the server.
		said := make(chan string, 1)
		go func() {
			defer close(said)
			for c.ctx.Err() == nil {
				if conn, err := dialer.Dial(c.ctx, 8001); err == nil {
					line, _ := bufio.NewReader(conn).ReadString('\n')
					said <- line
					conn.Close()
					return
				}
				time.Sleep(20 * time.Millisecond)
			}
		}()
		b.gives(python(`socket.create_server(("", 8001)).accept()[0].sendall(b"hello\n")`), "")
		if got := <-said; got != "hello\n" {
			c.Errorf("got %q", got)
		}
	},
	"a session tells whether it is at rest, and takes any weight": func(c check) {
		b := c.start("python")
		c.must(as[sandboxes.Weigher](b).Weigh(0))
		c.must(as[sandboxes.Weigher](b).Weigh(1))
		b.gives(python(`held = b"x" * (40 << 20)`), "")
		if mb, resting, err := as[sandboxes.Rester](b).Resting(c.ctx); mb < 40 || !resting || err != nil {
			c.Errorf("with 40 MB in a variable: %d MB, at rest %v, %v", mb, resting, err)
		}
		b.gives(bash("sleep 9003 &"), "")
		if _, resting, err := as[sandboxes.Rester](b).Resting(c.ctx); resting || err != nil {
			c.Errorf("with a process in the background: at rest %v, %v", resting, err)
		}
	},
	"saved files": func(c check) {
		const look = `python3 -c '
import os, sys
for top in ".", os.environ["HOME"]:
    for at, folders, files in sorted(os.walk(top)):
        for path in sorted(os.path.join(at, name) for name in folders + files):
            s = os.lstat(path)
            print(ascii(path), oct(s.st_mode), s.st_uid, s.st_mtime_ns, os.path.isdir(path) or s.st_size)
'; cksum a/big; readlink link; stat -c %h hard`
		first, second := c.start("bash"), c.start("python")
		first.gives(bash(`set -e; mkdir -p a/locked empty ~/.local; head -c 1M /dev/urandom >a/big; ln a/big hard; ln -s /etc link
echo 1 >a/locked/file; chmod 0 a/locked/file a/locked; printf 2 >$'\xff'; chmod 751 $'\xff'; touch -d 2001-02-03 ~/.local/old; echo 3 >/tmp/not`), "")
		command := sandboxes.Command{Args: []string{"bash", "-c", look}}
		want := first.turn(command).stdout
		var saved bytes.Buffer
		c.must(as[sandboxes.Saver](first).Save(c.ctx, &saved))
		c.must(as[sandboxes.Saver](second).Restore(c.ctx, bytes.NewReader(saved.Bytes())))
		first.gives(command, want)
		second.gives(command, want)
		second.gives(bash("chmod 700 a/locked a/locked/file; cat a/locked/file; ls /tmp"), "1\n")
		if !strings.Contains(want, ".local/old") || saved.Len() > 1<<20+10<<10 {
			c.Errorf("saved %d bytes of\n%s", saved.Len(), want)
		}

		third := as[sandboxes.Saver](c.start("bash"))
		for _, size := range []int{0, 5, saved.Len() / 2} {
			c.wantError("a cut stream", third.Restore(c.ctx, bytes.NewReader(saved.Bytes()[:size])), fs.ErrInvalid)
		}
		c.wantError("a writer that fails",
			as[sandboxes.Saver](first).Save(c.ctx, writerFunc(func([]byte) (int, error) { return 0, errFull })), errFull)
		first.gives(bash("truncate -s 1T sparse"), "")
		c.wantError("a huge sparse file", as[sandboxes.Saver](first).Save(c.ctx, io.Discard), sandboxes.ErrDiskFull)
	},
	"a folder that turns into a link": func(c check) {
		b := c.start("python")
		b.gives(python(`
import os, threading
os.mkdir("/tmp/outside"); open("/tmp/outside/f", "w").write("OUTSIDE")
os.mkdir("real"); open("real/f", "w").write("inside"); os.symlink("/tmp/outside", "link")
def swap():
    while True:
        for name in "real", "link":
            try:
                os.rename(name, "d"); os.rename("d", name)
            except OSError:  # the host has made a folder of that name
                os.rename("d", os.urandom(8).hex())
threading.Thread(target=swap).start()`), "")
		var seen bytes.Buffer
		for range 40 {
			c.must(b.Collect(c.ctx, []string{"*/f"}, func(_ sandboxes.File, r io.Reader) error {
				_, err := io.Copy(&seen, r)
				return err
			}))
			c.must(as[sandboxes.Saver](b).Save(c.ctx, &seen))
			if err := b.WriteFile(c.ctx, "d/new", 0o644, strings.NewReader("")); err != nil {
				c.wantError("WriteFile", err, fs.ErrInvalid)
			}
		}
		if strings.Contains(seen.String(), "OUTSIDE") {
			c.Error("a file was read through the link")
		}
		b.gives(bash("ls /tmp/outside"), "f\n")
	},
}
