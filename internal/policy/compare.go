package policy

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/scan"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// A Difference is one decision that a candidate policy would make otherwise.
type Difference struct {
	Gate string `json:"gate"`
	Was  string `json:"was"`
	Now  string `json:"now"`
}

// FactsOf returns the facts stored with an execution.
func FactsOf(entry *sluicev1.Entry) (facts Facts, err error) {
	return facts, json.Unmarshal(entry.Facts, &facts)
}

// Compare makes a past execution's decisions again under both policies. Once admission or placement would stop it,
// the later gates are not compared. The code is not analysed again, so both policies see the findings that were
// stored.
func Compare(ctx context.Context, was, now *Policy, entry *sluicev1.Entry, request *sluicev1.Request) ([]Difference, error) {
	facts, err := FactsOf(entry)
	if err != nil {
		return nil, err
	}
	var differences []Difference
	differ := func(gate, before, after string) {
		if difference := (Difference{gate, before, after}); before != after && !slices.Contains(differences, difference) {
			differences = append(differences, difference)
		}
	}
	origin, result := OriginOf(entry), entry.Result
	claims := NewClaims(result.Id, result.User, result.Labels)

	before := was.Admit(ctx, origin, request, facts.Deployment)
	after := now.Admit(ctx, origin, request, facts.Deployment)
	differ("admission", before.outcome("admitted"), after.outcome("admitted"))
	if before.Grant == nil || after.Grant == nil {
		return differences, nil
	}
	differ("admission", grantChanges(before, after), grantChanges(after, before))
	if facts.Analysis == nil {
		return differences, nil
	}

	placed := was.Place(ctx, origin, request, before.Grant, facts)
	moved := now.Place(ctx, origin, request, after.Grant, facts)
	differ("placement", placed.outcome("on "+strings.Join(placed.Backends, ", ")), moved.outcome("on "+strings.Join(moved.Backends, ", ")))
	if len(moved.Deny) > 0 {
		return differences, nil
	}
	for _, call := range result.Calls {
		differ("egress", was.egressOutcome(ctx, origin, claims, call), now.egressOutcome(ctx, origin, claims, call))
	}
	for _, found := range slices.Concat(result.Redactions, result.Reported) {
		for _, fingerprint := range fingerprintsOf(found) {
			finding := scan.Finding{Class: found.Class, Category: found.Category, Reason: found.Reason, Fingerprint: fingerprint}
			finding.Confidence = scan.Confidence(found.Confidence)
			outcome := func(p *Policy) string {
				action, _ := p.Release(ctx, origin, claims, found.Destination, found.Place)(finding) // On an error the action is to block.
				return fmt.Sprintf("%s %s in %s", action, found.Class, found.Destination)
			}
			differ("release", outcome(was), outcome(now))
		}
	}
	return differences, nil
}

func fingerprintsOf(found *sluicev1.Detection) []string {
	if len(found.Fingerprints) == 0 {
		return []string{""}
	}
	return found.Fingerprints
}

func (v Verdict) outcome(passed string) string {
	if len(v.Deny) > 0 {
		return "denied: " + messages(v.Deny)
	}
	if len(v.Hold) > 0 {
		passed = "held: " + messages(v.Hold)
	}
	if len(v.Warn) > 0 {
		passed += " (warned: " + messages(v.Warn) + ")"
	}
	return passed
}

func messages(reasons []*sluicev1.Reason) string {
	all := make([]string, len(reasons))
	for i, reason := range reasons {
		all[i] = reason.Message
	}
	return strings.Join(all, "; ")
}

// grantChanges describes the parts of a's grant that differ in b's.
func grantChanges(a, b Admission) string {
	changed := proto.CloneOf(a.Grant).ProtoReflect()
	for fields, i := changed.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		if field := fields.Get(i); changed.Get(field).Equal(b.Grant.ProtoReflect().Get(field)) {
			changed.Clear(field)
		}
	}
	grant, _ := wire.JSON.Marshal(changed.Interface())
	text := "grant " + string(grant)
	ours, _ := json.Marshal(a.Quotas)
	if theirs, _ := json.Marshal(b.Quotas); string(ours) != string(theirs) {
		text += ", quotas " + string(ours)
	}
	return text
}

func (p *Policy) egressOutcome(ctx context.Context, origin Origin, claims Claims, call *sluicev1.Call) string {
	ref := call.GetRef()
	denials, err := p.Egress(ctx, origin, claims, access.Call{
		Kind: call.Kind, Host: call.Host, Port: int(call.Port), Method: call.Method, Path: call.Path, Repository: call.Repository,
		Ref: access.Ref{
			Name:   ref.GetName(),
			Old:    ref.GetOld(),
			New:    ref.GetNew(),
			Force:  ref.GetForce(),
			Delete: ref.GetDelete(),
			Tag:    ref.GetTag(),
		},
	})
	if err != nil {
		denials = []string{err.Error()}
	}
	what := fmt.Sprintf("%s %s %s%s", call.Kind, call.Method, call.Host, call.Path)
	if len(denials) > 0 {
		return what + " denied: " + strings.Join(denials, "; ")
	}
	return what + " allowed"
}
