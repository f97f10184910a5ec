package vercel_test

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

const (
	key, team, project = "made-up-for-the-stand-in", "team_1", "prj_1"
	// maxTimeout is the Hobby plan's, in milliseconds.
	maxTimeout = 45 * 60_000
)

// A service stands in for Vercel's API, with its unsafe defaults.
type service struct {
	*standin.Server
	fleet *standin.Fleet
	// forged is decoded over each order, as by a service that does not honour it.
	forged atomic.Pointer[string]
}

// An order has the fields that both the driver and Vercel's client send.
type order struct {
	ProjectID, Name, Image, Region string
	FailoverRegions                []string
	Ports                          []int
	Tags                           map[string]string
	Resources                      struct{ VCPUs int }
	Timeout                        int64
	Persistent                     bool
	NetworkPolicy                  struct {
		Mode string `json:"mode"`
	}
}

// A box is what is known of an instance beside its machine, whose id is its name.
type box struct {
	order
	session  string
	timeout  atomic.Int64
	commands sync.Map
}

type handler func(http.ResponseWriter, *http.Request, *standin.Machine, *box)

func newService(t *testing.T) *service {
	s := &service{fleet: standin.NewFleet(t)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/v3/sandboxes", s.create)
	mux.HandleFunc("GET /api/v2/sandboxes", s.list)
	mux.HandleFunc("DELETE /api/v2/sandboxes/{name}", s.delete)
	for path, handle := range map[string]handler{"extend-timeout": extend, "fs/write": write, "cmd": s.run, "cmd/{command}/stdin": input} {
		mux.HandleFunc("POST /api/v2/sandboxes/sessions/{session}/"+path, func(w http.ResponseWriter, r *http.Request) {
			for _, m := range s.fleet.List() {
				if b, _ := m.Data.(*box); b != nil && b.session == r.PathValue("session") {
					handle(w, r, m, b)
					return
				}
			}
			refuse(w, http.StatusGone, "sandbox_stopped", "Sandbox has stopped execution")
		})
	}
	s.Server = standin.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key || r.URL.Query().Get("teamId") != team {
			refuse(w, http.StatusForbidden, "forbidden", "Not authorized")
			return
		}
		mux.ServeHTTP(w, r)
	}))
	return s
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	standin.JSON(w, status, map[string]any{"error": map[string]string{"code": code, "message": message}})
}

func decode(w http.ResponseWriter, r *http.Request, into any) bool {
	err := standin.Decode(r, into)
	if err != nil {
		refuse(w, http.StatusBadRequest, "bad_request", err.Error())
	}
	return err == nil
}

func (s *service) create(w http.ResponseWriter, r *http.Request) {
	b := &box{session: "sbx_" + rand.Text(), order: order{Region: "iad1", Timeout: 5 * 60_000, Persistent: true}}
	b.Resources.VCPUs, b.NetworkPolicy.Mode = 2, "allow-all"
	if !decode(w, r, &b.order) {
		return
	}
	if forged := s.forged.Load(); forged != nil {
		_ = json.Unmarshal([]byte(*forged), &b.order) // if it fails, so does the test
	}
	switch cpus := b.Resources.VCPUs; {
	case b.ProjectID != project:
		refuse(w, http.StatusNotFound, "not_found", "Project not found")
	case b.Image != "" && !strings.HasPrefix(b.Image, "vercel/sandbox/"):
		refuse(w, http.StatusNotFound, "not_found", "Image not found")
	case cpus != 1 && cpus != 2 && cpus != 4:
		refuse(w, http.StatusBadRequest, "bad_request", "resources.vcpus must be 1, 2 or 4")
	case b.Timeout < 1000 || b.Timeout > maxTimeout || len(b.Tags) > 5 || s.fleet.Get(b.Name) != nil:
		refuse(w, http.StatusBadRequest, "bad_request", "Invalid timeout, tags or name")
	default:
		b.timeout.Store(b.Timeout)
		m, err := s.fleet.Create(standin.Order{
			ID: b.Name, Tags: b.Tags, Lifetime: time.Duration(b.Timeout) * time.Millisecond, MemoryMB: cpus * 2048, Data: b,
		})
		if err != nil {
			refuse(w, http.StatusTooManyRequests, "rate_limited", "Too many concurrent sandboxes")
			return
		}
		routes := []any{}
		for _, port := range b.Ports {
			routes = append(routes, map[string]any{"port": port, "subdomain": "sb", "url": "https://sb.example.com"})
		}
		standin.JSON(w, http.StatusOK, map[string]any{"sandbox": sandbox(m), "session": session(m), "routes": routes})
	}
}

// describe adds the fields that a sandbox and a session share.
func describe(m *standin.Machine, own map[string]any) map[string]any {
	b := m.Data.(*box)
	maps.Copy(own, map[string]any{
		"status": "running", "region": b.Region, "vcpus": b.Resources.VCPUs, "memory": m.MemoryMB, "timeout": b.timeout.Load(),
		"networkPolicy": b.NetworkPolicy, "cwd": "/home/user", "createdAt": m.Started.UnixMilli(), "updatedAt": m.Started.UnixMilli(),
	})
	return own
}

func sandbox(m *standin.Machine) map[string]any {
	b := m.Data.(*box)
	fields := describe(m, map[string]any{"name": m.ID, "persistent": b.Persistent, "currentSessionId": b.session})
	if m.Tags != nil {
		fields["tags"] = m.Tags
	}
	return fields
}

func session(m *standin.Machine) map[string]any {
	return describe(m, map[string]any{"id": m.Data.(*box).session, "requestedAt": m.Started.UnixMilli()})
}

// list alone calls the project "project", and filters by one tag.
func (s *service) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Get("project") != project || len(query["tags"]) > 1 {
		refuse(w, http.StatusBadRequest, "bad_request", "Invalid project or tags")
		return
	}
	name, value, _ := strings.Cut(query.Get("tags"), ":")
	machines, next := s.fleet.Page(map[string]string{name: value}, query.Get("cursor"))
	items := []any{}
	for _, m := range machines {
		items = append(items, sandbox(m))
	}
	standin.JSON(w, http.StatusOK, map[string]any{"sandboxes": items, "pagination": map[string]any{"count": len(items), "next": next}})
}

func (s *service) delete(w http.ResponseWriter, r *http.Request) {
	m := s.fleet.Get(r.PathValue("name"))
	if m == nil || r.FormValue("projectId") != project || !s.fleet.Delete(m.ID) {
		refuse(w, http.StatusNotFound, "not_found", "Sandbox not found")
		return
	}
	standin.JSON(w, http.StatusOK, map[string]any{"sandbox": sandbox(m)})
}

// extend adds to the lifetime, where other providers count from now.
func extend(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	var body struct{ Duration int64 }
	if !decode(w, r, &body) {
		return
	}
	if body.Duration < 1000 || b.timeout.Load()+body.Duration > maxTimeout {
		refuse(w, http.StatusBadRequest, "bad_request", "Invalid duration")
		return
	}
	b.timeout.Add(body.Duration)
	m.SetLifetime(time.Until(m.Ends()) + time.Duration(body.Duration)*time.Millisecond)
	standin.JSON(w, http.StatusOK, map[string]any{"session": session(m)})
}
