package templates_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func image(t *testing.T, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.Config(empty.Image, v1.Config{Env: []string{"HOME=/root", "MODE=image", "KEPT=yes"}})
	must(t, err)
	for _, data := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		must(t, err)
		img, err = mutate.AppendLayers(img, layer)
		must(t, err)
	}
	return img
}

func tarOf(t *testing.T, dir string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "folder.tar")
	must(t, exec.Command(testenv.Tool(t, "tar"), "-C", dir, "-cf", file, ".").Run())
	return file
}

func TestEveryFormOfAnImageGivesTheSameTemplate(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	img := image(t,
		archive(t, shell, "usr/lib/", "lib -> /usr/lib", "gone: x", "app/old: x", "app/sub/old: x", "first: linked"),
		archive(t, ".wh.gone: ", "app/sub/new: new", "app/.wh..wh..opq: ", "lib/through: link", "second => first", "first: replaced"),
	)
	other := image(t, archive(t, shell, "wrong: platform"))
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: other, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}},
	)

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/team/app:1")
	must(t, err)
	must(t, remote.WriteIndex(ref, index))
	saved := filepath.Join(t.TempDir(), "saved")
	must(t, tarball.WriteToFile(saved, ref, img))
	folder, err := layout.Write(t.TempDir(), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index}))
	must(t, err)

	store := open(t, t.TempDir(), nil)
	digests := map[string]bool{}
	for form, source := range map[string]string{
		"registry": ref.String(), "saved": saved, "layout": string(folder), "layout-tar": tarOf(t, string(folder)),
	} {
		m, err := store.Import(t.Context(), form, source, templates.Settings{Env: map[string]string{"MODE": "settings"}})
		must(t, err)
		digests[m.Digest] = true
		if want := []string{"KEPT=yes", "MODE=settings"}; !slices.Equal(m.Env, want) {
			t.Errorf("%s: env %v, want %v", form, m.Env, want)
		}
		wantFiles(t, root(t, store, form), map[string]string{
			"gone": "", "app/old": "", "app/sub/old": "", "wrong": "", "manifest.json": "",
			"app/sub/new": "new", "usr/lib/through": "link", "first": "replaced", "second": "linked",
		})
	}
	if len(digests) != 1 {
		t.Errorf("digests differ: %v", digests)
	}

	_, err = store.Import(t.Context(), "absent", server.Listener.Addr().String()+"/team/app:2", templates.Settings{})
	wantError(t, err, "MANIFEST_UNKNOWN")

	layers, err := img.Layers()
	must(t, err)
	digest, err := layers[1].Digest()
	must(t, err)
	must(t, os.WriteFile(filepath.Join(string(folder), "blobs", "sha256", digest.Hex), archive(t, "swapped: x"), 0o644))
	_, err = store.Import(t.Context(), "swapped", string(folder), templates.Settings{})
	wantError(t, err, "layer 2: the content does not match its digest")
}

func TestEveryFormOfARootGivesTheSameTemplate(t *testing.T) {
	store := open(t, t.TempDir(), nil)
	want := add(t, store, "plain", shell, "a: same", "b => a", "link -> /a").Digest

	reordered := archive(t, "./link -> /a", "./b: same", "/a: same", "bin/", shell)
	var gzipped bytes.Buffer
	w := gzip.NewWriter(&gzipped)
	_, _ = w.Write(reordered)
	must(t, w.Close())
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	for form, data := range map[string][]byte{"gzip": gzipped.Bytes(), "zstd": encoder.EncodeAll(reordered, nil)} {
		m, err := store.ImportArchive(t.Context(), form, bytes.NewReader(data), templates.Settings{})
		if err != nil || m.Digest != want {
			t.Errorf("%s: %s, %v; want %s", form, m.Digest, err, want)
		}
	}
	folder := root(t, store, "plain")
	for form, source := range map[string]string{"folder": folder, "tar": tarOf(t, folder)} {
		if m, err := store.Import(t.Context(), form, source, templates.Settings{}); err != nil || m.Digest != want {
			t.Errorf("%s: %s, %v; want %s", form, m.Digest, err, want)
		}
	}
	if add(t, store, "other", shell, "a: sane", "b => a", "link -> /a").Digest == want {
		t.Error("other content has the same digest")
	}
	m, err := store.Import(t.Context(), "env", folder, templates.Settings{Env: map[string]string{"A": "b"}})
	if err != nil || m.Digest == want {
		t.Errorf("another environment has the same digest, or failed: %v", err)
	}
}

