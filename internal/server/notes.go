package server

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// This file audits what happens to the deployment itself: starts, failed logins and backups.

// recordSoon calls record until it succeeds. Only the first try is awaited, so that a full store stops no start.
func (s *Server) recordSoon(ctx context.Context, what string, record func(context.Context) error) {
	try := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		return record(ctx)
	}
	err := try(ctx)
	if err == nil {
		return
	}
	s.Log.Warn("cannot audit "+what+" yet; trying again", "error", err)
	s.background(func(ctx context.Context) {
		for tick := time.Tick(5 * time.Second); ; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
			if try(ctx) == nil {
				return
			}
		}
	})
}

// auditStart records that this process has started.
func (s *Server) auditStart(ctx context.Context, st *store.Store) {
	details := map[string]string{"stages": strings.Join(s.Stages, ",")}
	if build, ok := debug.ReadBuildInfo(); ok {
		details["version"] = build.Main.Version
	}
	if s.has(broker.Admission) {
		keep := s.Config.Retention
		details["retention"] = fmt.Sprintf("requests %v, output %v, snapshots %v, audit %v",
			keep.Requests, keep.Output, keep.Snapshots, keep.OfAudit())
	}
	s.recordSoon(ctx, "the start", func(ctx context.Context) error {
		return st.Journal.Note(ctx, &sluicev1.Note{Kind: "start", Actor: s.Config.Dispatch.Name, Details: details})
	})
}

// auditNATSEvents records the events that only the NATS servers see. One admission process hears each.
func (s *Server) auditNATSEvents(st *store.Store) error {
	for _, event := range []struct {
		subject, kind string
		read          func(data []byte) (*sluicev1.Note, error)
	}{
		{broker.FailedLoginSubject, "login", failedLogins()},
		{broker.SnapshotSubject, "backup", streamCopied},
	} {
		recorder := audit.NewRecorder(st, event.kind, "", s.Log)
		service, err := rpc.Serve(st.Conn, event.subject, "audit", func(msg *nats.Msg) {
			note, err := event.read(msg.Data)
			if err != nil {
				note = &sluicev1.Note{Outcome: "unreadable"}
			}
			if note != nil {
				recorder.Record(note)
			}
		})
		if err != nil {
			return err
		}
		s.onClose(func() {
			service.Wait()
			recorder.Flush()
		})
	}
	return nil
}

// failedLogins returns a reader of failed logins. A server announces twice each that the auth callout has refused, and
// the second gives no note.
func failedLogins() func(data []byte) (*sluicev1.Note, error) {
	seen, _ := lru.New[string, struct{}](1024) // Only a size below one is an error.
	return func(data []byte) (*sluicev1.Note, error) {
		var event server.DisconnectEventMsg
		if err := json.Unmarshal(data, &event); err != nil {
			return nil, err
		}
		if repeated, _ := seen.ContainsOrAdd(fmt.Sprint(event.Server.ID, "/", event.Client.ID), struct{}{}); repeated {
			return nil, nil
		}
		return failedLogin(event), nil
	}
}

// failedLogin leaves the actor empty, since nothing proves the name.
func failedLogin(event server.DisconnectEventMsg) *sluicev1.Note {
	details := map[string]string{}
	for key, value := range map[string]string{"name": event.Client.User, "address": event.Client.Host, "client": event.Client.Name} {
		if value != "" {
			details[key] = strings.ToValidUTF8(value, "?")
		}
	}
	return &sluicev1.Note{Outcome: "failed", Details: details}
}

func streamCopied(data []byte) (*sluicev1.Note, error) {
	var event server.JSSnapshotCreateAdvisory
	if err := json.Unmarshal(data, &event); err != nil {
		return nil, err
	}
	note := &sluicev1.Note{Details: map[string]string{"stream": event.Stream, "last_seq": strconv.FormatUint(event.State.LastSeq, 10)}}
	if event.Client != nil {
		note.Actor = event.Client.User
		note.Details["address"] = event.Client.Host
	}
	return note, nil
}
