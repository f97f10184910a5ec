package e2bapi

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxPage = 100

// A description is a sandbox as the SDKs show it.
type description struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int32             `json:"memoryMB"`
	DiskSizeMB  int32             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Volumes     []volumeMount     `json:"volumeMounts,omitempty"`
	Internet    *bool             `json:"allowInternetAccess,omitempty"`
	Network     network           `json:"network"`
	Lifecycle   lifecycle         `json:"lifecycle"`
	// ExpiresAt is when a paused sandbox is deleted. The SDKs need both of these fields, even if they are null.
	ExpiresAt       *time.Time `json:"expiresAt"`
	PausedRetention *int64     `json:"pausedRetentionSeconds"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func (s *sandbox) describe() description {
	session := s.session
	d := description{
		SandboxID: s.id(), TemplateID: s.Template, Alias: s.Template, ClientID: "sluice", EnvdVersion: envdVersion, Domain: s.domain,
		State: "running", StartedAt: s.startedAt(), EndAt: cmp.Or(session.Deadline, session.UsedAt).AsTime(),
		CPUCount: s.cpuCount(), MemoryMB: session.MemoryMb, DiskSizeMB: session.DiskMb, Metadata: session.Labels, Volumes: s.Volumes,
		Network: s.network(), Lifecycle: lifecycle{OnTimeout: "kill", AutoResume: s.AutoResume},
	}
	d.Internet, d.Network.Internet = d.Network.Internet, nil
	d.Network.PublicTraffic = new(!s.Private)
	if strings.HasPrefix(s.OnTimeout, "pause") {
		d.Lifecycle.OnTimeout = "pause"
	}
	if s.paused() {
		d.State, d.ExpiresAt = "paused", new(session.ExpiresAt.AsTime())
	}
	return d
}

// startedAt is cut to what every SDK can hold, so that it can be given back in a filter.
func (s *sandbox) startedAt() time.Time {
	return s.session.OpenedAt.AsTime().Truncate(time.Millisecond)
}

func (s *sandbox) info(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, s.describe())
}

// A filter picks the sandboxes to list.
type filter struct {
	states       []string
	template     string
	metadata     map[string]string
	startedAfter time.Time
}

func filterOf(query url.Values) (f filter, err error) {
	f.template = query.Get("template")
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if after := query.Get("startedAfter"); after != "" {
		if f.startedAfter, err = time.Parse(time.RFC3339, after); err != nil {
			return f, invalid("startedAfter is not a time: %v", err)
		}
	}
	// It is a query of its own, whose names and values the SDKs have escaped once more.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	f.metadata = map[string]string{}
	for escaped := range pairs {
		name, badName := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(pairs.Get(escaped))
		f.metadata[name], err = value, cmp.Or(err, badName, badValue)
	}
	if err != nil {
		return f, invalid("metadata is not a query: %v", err)
	}
	return f, nil
}

func (f filter) matches(d description) bool {
	for name, wanted := range f.metadata {
		if value, ok := d.Metadata[name]; !ok || value != wanted {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, d.State)) &&
		(f.template == "" || f.template == d.TemplateID) && !d.StartedAt.Before(f.startedAfter)
}

func (c *caller) list(w http.ResponseWriter, r *http.Request) error {
	f, err := filterOf(r.URL.Query())
	if err != nil {
		return err
	}
	if r.URL.Path == "/sandboxes" { // The first version of this call has only those that run.
		f.states = []string{"running"}
	}
	sessions, err := c.Client.Sessions(r.Context())
	if err != nil {
		return err
	}
	var found []description
	for _, session := range sessions {
		if s := c.asSandbox(session); s != nil {
			found = append(found, s.describe())
		}
	}
	found = slices.DeleteFunc(found, func(d description) bool { return !f.matches(d) })
	return writePage(w, r, found, func(d description) string { return place(d.StartedAt, d.SandboxID) })
}

// place returns a text by which items sort in the order that they were made.
func place(made time.Time, name string) string { return fmt.Sprintf("%019d-%s", made.UnixNano(), name) }

// writePage answers with the page of some items that a request asks for, newest first unless it says otherwise. The
// token of the next page is the place of this one's last item, so items that come and go do not shift it.
func writePage[T any](w http.ResponseWriter, r *http.Request, items []T, placeOf func(T) string) error {
	query, direction := r.URL.Query(), -1
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 {
		return invalid("limit must be a number from 1")
	}
	if query.Get("order") == "asc" {
		direction = 1
	}
	if after := query.Get("nextToken"); after != "" {
		items = slices.DeleteFunc(items, func(item T) bool { return direction*cmp.Compare(placeOf(item), after) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int { return direction * cmp.Compare(placeOf(a), placeOf(b)) })
	if limit = min(limit, maxPage); len(items) > limit {
		items = items[:limit]
		w.Header().Set("X-Next-Token", placeOf(items[limit-1]))
	}
	return writeJSON(w, http.StatusOK, list(items))
}
