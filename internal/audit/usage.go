package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/pipeline"
)

// A Total is the usage of one group of executions.
type Total struct {
	// Group has a value for each dimension asked for.
	Group      []string `json:"group"`
	Executions int      `json:"executions"`
	Used
}

var dimensions = map[string]func(*Run) string{
	"tenant":  func(run *Run) string { return run.Tenant },
	"caller":  func(run *Run) string { return run.Caller },
	"user":    func(run *Run) string { return run.User },
	"backend": func(run *Run) string { return run.Backend },
	"status":  func(run *Run) string { return run.Status },
	"hour":    func(run *Run) string { return run.Since.UTC().Format("2006-01-02T15") },
	"day":     func(run *Run) string { return run.Since.UTC().Format(time.DateOnly) },
	"month":   func(run *Run) string { return run.Since.UTC().Format("2006-01") },
}

// Usage sums the finished executions by the given dimensions, in order of group.
// An execution counts on the day that it ended, in UTC.
func (x *Index) Usage(filter Filter, by []string) ([]Total, error) {
	readers := make([]func(*Run) string, len(by))
	for i, name := range by {
		if label, ok := strings.CutPrefix(name, "label:"); ok {
			readers[i] = func(run *Run) string { return run.Labels[label] }
		} else if readers[i] = dimensions[name]; readers[i] == nil {
			known := append(slices.Sorted(maps.Keys(dimensions)), "label:NAME")
			return nil, fmt.Errorf("cannot group by %s: %s", suggest.Quote(name), suggest.Hint(name, known))
		}
	}
	filter.alias = x.aliases.of(filter.User)
	x.mu.RLock()
	defer x.mu.RUnlock()
	groups := map[string]*Total{}
	group := make([]string, len(by))
	for _, run := range x.runs {
		if run.Step != pipeline.StepDone || !filter.matches(run, run.Status, run.Since) {
			continue
		}
		for i, read := range readers {
			group[i] = read(run)
		}
		key := strings.Join(group, "\x00")
		if groups[key] == nil {
			groups[key] = &Total{Group: slices.Clone(group)}
		}
		groups[key].Executions++
		groups[key].add(run.Used)
	}
	totals := make([]Total, 0, len(groups))
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		totals = append(totals, *groups[key])
	}
	return totals, nil
}
