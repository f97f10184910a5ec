package launchtest

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
)

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func session(b *testing.B, backend sandboxes.Backend, limits sandboxes.Limits) sandboxes.Session {
	s, err := backend.Start(b.Context(), sandboxes.Spec{Limits: limits})
	must(b, err)
	return s.(sandboxes.Session)
}

// turn checks what a turn prints, and returns how long it took.
func turn(b *testing.B, s sandboxes.Session, language, code, want string) time.Duration {
	var stdout bytes.Buffer
	start := time.Now()
	outcome, err := s.Turn(b.Context(), sandboxes.Command{Language: language, Code: []byte(code), Stdout: &stdout, Timeout: time.Minute})
	took := time.Since(start)
	if err != nil || stdout.String() != want {
		b.Fatalf("%s printed %q: %+v, %v", code, &stdout, outcome, err)
	}
	return took
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// Turn reports the median time of a turn in an open session, beside Python with no sandbox at all.
func (open Opener) Turn(b *testing.B) {
	s, peer := session(b, open.Open(b, b.TempDir(), nil), Limits), Peer{Name: "python"}
	turn(b, s, "python", "total = 0", "")
	turn(b, s, "javascript", "let total = 0", "")
	var python, node, theirs []time.Duration
	for b.Loop() {
		for n := range 101 {
			want := fmt.Sprintln(len(python) + 1)
			time.Sleep(20 * time.Millisecond)
			python = append(python, turn(b, s, "python", "total += 1; print(total)", want))
			time.Sleep(20 * time.Millisecond)
			node = append(node, turn(b, s, "javascript", "console.log(++total)", want))
			took, err := peer.run(n)
			must(b, err)
			theirs = append(theirs, took)
		}
	}
	report(b, peer, median(python), median(theirs))
	b.ReportMetric(median(node), "sluice-javascript-ms")
}

// IdleSessions reports what each of many sessions with a Python kernel costs the
// host: the proportional memory of all its processes, the growth of the worker,
// and its share of a CPU.
func (open Opener) IdleSessions(b *testing.B, count int) {
	for b.Loop() {
		backend := open.Open(b, b.TempDir(), nil)
		before, _ := cost(os.Getpid())
		sessions := make([]sandboxes.Session, count)
		for i := range sessions {
			sessions[i] = session(b, backend, Limits)
			turn(b, sessions[i], "python", fmt.Sprintf("mine = %d", i), "")
		}
		const wait = 10 * time.Second
		time.Sleep(wait)
		_, cpuBefore := cost(os.Getpid())
		time.Sleep(wait)
		after, cpuAfter := cost(os.Getpid())
		var waking []time.Duration
		for i, s := range sessions {
			waking = append(waking, turn(b, s, "python", "print(mine)", fmt.Sprintln(i)))
		}
		b.ReportMetric(median(waking), "next-turn-ms")
		must(b, backend.Close())
		b.ReportMetric(0, "ns/op")
		b.ReportMetric((after-before)/float64(count), "MiB/session")
		b.ReportMetric(100*(cpuAfter-cpuBefore).Seconds()/wait.Seconds()/float64(count), "cpu-%/session")
	}
}

// cost adds up a process and all its descendants.
func cost(pid int) (mebibytes float64, cpu time.Duration) {
	// gVisor runs each thread of a program as a process. They share one address
	// space, which must count once.
	sameMemory := func(a, b int) bool {
		const compareMemory = 1
		order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), compareMemory, 0, 0, 0)
		return errno == 0 && order == 0
	}
	for family := []int{pid}; len(family) > 0; family = family[1:] {
		pid, dir := family[0], "/proc/"+strconv.Itoa(family[0])
		tasks, _ := filepath.Glob(dir + "/task/*")
		for _, task := range tasks {
			var nanos time.Duration
			text, _ := os.ReadFile(task + "/schedstat") // a thread may just have ended
			_, _ = fmt.Sscan(string(text), &nanos)
			cpu += nanos
			text, _ = os.ReadFile(task + "/children")
			for _, child := range strings.Fields(string(text)) {
				id, _ := strconv.Atoi(child)
				family = append(family, id)
			}
		}
		if !slices.ContainsFunc(family[1:], func(other int) bool { return sameMemory(pid, other) }) {
			mebibytes += kibibytes(dir+"/smaps_rollup", "Pss:") / 1024
		}
	}
	return mebibytes, cpu
}

func kibibytes(file, label string) (n float64) {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	_, _ = fmt.Sscan(rest, &n)
	return n
}

// LargeFile writes 1 GiB into a sandbox, saves it into a second and collects it
// from there. It reports each speed, and how far the worker grew.
func (open Opener) LargeFile(b *testing.B) {
	const size = 1 << 30
	backend, limits := open.Open(b, b.TempDir(), nil), Limits
	limits.DiskMB, limits.MemoryMB = 1100, 1200
	timed := func(name string, move func() error) {
		start := time.Now()
		must(b, move())
		b.ReportMetric(size/1e6/time.Since(start).Seconds(), name+"-MB/s")
	}
	for b.Loop() {
		first, second := session(b, backend, limits), session(b, backend, limits)
		must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // forgets the peak so far
		before := kibibytes("/proc/self/status", "VmHWM:")
		sent, received := crc32.NewIEEE(), crc32.NewIEEE()
		timed("in", func() error {
			return first.WriteFile(b.Context(), "large", 0o644, io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent))
		})
		timed("save-restore", func() error {
			r, w := io.Pipe()
			defer r.Close()
			go func() { w.CloseWithError(first.(sandboxes.Saver).Save(b.Context(), w)) }()
			return second.(sandboxes.Saver).Restore(b.Context(), r)
		})
		timed("out", func() error {
			return second.Collect(b.Context(), []string{"large"}, func(_ sandboxes.File, r io.Reader) error {
				_, err := io.Copy(received, r)
				return err
			})
		})
		if sent.Sum32() != received.Sum32() {
			b.Fatal("the file changed on its way")
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric((kibibytes("/proc/self/status", "VmHWM:")-before)/1024, "worker-growth-MiB")
		must(b, first.Close())
		must(b, second.Close())
	}
}
