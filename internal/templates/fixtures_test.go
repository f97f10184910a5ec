package templates_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/templates"
)

// An entry is "dir/", "name -> symlink", "name => hard link" or "name: text".
// Files below a bin folder are programs.
func archive(t *testing.T, entries ...string) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		header := &tar.Header{Typeflag: tar.TypeDir, Name: entry, Mode: 0o700, Uid: 7, ModTime: fileTime}
		text := ""
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, " => "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if header.Name, text, ok = strings.Cut(entry, ": "); ok {
			header.Typeflag, header.Size, header.Mode = tar.TypeReg, int64(len(text)), 0o602
			if strings.Contains(header.Name, "bin/") {
				header.Mode = 0o6700
			}
		}
		must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(text))
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

var fileTime = time.Unix(1_700_000_000, 0)

const shell = "bin/sh: a shell"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

func open(t *testing.T, dir string, remote templates.Remote) *templates.Store {
	t.Helper()
	store, err := templates.Open(dir, remote)
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func add(t *testing.T, store *templates.Store, name string, entries ...string) templates.Manifest {
	t.Helper()
	m, err := store.ImportArchive(t.Context(), name, bytes.NewReader(archive(t, entries...)), templates.Settings{})
	must(t, err)
	return m
}

func root(t *testing.T, store *templates.Store, name string) string {
	t.Helper()
	template, err := store.Resolve(t.Context(), name)
	must(t, err)
	return template.Root
}

// wantFiles checks the text of files below a root. Empty text means no such file.
func wantFiles(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join(root, name))
		if string(got) != want || (want == "") != os.IsNotExist(err) {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}

// stored counts a store's blobs, roots and temporary files.
func stored(t *testing.T, dir string) (n int) {
	t.Helper()
	for _, folder := range []string{"blobs", "roots", "tmp"} {
		entries, err := fs.ReadDir(os.DirFS(dir), folder)
		must(t, err)
		n += len(entries)
	}
	return n
}
