// Package githost is a git host for tests: git's own HTTP backend on loopback, behind authentication, with LFS
// downloads.
package githost

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// An Authorizer says whether a token may read, or write, the repository "owner/name".
type Authorizer func(token, repository string, write bool) bool

// A Host serves repositories at URL + "/owner/name.git". Their default branch is main.
type Host struct {
	// URL is http://127.0.0.1:port.
	URL string
	// Token opens every repository, until [Host.Authorize] is called.
	Token string

	tb        testing.TB
	git, root string

	mu        sync.Mutex
	authorize Authorizer
	requests  []string
	lfs       map[string]string
	lfsTicket string
}

// New starts a host that stops when the test ends.
func New(tb testing.TB) *Host {
	tb.Helper()
	h := &Host{
		Token: "test" + rand.Text(), tb: tb, git: testenv.Tool(tb, "git"), root: tb.TempDir(),
		lfs: map[string]string{}, lfsTicket: "Ticket " + rand.Text(),
	}
	h.authorize = func(token, _ string, _ bool) bool { return token == h.Token }
	server := httptest.NewServer(h)
	tb.Cleanup(server.Close)
	h.URL = server.URL
	return h
}

// Authorize replaces the check of tokens.
func (h *Host) Authorize(a Authorizer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.authorize = a
}

// Requests returns "METHOD path" for each request so far.
func (h *Host) Requests() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.requests)
}

// Dir returns the folder of a bare repository.
func (h *Host) Dir(repository string) string { return filepath.Join(h.root, repository+".git") }

// Create makes an empty repository, passing options to git init, and returns its URL.
func (h *Host) Create(repository string, options ...string) string {
	h.tb.Helper()
	h.run(h.root, "", slices.Concat([]string{
		"init", "--quiet", "--bare", "--initial-branch=main", "--template=",
	}, options, []string{h.Dir(repository)})...)
	h.Git(repository, "config", "uploadpack.allowFilter", "true")
	return h.URL + "/" + repository + ".git"
}

// Commit adds a commit that writes files to the main branch, creating the
// repository if need be, and returns its id.
func (h *Host) Commit(repository string, files map[string]string) string {
	h.tb.Helper()
	if _, err := os.Stat(h.Dir(repository)); err != nil {
		h.Create(repository)
	}
	var changes strings.Builder
	for path, content := range files {
		fmt.Fprintf(&changes, "M 100644 inline %s\ndata %d\n%s\n", path, len(content), content)
	}
	return h.Import(repository, changes.String())
}

// Import adds a commit to the main branch from file commands of git fast-import.
func (h *Host) Import(repository, changes string) string {
	h.tb.Helper()
	from := ""
	if tip := h.Ref(repository, "refs/heads/main"); tip != "" {
		from = "from " + tip + "\n"
	}
	h.run(h.Dir(repository), "commit refs/heads/main\ncommitter Test <test@localhost> now\ndata 7\nChange\n"+from+changes,
		"fast-import", "--quiet", "--date-format=now")
	return h.Ref(repository, "refs/heads/main")
}

// Ref returns the object that a full ref names, or "" if there is no such ref.
func (h *Host) Ref(repository, ref string) string {
	h.tb.Helper()
	return h.Git(repository, "for-each-ref", "--format=%(objectname)", ref)
}

// Git runs git in a bare repository and returns its output, trimmed.
func (h *Host) Git(repository string, args ...string) string {
	h.tb.Helper()
	return h.run(h.Dir(repository), "", args...)
}

var isolated = []string{
	"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_COMMITTER_NAME=Test",
	"GIT_COMMITTER_EMAIL=test@localhost",
}

func (h *Host) run(dir, stdin string, args ...string) string {
	h.tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(h.git, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), isolated...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		h.tb.Fatalf("git %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// LFS stores content and returns the pointer file to commit in its place.
func (h *Host) LFS(content string) string {
	oid := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lfs[oid] = content
	return fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", oid, len(content))
}

// LFSTicket returns the Authorization header that LFS downloads need.
func (h *Host) LFSTicket() string { return h.lfsTicket }

// ServeHTTP lets a test serve the same repositories elsewhere, as over TLS.
func (h *Host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	oid, download := strings.CutPrefix(r.URL.Path, "/storage/")
	h.mu.Lock()
	h.requests = append(h.requests, r.Method+" "+r.URL.Path)
	authorize, content := h.authorize, h.lfs[oid]
	h.mu.Unlock()

	parts := strings.SplitN(r.URL.Path+"//", "/", 4)
	repository := parts[1] + "/" + strings.TrimSuffix(parts[2], ".git")
	_, token, _ := r.BasicAuth()
	switch {
	case download && r.Header.Get("Authorization") == h.lfsTicket:
		_, _ = io.WriteString(w, content)
	case download || !authorize(token, repository, strings.HasSuffix(r.RequestURI, "git-receive-pack")):
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		http.Error(w, "authentication required", http.StatusUnauthorized)
	case strings.HasSuffix(r.URL.Path, "/info/lfs/objects/batch"):
		h.batch(w, r)
	default:
		h.backend(w, r)
	}
}

func (h *Host) backend(w http.ResponseWriter, r *http.Request) {
	// CGI has no chunked bodies.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	(&cgi.Handler{
		Path: h.git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: append([]string{"GIT_PROJECT_ROOT=" + h.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"}, isolated...),
	}).ServeHTTP(w, r)
}

func (h *Host) batch(w http.ResponseWriter, r *http.Request) {
	var message struct {
		Objects []map[string]any `json:"objects"`
	}
	if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	for _, object := range message.Objects {
		object["actions"] = map[string]any{"download": map[string]any{
			"href":   fmt.Sprintf("%s://%s/storage/%s", scheme, r.Host, object["oid"]),
			"header": map[string]string{"Authorization": h.lfsTicket},
		}}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(message)
}
