package audit

import (
	"time"

	"github.com/sluice-run/sluice/pipeline"
)

// A Run summarises one execution.
type Run struct {
	Tenant, ID, Caller string
	// User is a name or, once that has been forgotten, a pseudonym.
	User                  string
	Session               string
	Labels                map[string]string
	Status, Step, Backend string
	// Holder is the process that is to run it, if it is a turn.
	Holder string
	// Reached is its step or, once it is done, the step at which it ended.
	Reached string
	// Journal is the sequence number of its first journal entry.
	Journal uint64
	// Since is when it reached its step, and Expires when its hold ends.
	Accepted, Since, Expires time.Time
	Used                     Used
	Purged                   bool

	// seq is its first record, or zero if the log does not have that.
	seq    uint64
	person person
	// unplaced lists its records so far, until it has a back end under which to index them.
	unplaced []uint64
}

type runKey struct{ tenant, id string }

// revealed returns the run with its user's name in place of the pseudonym.
func (run *Run) revealed() Run {
	shown := *run
	shown.User = run.person.shown()
	shown.Labels = replaceValues(run.Labels, run.person.pseudonym, shown.User)
	return shown
}

func (run *Run) hasLabels(labels map[string]string) bool {
	for name, want := range labels {
		if got, ok := run.Labels[name]; !ok || got != want {
			return false
		}
	}
	return true
}

// openRuns holds the executions that have no final result.
type openRuns map[runKey]*Run

// apply brings a record's run up to date, and returns it. If that is not open, ended is asked for it, and may
// return nil.
func (open openRuns) apply(record *Record, ended func(runKey) *Run) *Run {
	key := runKey{record.Tenant, record.ID}
	run := open[key]
	if run == nil && record.ID != "" && record.Kind != KindAccepted {
		run = ended(key)
	}
	if run == nil || record.Kind == KindAccepted {
		run = &Run{Tenant: record.Tenant, ID: record.ID, Caller: record.Caller, Session: record.Session, Labels: record.Labels}
	}
	if record.Pseudonym != "" {
		run.person = record.person
	}
	switch {
	case record.Kind == KindAccepted:
		run.seq, run.Journal, run.Accepted = record.Seq, record.Journal, record.Time
		open[key] = run
	case record.Kind == KindPurge:
		run.Purged = true
		return run
	case record.Next == "":
		if record.Used != nil {
			run.Used.add(*record.Used)
		}
		return run
	}
	run.Status, run.Step, run.Backend = record.Outcome, record.Next, record.Backend
	run.Since, run.Expires, run.Holder = record.Time, record.Expires, record.Holder
	if run.Step == pipeline.StepDone {
		delete(open, key)
	} else {
		run.Reached = run.Step
	}
	if record.Used != nil {
		run.Used = *record.Used
	}
	return run
}
