package compare

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// The generated repository: about 4 MB of text that packs to half of that.
const sampleFiles, sampleLines = 500, 250

// serveRepository generates a repository below dir and serves it on loopback, for
// reading, until stop is called. The credential's URL is the repository's.
func serveRepository(ctx context.Context, dir string) (credential egress.GitCredential, stop func(), err error) {
	stop = func() {}
	git, err := exec.LookPath("git")
	if err != nil {
		return credential, stop, errors.New("git is not installed here, so no repository could be made: name one with --repo")
	}
	env := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}
	bare := filepath.Join(dir, "git", "sample.git")
	for _, args := range [][]string{{"init", "--bare", "--initial-branch=main", bare}, {"--git-dir", bare, "fast-import"}} {
		cmd := exec.CommandContext(ctx, git, args...)
		cmd.Env, cmd.Stdin = env, sampleHistory()
		if output, err := cmd.CombinedOutput(); err != nil {
			return credential, stop, fmt.Errorf("making a repository: %w: %.200s", err, output)
		}
	}
	token := rand.Text()
	credential = egress.GitCredential{Tenants: []string{"*"}, TokenFile: filepath.Join(dir, "token")}
	if err := os.WriteFile(credential.TokenFile, []byte(token), 0o600); err != nil {
		return credential, stop, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return credential, stop, err
	}
	backend := &cgi.Handler{
		Path:   git,
		Args:   []string{"http-backend"},
		Stderr: io.Discard,
		Env:    append(env, "GIT_PROJECT_ROOT="+filepath.Dir(bare), "GIT_HTTP_EXPORT_ALL=1"),
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		r.TransferEncoding = nil // Package cgi refuses a chunked body, which git reads to its end.
		backend.ServeHTTP(w, r)
	})}
	go server.Serve(listener) //nolint:errcheck // It returns only when it is closed.
	credential.URL = "http://" + listener.Addr().String() + "/sample.git"
	return credential, func() { _ = server.Close() }, nil
}

// sampleHistory is the same commit each time, in the form that `git fast-import` reads.
func sampleHistory() io.Reader {
	random := mathrand.New(mathrand.NewPCG(1, 2))
	history := bytes.NewBufferString("commit refs/heads/main\ncommitter Sluice <sluice@example.com> 0 +0000\ndata 0\n")
	for file := range sampleFiles {
		fmt.Fprintf(history, "M 644 inline folder-%d/file-%d.txt\ndata <<END\n", file%20, file)
		for range sampleLines {
			fmt.Fprintf(history, "%016x%016x\n", random.Uint64(), random.Uint64())
		}
		history.WriteString("END\n")
	}
	return history
}
