package sandboxtest

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

func memory(megabytes int) func(*sandboxes.Spec) {
	return func(s *sandboxes.Spec) { s.Limits.MemoryMB = megabytes }
}

// outOfMemory checks that a program is stopped, and that what it printed first arrives.
func (c check) outOfMemory(source string) {
	c.Helper()
	got := c.start("python", memory(128)).run(python("import os, time\nprint('before')\n" + source))
	if !got.OutOfMemory || got.TimedOut || got.Code == 0 || got.stdout != "before\n" {
		c.Errorf("got %+v", got)
	}
}

// untilTimeout runs a command that prints and then hangs. A loaded machine may
// not get as far as the print, so it tries longer timeouts.
func (c check) untilTimeout(cmd sandboxes.Command) box {
	c.Helper()
	for cmd.Timeout = c.scaled(time.Second); ; cmd.Timeout *= 3 {
		b := c.start(cmd.Language)
		start := time.Now()
		got := b.run(cmd)
		if took := time.Since(start); !got.TimedOut || took < cmd.Timeout || took > cmd.Timeout+c.scaled(8*time.Second) {
			c.Fatalf("got %+v after %v, with a timeout of %v", got, took, cmd.Timeout)
		}
		if got.stdout == "started\n" {
			return b
		}
		if cmd.Timeout > c.scaled(20*time.Second) {
			c.Fatalf("what the program printed was lost: %+v", got)
		}
	}
}

