// Package pkgindex is a small package index for tests, which real pip and npm install from.
package pkgindex

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
)

// The paths of the two indexes. Every package has version 1.0.0.
const (
	PipPath = "/python/simple/"
	NPMPath = "/npm/"
)

// An Index serves packages to those who give Token, as a password or a bearer token.
type Index struct {
	// URL is http://127.0.0.1:port.
	URL   string
	Token string

	tb testing.TB

	mu       sync.Mutex
	wheels   map[string]string // a project's file name
	files    map[string][]byte
	filesURL string
}

// New starts an index that stops when the test ends.
func New(tb testing.TB) *Index {
	x := &Index{
		Token: "test" + rand.Text(), tb: tb,
		wheels: map[string]string{}, files: map[string][]byte{},
	}
	server := httptest.NewServer(x)
	tb.Cleanup(server.Close)
	x.URL = server.URL
	return x
}

// AddWheel publishes a Python project of the given files, which needs others.
func (x *Index) AddWheel(name string, files map[string]string, requires ...string) {
	info := name + "-1.0.0.dist-info/"
	files = maps.Clone(files)
	files[info+"WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"
	files[info+"RECORD"] = ""
	files[info+"METADATA"] = "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0.0\n"
	for _, other := range requires {
		files[info+"METADATA"] += "Requires-Dist: " + other + "\n"
	}
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for path, content := range files {
		w, err := archive.Create(path)
		x.check(err)
		_, err = io.WriteString(w, content)
		x.check(err)
	}
	x.check(archive.Close())
	x.mu.Lock()
	defer x.mu.Unlock()
	x.wheels[name] = name + "-1.0.0-py3-none-any.whl"
	x.files[x.wheels[name]] = wheel.Bytes()
}

// AddNPM publishes a Node package whose index.js is source.
func (x *Index) AddNPM(name, source string) {
	var tarball bytes.Buffer
	zipped := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(zipped)
	for path, content := range map[string]string{
		"index.js": source, "package.json": fmt.Sprintf(`{"name": %q, "version": "1.0.0"}`, name),
	} {
		x.check(archive.WriteHeader(&tar.Header{Name: "package/" + path, Mode: 0o644, Size: int64(len(content))}))
		_, err := io.WriteString(archive, content)
		x.check(err)
	}
	x.check(archive.Close())
	x.check(zipped.Close())
	x.mu.Lock()
	defer x.mu.Unlock()
	x.files[path.Base(name)+".tgz"] = tarball.Bytes()
}

func (x *Index) check(err error) {
	if err != nil {
		x.tb.Fatal(err)
	}
}

// MoveWheels makes the index link to wheels below url, where the test serves
// the handler that is returned. That host must be sent no credential.
func (x *Index) MoveWheels(url string) http.Handler {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.filesURL = url
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			x.tb.Error("the host of the index's files was sent a credential")
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		_, _ = w.Write(x.files[path.Base(r.URL.Path)])
	})
}

// ServeHTTP lets a test serve the same index elsewhere, as over TLS.
func (x *Index) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != x.Token && r.Header.Get("Authorization") != "Bearer "+x.Token {
		http.Error(w, "authentication required", http.StatusUnauthorized)
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	switch name := path.Base(r.URL.Path); {
	case x.files[name] != nil:
		_, _ = w.Write(x.files[name])
	case strings.HasPrefix(r.URL.Path, PipPath) && x.wheels[name] != "":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, `<!DOCTYPE html><a href="%s/python/files/%s#sha256=%x">%[2]s</a>`,
			x.filesURL, x.wheels[name], sha256.Sum256(x.files[x.wheels[name]]))
	case strings.HasPrefix(r.URL.Path, NPMPath) && x.files[name+".tgz"] != nil:
		x.describe(w, r, name+".tgz")
	default:
		http.NotFound(w, r)
	}
}

func (x *Index) describe(w http.ResponseWriter, r *http.Request, file string) {
	name := strings.TrimPrefix(r.URL.Path, NPMPath)
	scheme := "http"
	sum := sha512.Sum512(x.files[file])
	if r.TLS != nil {
		scheme = "https"
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{
		"name": name, "dist-tags": map[string]string{"latest": "1.0.0"},
		"versions": map[string]any{"1.0.0": map[string]any{"name": name, "version": "1.0.0", "dist": map[string]string{
			"tarball":   scheme + "://" + r.Host + NPMPath + name + "/-/" + file,
			"integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:]),
		}}},
	})
}
