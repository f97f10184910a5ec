package sandboxtest

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

func withRoot(spec *sandboxes.Spec) { spec.Root = true }

// startRoot starts a sandbox that has root, or skips the case.
func (c check) startRoot(changes ...func(*sandboxes.Spec)) box {
	c.Helper()
	if !c.backend.Info().Root {
		c.Skip("the back end has no root")
	}
	return c.start("bash", append(changes, withRoot)...)
}

// changeRoot makes a change of each kind, to what the template has and to what it lacks.
const changeRoot = `set -e
echo mine >mine; ln mine ~/linked
sudo bash -ec '
mkdir -p /app/data; echo one >/app/one; ln /app/one /app/hard; ln -s one /app/soft; chown -h 7:8 /app/soft
chown 33:34 /app/data; chmod 2750 /app/data; echo tool >/usr/bin/tool; chown 5:6 /usr/bin/tool; chmod 4711 /usr/bin/tool
echo added >>/etc/hosts; rm /etc/hostname /usr/bin/yes /node_modules; mv /usr/bin/tac /usr/bin/moved
rm -r /usr/share/base-files; mkdir /usr/share/base-files; echo only >/usr/share/base-files/only
rm /usr/bin/tty; mkdir /usr/bin/tty; echo roots >roots; chmod 600 roots'`

const describeRoot = `sudo bash -c '
stat -c "%n %F %a %u:%g %h" /app/{one,hard,soft} /usr/bin/{tool,moved} roots mine; stat -c "%n %F %a %u:%g" /app/data /usr/bin/tty
cat /app/soft /usr/bin/tool roots; tail -1 /etc/hosts; ls /usr/share/base-files
for gone in /etc/hostname /usr/bin/{yes,tac} /node_modules; do [[ -e $gone || -L $gone ]] && echo $gone; done; true'`

const changedRoot = `/app/one regular file 644 0:0 2
/app/hard regular file 644 0:0 2
/app/soft symbolic link 777 7:8 1
/usr/bin/tool regular file 4711 5:6 1
/usr/bin/moved regular file 755 0:0 1
roots regular file 600 0:0 1
mine regular file 644 1000:1000 2
/app/data directory 2750 33:34
/usr/bin/tty directory 755 0:0
one
tool
roots
added
only
`

// onTerminal runs sudo on a terminal: it answers a prompt, and then presses Ctrl-C.
const onTerminal = `
import os, pty
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("sudo", ["sudo", "sh", "-c", 'printf "name? "; read name; [ -t 1 ] && echo "$name is $(id -u)."; exec sleep 1000'])
def until(text, seen=b""):
    while text not in seen:
        seen += os.read(terminal, 100)
    return seen
until(b"? ")
os.write(terminal, b"ann\r")
print(until(b".").split())
os.write(terminal, b"\3")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`

