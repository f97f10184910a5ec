package firecracker

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

func TestTheGuest(t *testing.T) {
	dir, left := t.TempDir(), census{}
	b := mustOpen(t, prepared(t, dir))
	grant := limits
	grant.CPUs = 1.5
	sandbox, err := b.Start(t.Context(), sandboxes.Spec{Limits: grant, Egress: echoLine})
	must(t, err)
	for _, test := range []struct{ language, code, want string }{
		{"python", "print(6 * 7)", "42\n"},
		{"c", `int puts(const char *); int main() { return puts("compiled") < 0; }`, "compiled\n"},
		{
			"bash",
			`echo $UID $HOSTNAME $(nproc) $(tr '\0' ' ' </proc/1/cmdline) $(ls /sys/class/net) $(</proc/sys/kernel/modules_disabled)`,
			"1000 sandbox 2 /init vsock lo 1\n",
		},
		{
			"bash",
			`grep -cE '^/dev/vd. /usr ext4 ro,nosuid' /proc/mounts; cat /sys/block/vd?/ro | sort; cat /dev/vda /dev/vdb 2>&1 | grep -c denied`,
			"1\n0\n1\n2\n",
		},
		{"bash", `head -c 10M /dev/zero >a && ! head -c 10M /dev/zero >/tmp/b && rm a /tmp/b && echo one disk`, "one disk\n"},
		{"bash", `exec 3<>/dev/tcp/127.0.0.1/3128; echo hello >&3; cat <&3`, "hello\n"},
		{"python", "print(len(b'x' * (220 << 20)) >> 20)", "220\n"},
	} {
		if got := output(t, sandbox, test.language, test.code); got != test.want {
			t.Errorf("%s\nprinted %q, want %q", test.code, got, test.want)
		}
	}
	exit, err := sandbox.Run(t.Context(), sandboxes.Command{
		Language: "python", Code: []byte("x = [bytes([i]) * (4 << 20) for i in range(200)]"),
	})
	if err != nil || !exit.OutOfMemory {
		t.Errorf("past the memory limit: %+v, %v", exit, err)
	}

	session := sandbox.(sandboxes.Session)
	for _, code := range []string{
		"import socket; server = socket.create_server(('', 8000)); open('kept', 'w').write('in the archive')", "server.fileno()",
	} {
		got, err := session.Turn(t.Context(), sandboxes.Command{Language: "python", Code: []byte(code)})
		if err != nil || len(got.Results) != 1 {
			t.Errorf("%s: got %+v, %v", code, got, err)
		}
	}
	conn, err := sandbox.(sandboxes.Dialer).Dial(t.Context(), 8000)
	must(t, err)
	conn.Close()
	var saved strings.Builder
	if err := sandbox.(sandboxes.Saver).Save(t.Context(), &saved); err != nil || !strings.Contains(saved.String(), "in the archive") {
		t.Errorf("saved %d bytes: %v", saved.Len(), err)
	}

	if len(left.take(dir)) == 0 {
		t.Fatal("the census misses a live machine")
	}
	must(t, sandbox.Close())
	if found := left.take(dir); len(found) > 0 {
		t.Errorf("left behind: %v", found)
	}
}

