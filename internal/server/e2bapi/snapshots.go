package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxForks = 20
	// forkPrefix begins the name of the snapshot that forks are made from, which lasts only as long as the call.
	forkPrefix = "e2b-fork-"
)

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`

	createdAt time.Time
}

func (s *sandbox) snapshot(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := cmp.Or(readJSON(r, &body), s.mustRun()); err != nil {
		return err
	}
	if !valueOr(body.Memory, true) {
		return unsupported("a snapshot of the files alone", "leave the mode out")
	}
	if _, stock := stockTemplates[body.Name]; stock {
		return invalid("%s is the name of a template: give the snapshot another", body.Name)
	}
	name := cmp.Or(body.Name, "snapshot-"+strings.ToLower(rand.Text()))
	if err := s.change(r.Context(), &sluice.Request{Snapshot: name}); err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, snapshotInfo{SnapshotID: name, Names: []string{name}})
}

// snapshots returns those that were taken of one sandbox, or with "" of any.
func (c *caller) snapshots(ctx context.Context, id string) ([]*sluicev1.Snapshot, error) {
	all, err := c.Client.Snapshots(ctx, id)
	return slices.DeleteFunc(all, func(s *sluicev1.Snapshot) bool {
		return s.Annotations[settingsAnnotation] == "" || strings.HasPrefix(s.Name, forkPrefix)
	}), err
}

// findSnapshot returns nil if there is none of a name.
func (c *caller) findSnapshot(ctx context.Context, name string) (*sluicev1.Snapshot, error) {
	all, err := c.snapshots(ctx, "")
	if i := slices.IndexFunc(all, func(s *sluicev1.Snapshot) bool { return s.Name == name }); i >= 0 {
		return all[i], err
	}
	return nil, err
}

func (c *caller) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	all, err := c.snapshots(r.Context(), r.URL.Query().Get("sandboxID"))
	if err != nil {
		return err
	}
	var found []snapshotInfo
	for _, s := range all {
		if name := r.URL.Query().Get("name"); name == "" || name == s.Name {
			found = append(found, snapshotInfo{s.Name, []string{s.Name}, s.CreatedAt.AsTime()})
		}
	}
	return writePage(w, r, found, func(s snapshotInfo) string { return place(s.createdAt, s.SnapshotID) })
}

func (c *caller) deleteSnapshot(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("id")
	snapshot, err := c.findSnapshot(r.Context(), name)
	if err != nil || snapshot == nil {
		return cmp.Or(err, notFound("there is no snapshot %s, and only an operator can remove a template", suggest.Quote(name)))
	}
	_, err = c.Client.Discard(r.Context(), name)
	return noContent(w, err)
}

func (c *caller) templateExists(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("name")
	if err := c.startFrom(r.Context(), name, &sluice.Request{Annotations: map[string]string{}}); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"templateID": name, "public": false})
}

// A forkResult has a sandbox or an error.
type forkResult struct {
	Sandbox *ticket  `json:"sandbox,omitempty"`
	Error   *problem `json:"error,omitempty"`
}

func (s *sandbox) fork(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Timeout *int64 `json:"timeout"`
		Count   *int   `json:"count"`
	}
	if err := cmp.Or(readJSON(r, &body), s.mustRun()); err != nil {
		return err
	}
	count, chosen := valueOr(body.Count, 1), s.settings
	chosen.Timeout, chosen.Volumes = valueOr(body.Timeout, defaultTimeout), nil
	if count < 1 || count > maxForks {
		return invalid("count is %d, and must be from 1 to %d", count, maxForks)
	}
	ctx, snapshot := r.Context(), forkPrefix+strings.ToLower(rand.Text())
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = s.Client.Discard(ctx, snapshot) // If that fails, retention removes it.
	}()
	if err := s.change(ctx, &sluice.Request{Snapshot: snapshot}); err != nil {
		return err
	}
	results := make([]forkResult, count)
	var opening sync.WaitGroup
	for i := range results {
		opening.Go(func() {
			first := &sluice.Request{Session: s.newID(""), Annotations: map[string]string{}}
			resumeFrom(snapshot, s.session.Annotations, first)
			if err := s.open(ctx, first, chosen); err != nil {
				results[i].Error = new(problemOf(err))
			} else {
				results[i].Sandbox = new(s.ticket(first.Session, chosen.Template))
			}
		})
	}
	opening.Wait()
	return writeJSON(w, http.StatusCreated, results)
}
