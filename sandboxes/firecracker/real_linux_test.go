package firecracker

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

// TestRealFirecracker holds what the stand-in cannot show, or only too slowly.
func TestRealFirecracker(t *testing.T) {
	if os.Getenv(realVariable) == "" {
		t.Skipf("set %s to the path of firecracker, on a host with KVM", realVariable)
	}
	scale := sandboxtest.TimeScale(timeScale())
	t.Run("jail", testJail)
	b := mustOpen(t, prepared(t, t.TempDir()))
	t.Run("cold", func(t *testing.T) { sandboxtest.Run(t, b, scale) })
	t.Run("warm", func(t *testing.T) { sandboxtest.Run(t, b, scale, sandboxtest.Warm()) })
	awaitSnapshots(t, b)
	t.Run("leaks", func(t *testing.T) {
		left := census{}
		sandboxtest.Leaks(t, b, 28, func() []string { return left.take(b.config.Dir) }, scale)
	})
}

var emulated = flag.Bool("emulated", false, "run the whole conformance suite on the stand-in, which is slow")

func TestConformanceOnTheStandIn(t *testing.T) {
	if !*emulated {
		t.Skip("pass -emulated")
	}
	sandboxtest.Run(t, mustOpen(t, prepared(t, t.TempDir())), sandboxtest.TimeScale(timeScale()), sandboxtest.Warm())
}

// testJail looks at the Firecracker process from the host.
func testJail(t *testing.T) {
	b := mustOpen(t, prepared(t, t.TempDir()))
	mustStart(t, b, limits)
	var process string
	for _, found := range (census{}).take(b.config.Dir) {
		// KVM's kernel threads are in the cgroup too, and have no arguments.
		if args, _ := os.ReadFile(filepath.Dir(found) + "/cmdline"); len(args) > 0 {
			process = filepath.Dir(found)
		}
	}
	status, err := os.ReadFile(process + "/status")
	must(t, err)
	user := strconv.Itoa(b.config.FirstUser + 1)
	for _, want := range []string{
		"Uid:" + strings.Repeat("\t"+user, 4), "Gid:" + strings.Repeat("\t"+user, 4), "CapEff:\t0000000000000000",
	} {
		if !strings.Contains(string(status), want) {
			t.Errorf("no %q in\n%s", want, status)
		}
	}
	for _, namespace := range []string{"mnt", "net", "pid", "ipc"} {
		ours, _ := os.Readlink("/proc/self/ns/" + namespace)
		if theirs, err := os.Readlink(fmt.Sprintf("%s/ns/%s", process, namespace)); err != nil || theirs == ours {
			t.Errorf("it shares the host's %s namespace (%v)", namespace, err)
		}
	}
	_, disk := os.Stat(process + "/root/" + rootFile)
	if _, etc := os.Stat(process + "/root/etc"); disk != nil || etc == nil {
		t.Errorf("its root is not the jail: %v, %v", disk, etc)
	}
}
