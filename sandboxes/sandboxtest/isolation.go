package sandboxtest

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
)

// attempt is Python that prints the name of each action that succeeds.
const attempt = `
import ctypes, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def attempt(name, action):
    try:
        if action() != -1:
            print(name)
    except OSError:
        pass
`

var isolationCases = cases{
	"an ordinary user": func(c check) {
		c.prints(python(attempt+`
print(os.getuid(), os.getgid(), [g for g in os.getgroups() if g != 1000 and g != 65534])
print([int(l.split()[1], 16) for l in open("/proc/self/status") if l.startswith(("CapEff", "CapPrm"))])
print("no new privileges:", libc.prctl(39, 0, 0, 0, 0))
attempt("setuid", lambda: os.setuid(0))
attempt("mount", lambda: libc.mount(b"none", b"/tmp", b"tmpfs", 0, None))
attempt("chroot", lambda: os.chroot("/tmp"))
for folder in "/", "/usr", "/usr/bin", "/etc", "/dev", "/home":
    attempt("write in " + folder, lambda: open(folder + "/probe", "w"))
`), "1000 1000 []\n[0, 0]\nno new privileges: 1\n")
	},
	"nothing of the host": func(c check) {
		file := filepath.Join(c.TempDir(), "host-file")
		c.must(os.WriteFile(file, nil, 0o644))
		cmd := python(attempt + `
attempt("host file", lambda: os.stat(sys.argv[1]))
attempt("shadow", lambda: open("/etc/shadow"))
print(os.listdir("/home"))
print([v for v in os.environ.values() if v == sys.argv[2]])
print([p for p in os.listdir("/proc") if p.isdigit() and sys.argv[3] in open(f"/proc/{p}/cmdline").read().split("\0")[0]])
`)
		cmd.Args = []string{file, os.Getenv("PATH"), filepath.Base(os.Args[0])}
		c.prints(cmd, "['sandbox']\n[]\n[]\n")
	},
	"nothing of a neighbour": func(c check) {
		c.start("bash").prints(bash("touch a ~/a /tmp/a /dev/shm/a"), "")
		c.prints(bash("ls a ~/a /tmp/a /dev/shm/a; true"), "")
	},
	"no network": func(c check) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		defer listener.Close()
		cmd := python(attempt + `
attempt("the host's loopback", lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))))
print([line for line in open("/proc/net/route").readlines()[1:] if not line.startswith("lo")])
print([name for _, name in socket.if_nameindex() if name.startswith(("e", "veth", "w"))])
`)
		cmd.Args = []string{strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}
		c.prints(cmd, "[]\n[]\n")
	},
	"the agent cannot be reached": func(c check) {
		c.prints(python(attempt+`
print([fd for fd in range(64) if libc.fcntl(fd, 1) != -1])
for task in os.listdir("/proc/1/task"):
    attempt("trace", lambda: libc.ptrace(16, int(task), None, None))
def open_foreign(path, mode):
    found = os.fstat(os.open(path, mode | os.O_NONBLOCK))
    # gVisor lets these links be followed to what the program could open anyway.
    if any(os.path.samestat(found, os.stat(own)) for own in (".", os.environ["HOME"], 0, 1, 2)):
        raise FileExistsError(path)
    # So are the figures in /proc, which the agent may just be reading.
    if "/fd/" in path and mode == os.O_RDONLY and found.st_dev == os.stat("/proc").st_dev and found.st_mode & 4:
        raise FileExistsError(path)
for name in "mem", *(f"fd/{n}" for n in range(32)):
    for mode in os.O_RDONLY, os.O_WRONLY:
        attempt(name, lambda: open_foreign("/proc/1/" + name, mode))
attempt("take the proxy port", lambda: socket.create_server(("127.0.0.1", 3128), reuse_port=True))
`), "[0, 1, 2]\n")
	},
	"the agent survives every signal": func(c check) {
		b := c.start("python")
		b.prints(python(`
import ctypes, os
libc = ctypes.CDLL(None)
for task in map(int, os.listdir("/proc/1/task")):
    for signal in range(1, 65):
        libc.kill(task, signal)
        libc.sigqueue(task, signal, 0)
        libc.tgkill(1, task, signal)
print("sent")`), "sent\n")
		// Its defences are not inherited.
		b.prints(python(`
import signal
print([s for s in signal.valid_signals() if signal.getsignal(s) == signal.SIG_IGN and s not in (signal.SIGPIPE, signal.SIGXFSZ)])
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))`), "[]\nset()\n")
	},
}
