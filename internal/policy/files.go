package policy

import (
	"context"
	"slices"

	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// AdmitFileOperation asks admission and then placement about the turn that a file operation stands for. The analysis
// of the facts has no findings, since nothing runs.
func (p *Policy) AdmitFileOperation(ctx context.Context, origin Origin, turn *sluicev1.Request, facts Facts) Admission {
	decision := p.Admit(ctx, origin, turn, facts.Deployment)
	if len(decision.Deny) > 0 {
		return decision
	}
	analysis := *facts.Analysis
	analysis.Unanalyzed = []Unanalyzed{{Kind: "session", Path: turn.Session, Message: "what earlier turns left is not analysed again"}}
	analysis.Unanalyzed = append(analysis.Unanalyzed, UnanalyzedVolumes(turn)...)
	facts.Analysis = &analysis
	placed := p.Place(ctx, origin, turn, decision.Grant, facts)
	decision.Deny, decision.Warn = placed.Deny, append(decision.Warn, placed.Warn...)
	for _, held := range append(decision.Hold, placed.Hold...) {
		decision.Deny = append(decision.Deny, pipeline.Reason(held.Stage, "needs-approval",
			"%s. A file operation cannot wait for an approver: send a turn with `files` or `artifacts`", held.Message))
	}
	return decision
}

// Include adds what is new in another analysis, and reports whether there was any. Of each list it keeps the most that
// it had, or up to limit: of findings the gravest, and of what is unanalysed first the programs that are started.
func (a *Analysis) Include(more *Analysis, limit int) bool {
	weight := func(f Finding) int {
		if f.Advisory {
			return -1
		}
		return plugins.Severity(f.Severity).Rank()
	}
	urgency := func(u Unanalyzed) int {
		if u.Entry || u.Kind == "analyzer-failed" {
			return 1
		}
		return 0
	}
	return slices.Contains([]bool{
		include(&a.Findings, more.Findings, limit, weight), include(&a.Unanalyzed, more.Unanalyzed, limit, urgency),
		include(&a.Capabilities, more.Capabilities, limit, nil), include(&a.Imports, more.Imports, 10*limit, nil),
		include(&a.Packages, more.Packages, 10*limit, nil),
	}, true)
}

func include[T comparable](list *[]T, more []T, limit int, weight func(T) int) (added bool) {
	had := len(*list)
	for _, item := range more {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	added = len(*list) > had
	if weight != nil {
		slices.SortStableFunc(*list, func(a, b T) int { return weight(b) - weight(a) })
	}
	*list = (*list)[:min(len(*list), max(had, limit))]
	return added
}

// Findings returns findings as a result holds them.
func Findings(found []Finding) (all []*sluicev1.Finding) {
	for _, f := range found {
		all = append(all, &sluicev1.Finding{
			Rule: f.Rule, Severity: f.Severity, Path: f.Path, Line: int32(f.Line), Column: int32(f.Column),
			Message: f.Message, Analyzer: f.Analyzer, Advisory: f.Advisory,
		})
	}
	return all
}
