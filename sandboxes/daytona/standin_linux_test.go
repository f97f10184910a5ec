package daytona_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

const key = "dtn_made-up-for-the-stand-in"

// A service stands in for Daytona's control plane, with its unsafe defaults.
type service struct {
	*standin.Server
	fleet *standin.Fleet
	// forged holds fields that replace the true ones in each account of an instance.
	forged atomic.Pointer[map[string]any]
	// sockets holds the open WebSockets, which the server cannot cut.
	sockets sync.Map
}

// An order has the fields that both the driver and Daytona's client send.
type order struct {
	Name, Snapshot, Target              string
	Env, Labels                         map[string]string
	Public, NetworkBlockAll             bool
	TTLMinutes                          int
	AutoStopInterval, AutoPauseInterval *int
	AutoDeleteInterval                  *int
}

// A box is what is known of an instance beside its machine.
type box struct {
	order
	snapshot
	// changing counts the looks for which it is still starting, or pausing.
	changing           atomic.Int32
	sessions, commands sync.Map
}

type snapshot struct {
	class       string
	cpu, memory int
}

var snapshots = map[string]snapshot{
	"daytona-small": {"container", 1, 1}, "daytona-medium": {"container", 2, 4}, "daytona-large": {"container", 4, 8},
	"daytona-vm-small": {"linux-vm", 1, 1}, "daytona-vm-medium": {"linux-vm", 2, 4},
}

func newService(t *testing.T) *service {
	s := &service{fleet: standin.NewFleet(t)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/sandbox", s.create)
	mux.HandleFunc("GET /api/sandbox", s.list)
	for pattern, handle := range map[string]handler{
		"GET /api/sandbox/{id}": s.get, "DELETE /api/sandbox/{id}": s.delete, "POST /api/sandbox/{id}/ttl/{minutes}": s.ttl,
		"POST /api/sandbox/{id}/pause": s.pause, "POST /api/sandbox/{id}/start": s.start,
	} {
		mux.Handle(pattern, s.find(http.StatusNotFound, handle))
	}
	s.addToolbox(mux)
	s.Server = standin.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			refuse(w, http.StatusUnauthorized, "Invalid credentials")
			return
		}
		mux.ServeHTTP(w, r)
	}))
	return s
}

type handler func(http.ResponseWriter, *http.Request, *standin.Machine, *box)

func (s *service) find(missing int, handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if m := s.fleet.Get(r.PathValue("id")); m != nil {
			handle(w, r, m, m.Data.(*box))
		} else {
			refuse(w, missing, "Sandbox not found")
		}
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	standin.JSON(w, status, map[string]any{"statusCode": status, "message": message, "error": http.StatusText(status)})
}

// decode is stricter than Daytona, so that a misspelt field shows.
func decode(w http.ResponseWriter, r *http.Request, into any) bool {
	err := standin.Decode(r, into)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}

func (s *service) create(w http.ResponseWriter, r *http.Request) {
	b := &box{order: order{Target: "us", Snapshot: "daytona-small", AutoStopInterval: new(15), AutoDeleteInterval: new(-1)}}
	if !decode(w, r, &b.order) {
		return
	}
	if b.snapshot = snapshots[b.Snapshot]; b.class == "" {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("Snapshot %s not found", b.Snapshot))
		return
	}
	b.changing.Store(2)
	m, err := s.fleet.Create(standin.Order{
		Tags: b.Labels, Lifetime: time.Duration(b.TTLMinutes) * time.Minute, MemoryMB: b.memory << 10, Data: b,
	})
	if err != nil {
		refuse(w, http.StatusBadRequest, "Total CPU limit exceeded. Maximum allowed: 10.")
		return
	}
	s.get(w, r, m, b)
}

func (s *service) describe(m *standin.Machine) map[string]any {
	b := m.Data.(*box)
	settled, changing := "started", "starting"
	if m.Paused() {
		settled, changing = "paused", "pausing"
	}
	fields := map[string]any{
		"id": m.ID, "name": cmp.Or(b.Name, m.ID), "organizationId": "org", "user": "daytona",
		"snapshot": b.Snapshot, "labels": b.Labels, "env": b.Env,
		"state": settled, "target": b.Target, "public": b.Public, "networkBlockAll": b.NetworkBlockAll, "sandboxClass": b.class,
		"cpu": b.cpu, "memory": b.memory, "disk": 3, "autoStopInterval": b.AutoStopInterval, "autoDeleteInterval": b.AutoDeleteInterval,
		"toolboxProxyUrl": s.URL + "/toolbox",
	}
	if b.changing.Add(-1) >= 0 {
		fields["state"] = changing
	}
	if !m.Ends().IsZero() {
		fields["autoDestroyAt"] = m.Ends()
	}
	if forged := s.forged.Load(); forged != nil {
		maps.Copy(fields, *forged)
	}
	return fields
}

func (s *service) get(w http.ResponseWriter, _ *http.Request, m *standin.Machine, _ *box) {
	standin.JSON(w, http.StatusOK, s.describe(m))
}

func (s *service) list(w http.ResponseWriter, r *http.Request) {
	var labels map[string]string
	if json.Unmarshal([]byte(cmp.Or(r.FormValue("labels"), "{}")), &labels) != nil {
		refuse(w, http.StatusBadRequest, "labels must be JSON")
		return
	}
	machines, next := s.fleet.Page(labels, r.FormValue("cursor"))
	items := []any{}
	for _, m := range machines {
		items = append(items, s.describe(m))
	}
	standin.JSON(w, http.StatusOK, map[string]any{"items": items, "nextCursor": next})
}

func (s *service) delete(w http.ResponseWriter, _ *http.Request, m *standin.Machine, _ *box) {
	fields := s.describe(m)
	if state, _ := fields["state"].(string); strings.HasSuffix(state, "ing") {
		refuse(w, http.StatusConflict, "Sandbox state change in progress")
		return
	}
	s.fleet.Delete(m.ID)
	fields["state"] = "destroying"
	standin.JSON(w, http.StatusOK, fields)
}

func (s *service) ttl(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	minutes, err := strconv.Atoi(r.PathValue("minutes"))
	if err != nil {
		refuse(w, http.StatusBadRequest, "ttlMinutes must be an integer")
		return
	}
	m.SetLifetime(time.Duration(minutes) * time.Minute)
	s.get(w, r, m, b)
}

func (s *service) pause(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	if b.class != "linux-vm" || *b.AutoDeleteInterval == 0 {
		refuse(w, http.StatusBadRequest, "This sandbox cannot be paused")
		return
	}
	m.Pause()
	b.changing.Store(2)
	s.get(w, r, m, b)
}

func (s *service) start(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	m.Resume()
	b.changing.Store(2)
	s.get(w, r, m, b)
}
