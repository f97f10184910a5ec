package cli

import (
	"fmt"
	"strings"

	"github.com/sluice-run/sluice/internal/audit"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// printLog prints a line for each record.
func printLog(out *printer, records []audit.Record) {
	var rows [][]string
	for _, r := range records {
		rows = append(rows, []string{
			when(r.Time), r.Kind, outcomeOf(r), strings.Trim(r.Tenant+"/"+r.ID, "/"), r.Actor,
			fmt.Sprintf("%.120s", strings.Join(highlights(r), "; ")),
		})
	}
	out.table(rows)
}

// printStory prints all that the records of one execution hold.
func printStory(out *printer, records []audit.Record) {
	for _, r := range records {
		out.line("%s  %s: %s, by %s", r.Time.Format("2006-01-02 15:04:05.000Z"), r.Kind, outcomeOf(r), oneLine(r.Actor))
		for _, detail := range append(particulars(r), highlights(r)...) {
			out.line("    %s", oneLine(detail))
		}
	}
}

func outcomeOf(r audit.Record) string {
	if r.Outcome == "accepted" {
		return "on to " + r.Next
	}
	return r.Outcome
}

func addedBy(r audit.Record) *sluicev1.Result {
	added := new(sluicev1.Result)
	_ = wire.JSON.UnmarshalReply(r.Result, added) // A result that does not decode is still shown by --json.
	return added
}

// highlights returns a record's main facts, such as the reason of a decision or the target of a call.
func highlights(r audit.Record) (all []string) {
	added := addedBy(r)
	for _, reason := range append(added.Reasons, added.Hold.GetReasons()...) {
		all = append(all, fmt.Sprintf("%s [%s/%s]", reason.Message, reason.Stage, reason.Rule))
	}
	if comment := added.Hold.GetComment(); comment != "" {
		all = append(all, "comment: "+comment)
	}
	for _, found := range append(added.Redactions, added.Reported...) {
		all = append(all, fmt.Sprintf("%s %d %s in %s %v", found.Action, found.Count, found.Class, found.Place, found.Fingerprints))
	}
	var details []string
	for _, key := range sortedKeys(r.Details) {
		details = append(details, key+"="+r.Details[key])
	}
	if details != nil {
		all = append(all, strings.Join(details, " "))
	}
	return all
}

// particulars returns a record's details: who asked, which revisions decided, and what was consumed.
func particulars(r audit.Record) (all []string) {
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	added := addedBy(r)
	switch r.Kind {
	case audit.KindAccepted:
		say("tenant %s, request %s", r.Tenant, short(r.RequestDigest))
		if r.User != "" {
			say("user %q", r.User)
		} else if r.Pseudonym != "" {
			say("user %s, whose name has been erased", r.Pseudonym)
		}
		for _, name := range sortedKeys(r.Labels) {
			say("label %s=%q", name, r.Labels[name])
		}
		if r.Session != "" {
			say("turn %d of session %s", r.Turn, r.Session)
		}
	case "admission":
		say("policy %s", short(r.PolicyRevision))
	case "started":
		say("on %s", r.Backend)
	}
	if added.Grant != nil {
		added.Grant.Analyzers = nil
		grant, _ := wire.JSON.Marshal(added.Grant)
		say("grant %s", grant)
	}
	for _, analyzer := range added.Analyzers {
		say("analyzer %s %s", analyzer.Name, short(analyzer.Digest))
	}
	if len(added.Capabilities) > 0 {
		say("capabilities %s", strings.Join(added.Capabilities, ", "))
	}
	for _, f := range added.Findings {
		say("%s finding %s at %s:%d", f.Severity, f.Rule, f.Path, f.Line)
	}
	for _, attempt := range added.Attempts {
		say("%s was %s: %s", attempt.Backend, attempt.Outcome, attempt.Message)
	}
	if repo := added.Repo; repo != nil {
		say("commit %s %s", repo.Commit, repo.PullRequestUrl)
	}
	if used := r.Used; used != nil && r.Next == "" {
		say("held for %.3f s more, $%.6f", used.WallSeconds, used.USD)
	} else if used != nil {
		say("exit code %d, %.3f s of CPU, %.3f s in all, $%.6f", added.ExitCode, used.CPUSeconds, used.WallSeconds, used.USD)
	}
	return all
}
