package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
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
	"session": func(run *Run) string { return run.Session },
	"backend": func(run *Run) string { return run.Backend },
	"status":  func(run *Run) string { return run.Status },
	"hour":    func(run *Run) string { return run.Since.UTC().Format("2006-01-02T15") },
	"day":     func(run *Run) string { return run.Since.UTC().Format(time.DateOnly) },
	"month":   func(run *Run) string { return run.Since.UTC().Format("2006-01") },
}

// Usage sums the finished executions by the given dimensions, in order of group.
// An execution counts on the day that it ended, in UTC.
func (l *Ledger) Usage(ctx context.Context, filter Filter, by []string) ([]Total, error) {
	readers := make([]func(*Run) string, len(by))
	for i, name := range by {
		if label, ok := strings.CutPrefix(name, "label:"); ok {
			readers[i] = func(run *Run) string { return run.Labels[label] }
		} else if readers[i] = dimensions[name]; readers[i] == nil {
			known := append(slices.Sorted(maps.Keys(dimensions)), "label:NAME")
			return nil, fmt.Errorf("cannot group by %s: %s", suggest.Quote(name), suggest.Hint(name, known))
		}
	}
	sum := summer{readers: readers, group: make([]string, len(by))}
	err := l.query(ctx, func(v view) error {
		sum.groups = map[string]*Total{}
		hours, whole := wholeHours(filter, by)
		if !whole {
			return l.sumRuns(ctx, v, filter, &sum)
		}
		err := v.Read(ctx, func(c *database.Conn) { sumHours(c, hours, &sum) })
		if head := filter; err == nil && head.Since.Before(hours.Since) {
			head.Until = hours.Since
			err = l.sumRuns(ctx, v, head, &sum)
		}
		if tail := filter; err == nil && tail.Until.After(hours.Until) {
			tail.Since = hours.Until
			err = l.sumRuns(ctx, v, tail, &sum)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(sum.groups) > mostGroups {
		return nil, fmt.Errorf("there are more than %d groups: ask for a shorter period, or fewer dimensions", mostGroups)
	}
	totals := make([]Total, 0, len(sum.groups))
	for _, key := range slices.Sorted(maps.Keys(sum.groups)) {
		totals = append(totals, *sum.groups[key])
	}
	return totals, nil
}

// mostGroups is more than one reply can carry.
const mostGroups = 200_000

type summer struct {
	readers []func(*Run) string
	group   []string
	groups  map[string]*Total
}

// add counts some executions that are all like one run, and together used what it did. It reports whether there is
// room for more.
func (s *summer) add(like *Run, executions int) bool {
	for i, read := range s.readers {
		s.group[i] = read(like)
	}
	key := strings.Join(s.group, "\x00")
	if s.groups[key] == nil {
		s.groups[key] = &Total{Group: slices.Clone(s.group)}
	}
	s.groups[key].Executions += executions
	s.groups[key].add(like.Used)
	return len(s.groups) <= mostGroups
}

func (l *Ledger) sumRuns(ctx context.Context, v view, f Filter, sum *summer) error {
	return l.eachRun(ctx, v, f, bounds{until: f.Until, endedSince: f.Since, endedUntil: f.Until}, func(stored *Run) bool {
		if stored.Step != pipeline.StepDone || !f.covers(stored.Since) {
			return true
		}
		run := stored.revealed()
		return sum.add(&run, 1)
	})
}
