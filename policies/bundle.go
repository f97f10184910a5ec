// Package policies holds the default Rego bundle and the engine that evaluates a bundle.
package policies

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/textfile"
)

// Limits of a bundle.
const (
	maxBundleBytes = 16 << 20
	maxBundleFiles = 2000
)

// A Bundle is the files of a standard OPA bundle by path: Rego, and data.yaml
// or data.json in any folder.
type Bundle map[string][]byte

//go:embed default
var defaultFiles embed.FS

// Default returns the bundle that applies when no other is given.
func Default() Bundle {
	files, err := fs.Sub(defaultFiles, "default")
	if err != nil {
		panic(err)
	}
	bundle, err := readFS(files)
	if err != nil {
		panic(err)
	}
	return bundle
}

// Load reads a bundle from a folder or a .tar.gz file. A byte-order mark, CRLF
// or a missing last newline makes no difference, to the digest either.
func Load(name string) (Bundle, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w (`sluice policy init %s` writes one)", err, name)
	}
	if info.IsDir() {
		return readFS(os.DirFS(name))
	}
	archive, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	bundle, err := Unpack(archive)
	if err != nil {
		return nil, fmt.Errorf("%s: %w (a policy is a folder, or a bundle made by `opa build`)", name, err)
	}
	return bundle, nil
}

func readFS(files fs.FS) (Bundle, error) {
	var b builder
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		// Hidden names are editors' scratch files, .git, or the inner links of a mounted ConfigMap.
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err != nil || hidden || entry.IsDir() || !belongs(name):
			return err
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return b.add(name, file)
	})
	return b.bundle, err
}

// Unpack reads what [Bundle.Pack] or `opa build` wrote.
func Unpack(archive io.Reader) (Bundle, error) {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return nil, err
	}
	var b builder
	for files := tar.NewReader(io.LimitReader(plain, 4*maxBundleBytes)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return b.bundle, nil
		}
		if err == nil && header.Typeflag == tar.TypeReg && belongs(header.Name) {
			err = b.add(path.Clean("/" + header.Name)[1:], files)
		}
		if err != nil {
			return nil, err
		}
	}
}

func belongs(name string) bool {
	return path.Ext(name) == ".rego" || slices.Contains([]string{"data.yaml", "data.yml", "data.json"}, path.Base(name))
}

type builder struct {
	bundle Bundle
	size   int
}

func (b *builder) add(name string, content io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(content, maxBundleBytes+1))
	if err != nil {
		return err
	}
	b.size += len(data)
	if b.size > maxBundleBytes || len(b.bundle) == maxBundleFiles {
		return fmt.Errorf("at %s the policy passes the limit of %d MiB and %d files", name, maxBundleBytes>>20, maxBundleFiles)
	}
	if b.bundle == nil {
		b.bundle = Bundle{}
	}
	data = textfile.Clean(data)
	if !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	b.bundle[name] = data
	return nil
}

// Paths returns the bundle's paths in order.
func (b Bundle) Paths() []string { return slices.Sorted(maps.Keys(b)) }

// Digest names the bundle by its paths and their content, as "sha256:…".
func (b Bundle) Digest() string {
	hash := sha256.New()
	for _, name := range b.Paths() {
		fmt.Fprintf(hash, "%s\x00%d\x00%s", name, len(b[name]), b[name])
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// Pack returns the bundle as the .tar.gz that OPA reads.
func (b Bundle) Pack() ([]byte, error) {
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	files := tar.NewWriter(packed)
	for _, name := range b.Paths() {
		if err := files.WriteHeader(&tar.Header{Name: "/" + name, Mode: 0o644, Size: int64(len(b[name]))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(b[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(files.Close(), packed.Close())
	return archive.Bytes(), err
}
