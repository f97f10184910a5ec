package e2b_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

const apiKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// A cloud stands in for E2B: its control plane here, and envd in envd_linux_test.go.
type cloud struct {
	*standin.Server
	t       *testing.T
	fleet   *standin.Fleet
	keyFile string
}

// settings is the body of a create.
type settings struct {
	TemplateID          string            `json:"templateID"`
	Timeout             int               `json:"timeout"`
	Metadata            map[string]string `json:"metadata"`
	AllowInternetAccess *bool             `json:"allow_internet_access"`
	AutoPause           bool              `json:"autoPause"`
	AutoResume          struct{ Enabled bool }
	Network             struct{ AllowPublicTraffic *bool }
}

// A vm is what the stand-in keeps of an instance.
type vm struct {
	settings
	token string
	// processes and streams hold a *standin.Process by pid, and the func that ends each stream.
	processes, streams sync.Map
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{t: t, fleet: standin.NewFleet(t), keyFile: filepath.Join(t.TempDir(), "key")}
	// As an editor on Windows saves it.
	if err := os.WriteFile(c.keyFile, []byte("\uFEFF"+apiKey+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	api := http.NewServeMux()
	api.HandleFunc("POST /v2/sandboxes", c.create)
	api.HandleFunc("GET /v2/sandboxes", c.list)
	for route, handle := range map[string]func(http.ResponseWriter, *http.Request, *standin.Machine){
		"GET /sandboxes/{id}": func(w http.ResponseWriter, _ *http.Request, m *standin.Machine) { standin.JSON(w, 200, describe(m)) },
		"DELETE /sandboxes/{id}": func(w http.ResponseWriter, _ *http.Request, m *standin.Machine) {
			c.fleet.Delete(m.ID)
			w.WriteHeader(http.StatusNoContent)
		},
		"POST /sandboxes/{id}/timeout": setTimeout, "POST /sandboxes/{id}/pause": pause, "POST /v2/sandboxes/{id}/connect": connect,
	} {
		api.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			if m := c.fleet.Get(r.PathValue("id")); m != nil {
				handle(w, r, m)
			} else {
				refuse(w, 404, "sandbox %q doesn't exist or you don't have access to it", r.PathValue("id"))
			}
		})
	}
	c.Server = standin.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-API-Key"); {
		case r.Header.Get("E2b-Sandbox-Id") != "":
			c.edge(w, r)
		case key != apiKey:
			refuse(w, 401, "Invalid API key %s", key)
		default:
			api.ServeHTTP(w, r)
		}
	}))
	return c
}

func (c *cloud) opener() providertest.Opener {
	return func(config hosted.Config) (sandboxes.Backend, error) {
		config.URL, config.APIKeyFile = c.URL, cmp.Or(config.APIKeyFile, c.keyFile)
		return e2b.New(e2b.Config{Config: config, SandboxURL: c.URL})
	}
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	standin.JSON(w, status, map[string]any{"code": status, "message": fmt.Sprintf(format, args...)})
}

// read decodes a body that may have a timeout, and reports whether it is acceptable.
func read(w http.ResponseWriter, r *http.Request) (s settings, ok bool) {
	s.Timeout = 300
	decoder := json.NewDecoder(r.Body)
	if r.URL.Path == "/v2/sandboxes" {
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(&s); err != nil {
		refuse(w, 400, "Error when parsing request: %v", err)
	} else if ok = s.Timeout <= 3600; !ok {
		refuse(w, 400, "Timeout cannot be greater than 1 hours")
	}
	return s, ok
}

func (s settings) lifetime() time.Duration { return time.Duration(s.Timeout) * time.Second }

func (c *cloud) create(w http.ResponseWriter, r *http.Request) {
	s, ok := read(w, r)
	if !ok {
		return
	}
	if !slices.Contains([]string{"base", "code-interpreter-v1", "team-image"}, s.TemplateID) {
		refuse(w, 404, "template '%s' not found", s.TemplateID)
		return
	}
	m, err := c.fleet.Create(standin.Order{Tags: s.Metadata, Lifetime: s.lifetime(), Data: &vm{settings: s, token: rand.Text()}})
	if err != nil {
		// Unlike the limit on the rate of requests, this has no Retry-After.
		refuse(w, 429, "you have reached the maximum number of concurrent E2B sandboxes")
		return
	}
	standin.JSON(w, 201, describe(m))
}

func describe(m *standin.Machine) map[string]any {
	v, state := m.Data.(*vm), "running"
	if m.Paused() {
		state = "paused"
	}
	return map[string]any{
		"sandboxID": m.ID, "templateID": v.TemplateID, "clientID": "standin", "metadata": m.Tags, "state": state,
		"envdVersion": "0.6.13", "envdAccessToken": v.token, "startedAt": m.Started, "endAt": m.Ends(),
		"cpuCount": 2, "memoryMB": m.MemoryMB, "diskSizeMB": 1024, "allowInternetAccess": v.AllowInternetAccess,
	}
}

// list has short pages, as a server may.
func (c *cloud) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	wanted, _ := url.ParseQuery(query.Get("metadata"))
	states := strings.Split(cmp.Or(query.Get("state"), "running,paused"), ",")
	after, _ := strconv.ParseInt(query.Get("nextToken"), 10, 64)
	machines := c.fleet.List()
	slices.SortFunc(machines, func(a, b *standin.Machine) int { return a.Started.Compare(b.Started) })

	page := []map[string]any{}
	for _, m := range machines {
		item := describe(m)
		delete(item, "envdAccessToken")
		matches := m.Started.UnixNano() > after && slices.Contains(states, item["state"].(string))
		for key := range wanted {
			name, _ := url.QueryUnescape(key)
			value, _ := url.QueryUnescape(wanted.Get(key))
			matches = matches && m.Tags[name] == value
		}
		if matches && len(page) == 2 {
			w.Header().Set("X-Next-Token", strconv.FormatInt(after, 10))
			break
		} else if matches {
			page, after = append(page, item), m.Started.UnixNano()
		}
	}
	standin.JSON(w, 200, page)
}

func setTimeout(w http.ResponseWriter, r *http.Request, m *standin.Machine) {
	if m.Paused() {
		refuse(w, 404, "sandbox %q is not running", m.ID)
	} else if s, ok := read(w, r); ok {
		m.SetLifetime(s.lifetime())
		w.WriteHeader(http.StatusNoContent)
	}
}

// pause breaks the instance's streams, and keeps it for ever.
func pause(w http.ResponseWriter, _ *http.Request, m *standin.Machine) {
	if m.Paused() {
		refuse(w, 409, "sandbox %q is already paused", m.ID)
		return
	}
	m.SetLifetime(0)
	m.Pause()
	for _, end := range m.Data.(*vm).streams.Range {
		end.(func())()
	}
	w.WriteHeader(http.StatusNoContent)
}

func connect(w http.ResponseWriter, r *http.Request, m *standin.Machine) {
	if s, ok := read(w, r); ok {
		m.Resume()
		m.SetLifetime(s.lifetime())
		standin.JSON(w, 201, describe(m))
	}
}