var limitCases = cases{
	"timeout": func(c check) {
		c.untilTimeout(python("import time; print('started'); time.sleep(9999)"))
	},
	"a grandchild outlives the timeout": func(c check) {
		c.untilTimeout(bash(`trap '' TERM HUP; (setsid bash -c 'sleep 9999 & echo started; wait' &); sleep 9999`)).isEmpty()
	},
	"a background process": func(c check) {
		b := c.start("bash")
		b.prints(bash("sleep 9999 & echo started"), "started\n")
		b.isEmpty()
	},
	"memory within the limit": func(c check) {
		got := c.start("python", memory(128)).prints(python("import time; x = b'x' * (80 << 20); time.sleep(0.2)"), "")
		if got.PeakMemoryBytes < 70<<20 || got.PeakMemoryBytes > 512<<20 || got.CPUTime <= 0 {
			c.Errorf("got %+v", got.Exit)
		}
	},
	"memory in one process": func(c check) {
		c.outOfMemory("x = [b'x' * (4 << 20) + bytes([i]) for i in range(100)]\ntime.sleep(9999)")
	},
	"memory in 64 processes": func(c check) {
		c.outOfMemory(`
for _ in range(64):
    if os.fork() == 0:
        x = b"x" * (8 << 20)
        break
time.sleep(9999)`)
	},
	"processes": func(c check) {
		b := c.start("python", func(s *sandboxes.Spec) { s.Limits.Processes = 24 })
		got := b.run(python(`
import ctypes, os, resource, time
ctypes.CDLL(None).unshare(0x10000000)  # in a new user namespace it would be privileged
try:
    resource.setrlimit(resource.RLIMIT_NPROC, (9999, 9999))
except (OSError, ValueError):
    pass
for n in range(40):
    try:
        if os.fork() == 0:
            time.sleep(9999)
    except BlockingIOError:
        print(n, end="")
        break`))
		if n, _ := strconv.Atoi(got.stdout); n < 16 || n > 32 {
			c.Errorf("with a limit of 24, got %+v", got)
		}
	},
	"a fork loop": func(c check) {
		b, neighbour := c.start("python", func(s *sandboxes.Spec) { s.Limits.Processes = 24 }), c.start("bash")
		// The loop runs on until the neighbour has done its work.
		cmd := python(`
import os, time
while True:
    try:
        os.fork()
    except BlockingIOError:
        print("refused")
        time.sleep(0.05)`)
		cmd.Stdout = writerFunc(func([]byte) (int, error) {
			neighbour.prints(bash("/bin/echo fine"), "fine\n")
			return 0, errFull
		})
		_, err := b.Run(c.ctx, cmd)
		c.wantError("Run", err, errFull)
		b.isEmpty()
	},
	"disk": func(c check) {
		b := c.start("python", func(s *sandboxes.Spec) { s.Limits.DiskMB = 8 })
		b.prints(python(`
import errno, os
for folder in ".", os.environ["HOME"], "/tmp", "/dev/shm":
    try:
        with open(folder + "/big", "wb") as f:
            f.write(b"x" * (9 << 20))
    except OSError as e:
        print(errno.errorcode[e.errno])
    os.remove(folder + "/big")`), strings.Repeat("ENOSPC\n", 4))
		c.wantError("WriteFile", b.WriteFile(c.ctx, "big", 0o644, io.LimitReader(zeros{}, 32<<20)), sandboxes.ErrDiskFull)
		b.prints(bash("head -c 4M /dev/zero >fits && ls"), "fits\nmain.py\nmain.sh\n")
	},
	"files count once towards memory": func(c check) {
		b := c.start("bash", func(s *sandboxes.Spec) { s.Limits.MemoryMB, s.Limits.DiskMB = 128, 160 })
		b.prints(bash("dd if=/dev/zero of=file bs=1M count=72 status=none; sleep 0.3; echo alive"), "alive\n")
		b.prints(python(`
import mmap, os, time
mapped = mmap.mmap(os.open("file", os.O_RDWR), 0)
print(sum(mapped[::4096]), time.sleep(0.3))`), "0 None\n")
	},
	"forks share their memory": func(c check) {
		c.start("python", func(s *sandboxes.Spec) { s.Limits.MemoryMB = 128 }).prints(python(`
import os, time
shared = b"x" * (48 << 20)
for _ in range(3):
    if os.fork() == 0:
        time.sleep(0.3)
        os._exit(0)
print([os.wait()[1] for _ in range(3)])`), "[0, 0, 0]\n")
	},
	"CPU": func(c check) {
		// gVisor's CPU clock runs on while it is held back, so the program times
		// its own pauses. Load only adds to them: this cannot fail by chance.
		got := c.start("python", func(s *sandboxes.Spec) { s.Limits.CPUs = 0.25 }).run(python(`
import time
start = last = time.monotonic()
paused = 0
while last - start < 2:
    now = time.monotonic()
    if now - last > 0.0005:
        paused += now - last
    last = now
print(round(100 * paused / (last - start)), end="")`))
		if percent, _ := strconv.Atoi(got.stdout); percent < 40 {
			c.Errorf("on a quarter of a CPU it was paused for %d%% of the time: %+v", percent, got)
		}
	},
	"a pause harms no process": func(c check) {
		b := c.start("bash", func(s *sandboxes.Spec) { s.Limits.CPUs = 0.25 })
		b.prints(bash(`work() { while ((SECONDS < 2)); do /bin/echo | cat >/dev/null || return; done; }
work & work && wait $! && echo done`), "done\n")
		if !c.backend.Info().SoftLimits {
			return
		}
		// Soft limits stop processes. Here, without their timing, a child and
		// then orphans end while another process is stopped.
		b.prints(bash(`sleep 9999 & stopped=$!
until kill -STOP $stopped; read -r _ _ state _ </proc/$stopped/stat; [[ $state = T ]]; do :; done
/bin/true
for _ in 1 2 3; do orphan=$(sleep 0.05 & echo $!); while [[ -e /proc/$orphan ]]; do sleep 0.01; done; done
kill -0 $stopped && echo alive`), "alive\n")
	},
	"limits that make no sense": func(c check) {
		for what, change := range map[string]func(*sandboxes.Limits){
			"no memory":     func(l *sandboxes.Limits) { l.MemoryMB = 0 },
			"negative CPUs": func(l *sandboxes.Limits) { l.CPUs = -1 },
			"no processes":  func(l *sandboxes.Limits) { l.Processes = 0 },
			"no disk":       func(l *sandboxes.Limits) { l.DiskMB = 0 },
		} {
			spec := c.spec("")
			change(&spec.Limits)
			_, err := c.backend.Start(c.ctx, spec)
			c.wantError(what, err, sandboxes.ErrUnsupported)
		}
	},
	"soft limits need consent": func(c check) {
		spec := c.spec("")
		spec.Limits.AllowSoft = false
		s, err := c.backend.Start(c.ctx, spec)
		if err == nil {
			c.must(s.Close())
		}
		if soft := c.backend.Info().SoftLimits; soft && !errors.Is(err, sandboxes.ErrUnsupported) || !soft && err != nil {
			c.Errorf("soft limits are %v, and Start gave %v", soft, err)
		}
	},
}
