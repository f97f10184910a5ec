package intake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// audit records the operation: before it, with no answer, or after it. No content is in the record, nor any message.
func (o *fileOperation) audit(kind string, answer *innerv1.FileAnswer) error {
	r, entry, response := o.request, o.admitted.Entry, answer.GetResponse()
	details := map[string]string{
		"operation": o.name, "call": o.id, "path": r.Path, "to": r.To, "watch": cmp.Or(r.Watch, response.GetWatch()),
		"rules":    listed(response.GetReasons(), (*sluicev1.Reason).GetRule),
		"findings": listed(response.GetFindings(), func(f *sluicev1.Finding) string { return f.Severity + ":" + f.Rule }),
		"masked":   listed(response.GetRedactions(), (*sluicev1.Detection).GetClass),
		"reported": listed(response.GetReported(), (*sluicev1.Detection).GetClass),
	}
	for name, set := range map[string]bool{"root": r.Root, "recursive": r.Recursive, "uninspected": response.GetUninspected()} {
		if set {
			details[name] = fmt.Sprint(set)
		}
	}
	maps.Copy(details, answer.GetDetails())
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	note := &sluicev1.Note{
		Kind: kind, Tenant: entry.Tenant, Actor: o.call.caller, Outcome: "started", Details: details,
		About: &sluicev1.About{
			User: r.User, Labels: entry.Result.Labels, Session: r.Session, Generation: entry.Turn.Generation,
			PolicyRevision: entry.Result.PolicyRevision,
		},
	}
	if object := cmp.Or(r.GetObject(), response.GetObject()); store.IsGeneratedName(object) {
		note.About.Objects = []string{object}
	}
	if response != nil {
		note.Outcome = cmp.Or(response.Status, sluicev1.Status_STATUS_SUCCEEDED).Name()
	}
	return o.Store.Journal.Note(o.call, note)
}

// listed joins the distinct names of some items.
func listed[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}
