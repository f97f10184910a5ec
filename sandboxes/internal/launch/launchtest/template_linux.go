package launchtest

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
)

// Limits are Sluice's defaults.
var Limits = sandboxes.Limits{MemoryMB: 1024, CPUs: 1, Processes: 256, DiskMB: 512, AllowSoft: true}

// Output runs a command in a sandbox of its own, and returns what it printed.
func Output(tb testing.TB, backend sandboxes.Backend, template string, cmd sandboxes.Command) string {
	tb.Helper()
	s, err := backend.Start(tb.Context(), sandboxes.Spec{Template: template, Language: cmd.Language, Limits: Limits})
	if err != nil {
		tb.Fatal(err)
	}
	defer s.Close()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if exit, err := s.Run(tb.Context(), cmd); err != nil || exit.Code != 0 {
		tb.Fatalf("got %+v, %v\n%s%s", exit, err, &stdout, &stderr)
	}
	return stdout.String()
}

type oneTemplate sandboxes.Template

func (t oneTemplate) Resolve(context.Context, string) (sandboxes.Template, error) {
	return sandboxes.Template(t), nil
}

// Template runs a language that a template adds, in a root that holds only bash.
func (open Opener) Template(t *testing.T) {
	root := t.TempDir()
	libraries, err := exec.Command("ldd", "/bin/bash").Output()
	for _, dir := range []string{"/dev", "/proc", "/tmp", sandboxes.WorkDir, sandboxes.HomeDir} {
		err = errors.Join(err, os.MkdirAll(root+dir, 0o755))
	}
	for _, path := range regexp.MustCompile(`/\S+`).FindAllString("/bin/bash "+string(libraries), -1) {
		content, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, os.MkdirAll(root+filepath.Dir(path), 0o755), os.WriteFile(root+path, content, 0o755))
	}
	if err = errors.Join(err, os.Chmod(root, 0o755)); err != nil {
		t.Fatal(err)
	}
	list := func() (paths []string) {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { paths = append(paths, path); return nil })
		return paths
	}
	before := list()

	backend := open.Open(t, t.TempDir(), oneTemplate{
		Name: "tiny", Root: root, Env: []string{"END=!"},
		Languages: []sandboxes.Language{{
			Name: "shout", File: "main.txt",
			Run: []string{"bash", "-c", `text=$(<main.txt); echo "${text^^} $1$END" /usr/bin/*`, "main"},
		}},
	})
	got := Output(t, backend, "tiny", sandboxes.Command{Language: "shout", Code: []byte("hello"), Args: []string{"you"}})
	if want := "HELLO you! /usr/bin/*\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	_, err = backend.Start(t.Context(), sandboxes.Spec{Template: "tiny", Language: "python", Limits: Limits})
	if !errors.Is(err, sandboxes.ErrUnsupported) || !strings.Contains(err.Error(), "needs python3") {
		t.Errorf("a language with no interpreter gave %v", err)
	}
	if after := list(); !slices.Equal(before, after) {
		t.Errorf("the template changed from %q to %q", before, after)
	}
}
