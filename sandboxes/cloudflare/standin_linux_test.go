package cloudflare_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	esbuild "github.com/evanw/esbuild/pkg/api"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

const (
	key = "made-up-for-the-stand-in"
	// sleepAfter is how long a container outlasts its last request.
	sleepAfter = 10 * time.Minute
	bakedAgent = "/opt/sluice-agent"
)

// A service is Cloudflare's own bridge, with a stand-in for the containers behind it.
type service struct {
	*standin.Server
	fleet *standin.Fleet
	agent []byte
}

// newService takes the Worker's SANDBOX_API_KEY.
func newService(t *testing.T, secret string) *service {
	agent, err := os.ReadFile(testenv.Agent(t))
	if err != nil {
		t.Fatal(err)
	}
	s := &service{fleet: standin.NewFleet(t), agent: agent}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{id}/{action}", s.container)
	// It must outlast the test's context, since sandboxes are closed after that.
	node := standin.Node(context.WithoutCancel(t.Context()), t, bundle(t), "CONTAINERS="+standin.Serve(t, mux).URL, "KEY="+secret)
	node.Stderr = os.Stderr
	stdin, inErr := node.StdinPipe()
	stdout, outErr := node.StdoutPipe()
	if err := errors.Join(inErr, outErr, node.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(stdin.Close(), node.Wait()); err != nil {
			t.Errorf("the bridge: %v", err)
		}
	})
	line, readErr := bufio.NewReader(stdout).ReadString('\n')
	address, err := url.Parse(strings.TrimSpace(line))
	if err = errors.Join(readErr, err); err != nil {
		t.Fatalf("the bridge did not start: %v", err)
	}
	s.Server = standin.Serve(t, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address) }, FlushInterval: -1,
		ErrorLog: log.New(io.Discard, "", 0),
	})
	return s
}

// bundle does what wrangler does: the package's imports do not load in Node as they are.
func bundle(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "bridge.cjs")
	result := esbuild.Build(esbuild.BuildOptions{
		EntryPoints: []string{"testdata/bridge.mjs"}, Outfile: file, Bundle: true, Write: true, Platform: esbuild.PlatformNode,
		NodePaths: []string{standin.Packages(t)}, Alias: map[string]string{"cloudflare:workers": "./testdata/workers.mjs"},
	})
	if len(result.Errors) > 0 {
		t.Fatal(result.Errors[0].Text)
	}
	return file
}

// container serves the calls of the Sandbox object in testdata/bridge.mjs.
func (s *service) container(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Command, Path string
		Content       []byte
	}
	_ = json.NewDecoder(r.Body).Decode(&body) // most calls have none
	var err error
	switch m, action := s.fleet.Get(r.PathValue("id")), r.PathValue("action"); {
	case action == "start":
		err = s.start(r.PathValue("id"))
	case action == "state":
		standin.JSON(w, http.StatusOK, map[string]string{"status": map[bool]string{true: "healthy", false: "stopped"}[m != nil]})
	case m == nil:
		err = errors.New("the container is not running")
	case action == "destroy":
		s.fleet.Delete(m.ID)
	case action == "write":
		m.SetLifetime(sleepAfter)
		err = m.WriteFile(body.Path, bytes.NewReader(body.Content), 0)
	case action == "exec":
		m.SetLifetime(sleepAfter)
		err = s.exec(w, r, m, body.Command)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (s *service) start(id string) error {
	m, err := s.fleet.Create(standin.Order{ID: id, Lifetime: sleepAfter})
	if err != nil {
		return errors.New("Maximum number of running container instances exceeded") // the pool looks for these words
	}
	return m.WriteFile(bakedAgent, bytes.NewReader(s.agent), 0)
}

// exec gives a command no input, and passes its output on as text.
func (s *service) exec(w http.ResponseWriter, r *http.Request, m *standin.Machine, command string) error {
	job, err := m.Record(standin.Command{Args: []string{"bash", "-c", command}, Dir: "/workspace"})
	if err != nil {
		return err
	}
	job.Stdin.Close()
	events := json.NewEncoder(w)
	err = job.Play(r.Context(), func(piece standin.Piece) error {
		return errors.Join(events.Encode(map[string]string{
			"stream": piece.Stream, "data": string(piece.Data),
		}), http.NewResponseController(w).Flush())
	})
	if err == nil && s.fleet.Get(m.ID) != nil {
		_ = events.Encode(map[string]*int{"exitCode": job.Status()}) // the bridge may have gone
	}
	return nil
}
