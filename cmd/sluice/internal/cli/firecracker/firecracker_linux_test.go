package firecracker_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	cli "github.com/sluice-run/sluice/cmd/sluice/internal/cli/firecracker"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
)

func TestPrepare(t *testing.T) {
	testenv.Tool(t, "mke2fs")
	t.Chdir(t.TempDir())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	importBase := func(shell string) {
		store, err := templates.Open("store", nil)
		must(errors.Join(err, os.MkdirAll("root/bin", 0o755), os.WriteFile("root/bin/sh", []byte(shell), 0o755)))
		_, err = store.Import(t.Context(), "base", "root", templates.Settings{})
		must(errors.Join(err, store.Close()))
	}
	prepare := func(want string, args ...string) []string {
		t.Helper()
		var out bytes.Buffer
		cmd := cli.Command(func(*cobra.Command) (firecracker.Config, *templates.Store, error) {
			store, err := templates.Open("store", nil)
			return firecracker.Config{Dir: "vms"}, store, err
		})
		cmd.SetArgs(append([]string{"prepare"}, args...))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		if err := cmd.ExecuteContext(t.Context()); !strings.Contains(out.String(), want) ||
			(err != nil) != strings.HasPrefix(want, "Error") {
			t.Errorf("%v printed %q (%v), want %q", args, &out, err, want)
		}
		disks, _ := filepath.Glob("vms/roots/*")
		return disks
	}

	importBase("first")
	must(os.WriteFile("vmlinux", []byte("\x7fELF"), 0o644))
	prepare("Error: root/bin/sh is no Linux kernel", "--kernel", "root/bin/sh")
	prepare("Error: a folder of modules needs", "--modules", "root")
	first := prepare("the root disk of base", "--kernel", "vmlinux")
	prepare(`Error: no such template: "bass"`, "bass")

	// The kernel is kept, and a new version's disk takes the old one's place.
	importBase("second")
	if second := prepare("the root disk of base"); len(first) != 1 || len(second) != 1 || first[0] == second[0] {
		t.Errorf("the disks were %v, and are %v", first, second)
	}
}