var rootCases = cases{
	"it is given only if asked for, or is refused": func(c check) {
		c.prints(bash(`sudo -n true 2>/dev/null || mkdir /app 2>/dev/null || echo neither`), "neither\n")
		if !c.backend.Info().Root {
			spec := c.spec("bash")
			spec.Root = true
			_, err := c.backend.Start(c.ctx, spec)
			c.wantError("Start", err, sandboxes.ErrUnsupported)
		}
	},
	"sudo": func(c check) {
		b := c.startRoot()
		b.prints(bash(`export MINE=kept https_proxy=gateway
id -u; mkdir /app 2>/dev/null || sudo mkdir /app; stat -c %U /app
sudo sh -c 'echo "$HOME $USER $SUDO_UID $PWD [$MINE] $https_proxy"; exit 7'; echo $?
sudo -E A=b sh -c 'echo $MINE $A'
sudo -u nobody sh -c 'id -u; sudo true' 2>&1
sudo -i echo '$HOME' '$PWD' 'a  "b"'
echo piped | sudo tee /etc/piped | tr a-z A-Z
sudo missing 2>&1; echo $?`), `1000
root
/root root 1000 /workspace [] gateway
7
kept b
65534
sudo: only the sandbox's own user may use sudo
/root /root a  "b"
PIPED
sudo: missing: command not found
1
`)
		b.prints(python(`
import subprocess
def signalled(script, number):
    p = subprocess.Popen(["sudo", "sh", "-c", script], stdout=subprocess.PIPE)
    p.stdout.readline()
    p.send_signal(number)
    return p.stdout.read(), p.wait()
print(signalled("trap 'echo caught; exit 3' TERM; echo; while :; do sleep 0.01; done", 15))
print(signalled("echo; exec sleep 1000", 3), signalled("echo; sleep 1000", 9))`), "(b'caught\\n', 3)\n(b'', -3) (b'', -9)\n")
		b.prints(python(onTerminal), "[b'ann', b'ann', b'is', b'0.']\n-2\n")
		b.isEmpty()
		c.startRoot().prints(bash("ls /app /etc/piped 2>/dev/null; true"), "")
	},
	"root stays within the sandbox's limits": func(c check) {
		b := c.startRoot(func(s *sandboxes.Spec) { s.Limits.DiskMB = 16 })
		b.write("probe.py", attempt+`
import resource, stat
print(os.getuid())
attempt("mount", lambda: libc.mount(b"none", b"/tmp", b"tmpfs", 0, None))
attempt("namespace", lambda: libc.unshare(0x10000000))
attempt("device", lambda: os.mknod("/dev/disk", stat.S_IFBLK, os.makedev(254, 16)) or open("/dev/disk"))
attempt("raise a limit", lambda: libc.setrlimit(resource.RLIMIT_NPROC, (ctypes.c_long * 2)(-1, -1)))
attempt("kernel setting", lambda: open("/proc/sys/kernel/hostname", "w"))
attempt("trace", lambda: libc.ptrace(16, 1, None, None))
attempt("memory", lambda: open("/proc/1/mem", "rb"))
attempt("program", lambda: os.chmod("/.sluice/sudo", 0o555))
for fd in range(32):
    attempt("stream", lambda: stat.S_ISSOCK(os.fstat(os.open(f"/proc/1/fd/{fd}", os.O_RDWR | os.O_NONBLOCK)).st_mode) or -1)
attempt("move the workspace", lambda: os.rename("/workspace", "/elsewhere"))
print([name for name in os.listdir("/dev") if name in ("mem", "kmem", "port", "kmsg") or name.startswith("vd")])
for signal in 1, 2, 9, 15, 19:
    libc.kill(1, signal)
for name in "/usr/large", "/large":
    attempt("overfill", lambda: open(name, "wb").write(bytes(17 << 20)))
    os.remove(name)`)
		b.prints(bash("sudo python3 probe.py"), "0\n[]\n")

		b.gives(bash("sudo -b sleep 9001"), "")
		b.cancels(bash(`sudo setsid -f sleep 9002; sudo sh -c 'sleep 9003 & echo started; wait'`))
		b.sleepers("9001")

		// The agent hands /dev/null to a shell, and a link there could lead to the agent's own memory or stream.
		b.gives(bash("touch bait; sudo ln -sf /workspace/bait /dev/null 2>refused || rm bait"), "")
		_, _ = as[sandboxes.Session](b).Turn(c.ctx, inShell("main", "true")) // It may well not start.
		b.gives(bash(`for fd in /proc/[0-9]*/fd/1; do [[ ! $fd -ef bait ]] || echo opened; done`), "")
	},
	"what root has changed is saved": func(c check) {
		b, objects := c.startRoot(), newShelf()
		b.prints(bash(changeRoot+"\n"+describeRoot), changedRoot)
		var tree sandboxes.Tree
		for range 2 { // A sandbox that was restored saves the changes as its own.
			tree, _ = b.saveTree(tree, objects)
			b = c.startRoot()
			c.must(as[sandboxes.TreeSaver](b).RestoreTree(c.ctx, tree, objects))
		}
		b.prints(bash(describeRoot), changedRoot)
		if objects.written > 1<<20 {
			c.Errorf("the saves took %d bytes, so they hold some of the template", objects.written)
		}

		var layer bytes.Buffer
		c.must(as[sandboxes.RootExporter](b).ExportRoot(c.ctx, &layer))
		files := filesOfTar(c, &layer)
		for _, want := range []string{"app/hard=one\n", "app/soft->one", "usr/bin/tool=tool\n", "usr/bin/.wh.yes=", ".wh.node_modules="} {
			if !slices.Contains(files, want) {
				c.Errorf("the layer lacks %q: %.100q", want, files)
			}
		}
		if i := slices.IndexFunc(files, func(f string) bool { return strings.Contains(f, "roots=") || strings.Contains(f, "sudo->") }); i >= 0 {
			c.Errorf("the layer has %q", files[i])
		}
	},
	"the user can have another name": func(c check) {
		named := func(s *sandboxes.Spec) { s.Login, s.Root = "user", c.backend.Info().Root }
		b, objects := c.start("bash", named), newShelf()
		b.write(sandboxes.HomeDir+"/written", "by the host\n")
		tree, _ := b.saveTree(sandboxes.Tree{}, objects)
		b = c.start("bash", named)
		c.must(as[sandboxes.TreeSaver](b).RestoreTree(c.ctx, tree, objects))
		b.prints(bash("echo $USER; cd; pwd -P; cat written /home/sandbox/written"), "user\n/home/user\nby the host\nby the host\n")
		if c.hasOneDisk() {
			b.prints(bash("id -un; id -gn; echo ~user"), "user\nuser\n/home/user\n")
		}
	},
	"files move between the folders": func(c check) {
		if !c.hasOneDisk() {
			c.Skip("each folder is a file system of its own")
		}
		c.prints(python(`
import os
os.makedirs("/tmp/folder/inner")
places = "/tmp/folder", os.path.expanduser("~/folder"), "/workspace/folder", "/tmp/again"
for old, new in zip(places, places[1:]):
    os.rename(old, new)
print(os.listdir("/tmp/again"))`), "['inner']\n")
	},
	"files need not fit in memory": func(c check) {
		if c.backend.Info().HostDiskMB == 0 {
			c.Skip("files are kept in memory")
		}
		b := c.start("bash", func(s *sandboxes.Spec) { s.Limits.MemoryMB, s.Limits.DiskMB = 48, 128 })
		b.gives(bash("dd if=/dev/zero of=large bs=1M count=96 conv=fsync status=none; sleep 0.1; stat -c %s large"), "100663296\n")
		if use, ok := as[sandboxes.DiskUser](b).DiskUse(); !ok || use.Total < use.Free || use.Free <= 0 {
			c.Errorf("got %+v, %v", use, ok)
		}
		c.must(b.Close())
		if use, ok := as[sandboxes.DiskUser](b).DiskUse(); ok {
			c.Errorf("after Close: %+v", use)
		}
	},
}

// hasOneDisk is false where an engine makes the mounts, and the agent can make none.
func (c check) hasOneDisk() bool { return c.backend.Info().Name != "docker" }

// filesOfTar describes each file as name=content, and each link as name->target.
func filesOfTar(c check, from io.Reader) (files []string) {
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		c.must(err)
		content, err := io.ReadAll(archive)
		c.must(err)
		if header.Linkname != "" {
			files = append(files, header.Name+"->"+header.Linkname)
		} else if header.Typeflag == tar.TypeReg {
			files = append(files, header.Name+"="+string(content))
		}
	}
}
