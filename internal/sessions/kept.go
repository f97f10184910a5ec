package sessions

import (
	"maps"
	"slices"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// CauseDeadline is why a session ends, or is paused, at the time that a turn set.
const CauseDeadline = "its deadline passed"

// PastDeadline reports whether a session has a deadline, and it has come.
func PastDeadline(session *sluicev1.Session) bool {
	return session.Deadline != nil && !time.Now().Before(session.Deadline.AsTime())
}

// inherit gives a request what earlier turns have had the session keep, except what it is to replace.
func inherit(r *sluicev1.Request, record *innerv1.SessionRecord) {
	kept := record.Kept
	if hasProgram := r.Code != "" || len(r.Command) > 0; hasProgram && !slices.Contains(r.Keep, "env") {
		r.Env = overlay(kept.GetEnv(), r.Env)
	}
	if !slices.Contains(r.Keep, "labels") {
		r.Labels = overlay(record.Session.Labels, r.Labels)
	}
	if slices.Contains(r.Keep, "network") {
		return
	}
	r.Internet = r.Internet || kept.GetInternet()
	for _, host := range kept.GetNetwork() {
		if !slices.Contains(r.Network, host) {
			r.Network = append(r.Network, host)
		}
	}
}

func overlay(below, above map[string]string) map[string]string {
	if len(below) == 0 {
		return above
	}
	merged := maps.Clone(below)
	maps.Copy(merged, above)
	return merged
}

// Keep stores in a record what a turn asks its session to keep. Its error is a [refusal.Error].
func Keep(record *innerv1.SessionRecord, r *sluicev1.Request) error {
	if len(r.Keep) > 0 && record.Kept == nil {
		record.Kept = new(innerv1.Kept)
	}
	for _, field := range r.Keep {
		switch field {
		case "env":
			record.Kept.Env = r.Env
		case "labels":
			record.Session.Labels = r.Labels
		case "network":
			record.Kept.Network, record.Kept.Internet = r.Network, r.Internet
		}
	}
	annotations := maps.Clone(overlay(record.Session.Annotations, r.Annotations))
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	if err := request.CheckAnnotations(annotations); err != nil {
		return Refuse(sluicev1.Status_STATUS_INVALID, "annotations", "with those that session %s has, %v", r.Session, err)
	}
	record.Session.Annotations = annotations
	return nil
}