func TestCopiesOfASnapshotAreFresh(t *testing.T) {
	dir := t.TempDir()
	config := prepared(t, dir)
	config.MaxSnapshots = 1
	b := mustOpen(t, config)
	template, err := config.template(t.Context(), "")
	must(t, err)
	shape, err := shapeFor(rootDisk(dir, template), limits)
	must(t, err)
	resumed := func() int {
		jails, _ := filepath.Glob(filepath.Join(b.dir.Path, "*", "*", "root", memoryFile))
		return len(jails)
	}
	for range 2 {
		if b.snapshotFor(shape) != "" {
			t.Fatal("a snapshot was there before it was in demand")
		}
	}
	awaitSnapshots(t, b)

	drawn := map[string]bool{}
	for n := 1; n <= 2; n++ {
		before := time.Now()
		fields := strings.Fields(output(t, mustStart(t, b, limits), "bash",
			"ls /tmp; touch /tmp/mine; echo $EPOCHSECONDS $SRANDOM$SRANDOM $(</proc/sys/kernel/random/boot_id)"))
		if resumed() != n || len(fields) != 3 {
			t.Fatalf("%d of %d machines resumed, and the last printed %v: %v", resumed(), n, fields, b.snapshots.lastFailure())
		}
		// An emulated clock runs at its own pace, so only its start is exact.
		if now, _ := strconv.ParseInt(fields[0], 10, 64); now < before.Unix() || now > time.Now().Add(time.Hour).Unix() {
			t.Errorf("the guest's time is %v, and it started at %v", time.Unix(now, 0), before)
		}
		for _, value := range fields[1:] {
			if drawn[value] {
				t.Errorf("two machines drew %s", value)
			}
			drawn[value] = true
		}
	}

	// A snapshot that does not load costs a boot and a warning, not the execution.
	must(t, os.Truncate(filepath.Join(b.snapshotFor(shape), stateFile), 10))
	if got := output(t, mustStart(t, b, limits), "bash", "echo booted"); got != "booted\n" || b.snapshotFor(shape) != "" {
		t.Errorf("printed %q, or kept the snapshot", got)
	}
	if warnings := strings.Join(b.Warnings(t.Context()), "\n"); !strings.Contains(warnings, "/snapshot/load") {
		t.Errorf("warnings: %s", warnings)
	}
}

func TestFailedStartsLeaveNothing(t *testing.T) {
	dir, left := t.TempDir(), census{}
	config := prepared(t, dir)
	config.MaxSnapshots = -1
	fails := func(ctx context.Context, b *backend, limits sandboxes.Limits, want error, text string) {
		t.Helper()
		if _, err := b.Start(ctx, sandboxes.Spec{Limits: limits}); !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %v and %q", err, want, text)
		}
		if found := left.take(dir); len(found) > 0 {
			t.Errorf("left behind: %v", found)
		}
	}

	b := mustOpen(t, config)
	for wait := time.Millisecond; wait < 100*time.Millisecond; wait *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		if sandbox, err := b.Start(ctx, sandboxes.Spec{Limits: limits}); err == nil {
			must(t, sandbox.Close())
		}
		fails(ctx, b, sandboxes.Limits{MemoryMB: 1, CPUs: 33, Processes: 1, DiskMB: 1}, sandboxes.ErrUnsupported, "at most 32")
		cancel()
	}

	// Init says why it gave up.
	template, err := config.template(t.Context(), "")
	must(t, err)
	must(t, install(rootDisk(dir, template), func(temp string) error { return os.WriteFile(temp, make([]byte, 1<<20), 0o600) }))
	fails(t.Context(), b, limits, sandboxes.ErrUnavailable, "sluice-agent: mount /root")

	config.Jailer = "/bin/false"
	fails(t.Context(), mustOpen(t, config), limits, sandboxes.ErrUnavailable, "ended before it was ready")

	// A machine that neither answers nor ends is given up, though the caller would wait for ever.
	config.Jailer, config.bootTimeout = filepath.Join(t.TempDir(), "jailer"), 100*time.Millisecond
	must(t, os.WriteFile(config.Jailer, []byte("#!/bin/sh\nexec /bin/sleep 9999\n"), 0o755))
	fails(t.Context(), mustOpen(t, config), limits, sandboxes.ErrUnavailable, "not ready within 100ms")

	config.Dir = t.TempDir()
	if _, err := New(config); !errors.Is(err, sandboxes.ErrUnavailable) || !strings.Contains(err.Error(), "sluice firecracker prepare") {
		t.Errorf("without a kernel: %v", err)
	}
	if err := Prepare(t.Context(), config, Kernel{File: "prepare.go"}, nil, io.Discard); err == nil {
		t.Error("prepared a kernel from a file that is none")
	}
}

func TestCrash(t *testing.T) {
	left := census{}
	sandboxtest.Crash(t,
		func(dir string) sandboxes.Backend {
			config := prepared(t, dir)
			config.MaxSnapshots = -1
			return mustOpen(t, config)
		},
		func(dir string) []string {
			folders, _ := filepath.Glob(filepath.Join(dir, runDir, "*"))
			return append(left.take(dir), folders...)
		}, sandboxtest.TimeScale(timeScale()))
}
