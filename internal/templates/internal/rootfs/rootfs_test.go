package rootfs_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

func stream(tb testing.TB, headers ...tar.Header) []byte {
	tb.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		if err := w.WriteHeader(&header); err != nil {
			tb.Fatal(err)
		}
	}
	w.Close()
	return out.Bytes()
}

func TestUnpackRefusesWhatIsNotCanonical(t *testing.T) {
	outside := t.TempDir()
	link := tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: outside}
	for name, headers := range map[string][]tar.Header{
		"through a link":    {link, {Name: "link/file"}},
		"over a link":       {link, {Name: "link"}},
		"absolute":          {{Name: filepath.Join(outside, "file")}},
		"upwards":           {{Name: "../file"}},
		"hard link outside": {{Typeflag: tar.TypeLink, Name: "file", Linkname: outside}},
		"device":            {{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}},
	} {
		if rootfs.Unpack(t.Context(), bytes.NewReader(stream(t, headers...)), t.TempDir()) == nil {
			t.Errorf("%s: unpacked", name)
		}
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("wrote %v outside", entries)
	}
}

// Whatever layer is accepted must give a stream that is its own canonical form.
func FuzzCanonicalFormIsFixed(f *testing.F) {
	f.Add("a", "/b/../c", "a/d", "e", "a/d")
	f.Add("a", "..", "a/a/.wh.a", "b", "a")
	f.Add("a", ".wh.b", "a/c", "d", "a")
	f.Fuzz(func(t *testing.T, link, target, file, hard, original string) {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target})
		_ = w.WriteHeader(&tar.Header{Name: file})
		_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: hard, Linkname: original})
		canonical := func(in []byte) ([]byte, error) {
			tree, err := rootfs.New(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer tree.Close()
			if err := tree.AddLayer(t.Context(), bytes.NewReader(in)); err != nil {
				return nil, err
			}
			var out bytes.Buffer
			if err := tree.WriteTar(t.Context(), &out); err != nil {
				t.Fatal(err)
			}
			return out.Bytes(), nil
		}
		first, err := canonical(layer.Bytes())
		if err != nil {
			return
		}
		if second, err := canonical(first); err != nil || !bytes.Equal(first, second) {
			t.Errorf("the canonical form changed: %v", err)
		}
		if err := rootfs.Unpack(t.Context(), bytes.NewReader(first), t.TempDir()); err != nil {
			t.Error(err)
		}
	})
}