func TestLinksCannotLeadOutOfATemplate(t *testing.T) {
	outside := t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "passwd"), []byte("private:x:1:1\n"), 0o600))
	store := open(t, t.TempDir(), nil)
	add(t, store, "links", shell,
		"absolute -> "+outside, "absolute/one: 1",
		"relative -> "+strings.Repeat("../", 30)+outside, "relative/two: 2",
		"etc -> "+outside, "home -> "+outside, "workspace -> "+outside)
	dir := root(t, store, "links")

	wantFiles(t, outside, map[string]string{"passwd": "private:x:1:1\n", "one": "", "two": "", "hosts": "", "sandbox": ""})
	wantFiles(t, filepath.Join(dir, outside), map[string]string{"passwd": "sandbox:x:1000:1000::/home/sandbox:/bin/sh\n"})
	for _, point := range []string{"home", "workspace"} {
		if info, err := os.Lstat(filepath.Join(dir, point)); err != nil || !info.IsDir() {
			t.Errorf("/%s is not a folder", point)
		}
	}
}

func TestATemplateIsReadableAndInertWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	store := open(t, t.TempDir(), nil)
	add(t, store, "modes", shell, "private/", "private/file: x", "etc/shadow: hashes", "tmp/litter: x", "caf\xe9: latin",
		"usr/bin/python3: python", "etc/passwd: root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh")
	dir := root(t, store, "modes")
	for name, want := range map[string]fs.FileMode{
		".": fs.ModeDir | 0o755, "private": fs.ModeDir | 0o755, "private/file": 0o644, "bin/sh": 0o755,
	} {
		info, err := os.Stat(filepath.Join(dir, name))
		must(t, err)
		if info.Mode() != want || !info.IsDir() && !info.ModTime().Equal(fileTime) {
			t.Errorf("%s has mode %v and time %v, want %v and %v", name, info.Mode(), info.ModTime(), want, fileTime)
		}
	}
	wantFiles(t, dir, map[string]string{
		"etc/shadow": "", "tmp/litter": "", "usr/bin/python": "python", "caf\xe9": "latin",
		"etc/passwd": "root:x:0:0::/root:/bin/sh\nsandbox:x:1000:1000::/home/sandbox:/bin/sh\n",
	})
}

func TestBadArchivesAreRefusedAndLeaveNothing(t *testing.T) {
	whole := archive(t, shell, "big: "+strings.Repeat("x", 4096))
	for want, data := range map[string][]byte{
		`a path with ".."`:       archive(t, shell, "../escape: x"),
		"no file of the archive": archive(t, shell, "stolen => /etc/passwd"),
		"loop of links":          archive(t, shell, "a -> b", "b -> a", "a/file: x"),
		"leads through a file":   archive(t, shell, "bin/sh/file: x"),
		"path of over":           archive(t, shell, strings.Repeat("d/", 20_000)+"file: x"),
		"bytes long":             archive(t, shell, strings.Repeat("n", 300)+": x"),
		"no root file system":    archive(t, "rootfs/"+shell),
		"unexpected EOF":         whole[:3000],
		"not a whole tar":        bytes.Repeat([]byte("text\n"), 200),
		"xz: ":                   []byte("\xfd7zXZ\x00 and the rest"),
		"holds 2 images":         archive(t, `manifest.json: [{"Config":"a"},{"Config":"b"}]`),
		"file does not exist":    archive(t, `manifest.json: [{"Config":"/etc/passwd"}]`),
	} {
		dir := t.TempDir()
		_, err := open(t, dir, nil).ImportArchive(t.Context(), "bad", bytes.NewReader(data), templates.Settings{})
		wantError(t, err, want)
		if n := stored(t, dir); n != 0 {
			t.Errorf("%s: %d files are left", want, n)
		}
	}
}

func TestAMissingFileIsNotTakenForAnImage(t *testing.T) {
	_, err := open(t, t.TempDir(), nil).Import(t.Context(), "typo", filepath.Join(t.TempDir(), "rootfs"), templates.Settings{})
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestPackagesAndLanguagesAreRecorded(t *testing.T) {
	m := add(t, open(t, t.TempDir(), nil), "listed", shell, "usr/local/bin/python3: x",
		"var/lib/dpkg/status: Package: git\nStatus: install ok installed\nVersion: 1:2.0\n\nPackage: old\nStatus: "+
			"deinstall ok config-files\nVersion: 1\n",
		"lib/apk/db/installed: P:musl\nV:1.2-r0\n", "usr/local/lib/python3.13/site-packages/six-1.16.0.dist-info/")
	if want := []string{"apk:musl@1.2-r0", "deb:git@1:2.0", "pypi:six@1.16.0"}; !slices.Equal(m.Packages, want) {
		t.Errorf("packages %v, want %v", m.Packages, want)
	}
	if !slices.Equal(m.Runs, []string{"python"}) {
		t.Errorf("runs %v, want python alone", m.Runs)
	}
}
