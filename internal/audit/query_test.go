package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
)

// A model is a random log, with the plainest way to answer each query.
type model struct {
	*rand.Rand
	began, now time.Time
	records    []*Record
	runOf      map[*Record]*Run
	runs, open []*Run
}

func pick[T any](m *model, from ...T) T { return from[m.IntN(len(from))] }

// ending is a throw that makes [model.step] end an execution.
const ending = 7

// step returns the next record. A throw of 0 to 9 makes it a new execution, a step of an open one, or a note about any.
func (m *model) step(dice int) *Record {
	m.now = m.now.Add(time.Duration(m.IntN(60)-5) * time.Second) // A cluster's clocks can disagree.
	r := &Record{Time: m.now, Journal: uint64(len(m.records) + 1), Actor: pick(m, "w1", "w2")}
	var run *Run
	switch {
	case dice < 3 || len(m.open) == 0:
		run = &Run{
			Tenant: pick(m, "acme", "globex"), ID: fmt.Sprint("run-", len(m.runs)), Caller: pick(m, "app", "cron"),
			User: pick(m, "", "ada", "bob"), Session: pick(m, "", "", "s1", "s2"),
			Labels:  map[string]string{"team": pick(m, "", "red", "ada")},
			Journal: r.Journal, Accepted: m.now,
		}
		m.runs, m.open = append(m.runs, run), append(m.open, run)
		r.Kind, r.Next, r.Outcome = KindAccepted, pipeline.StepAdmission, "accepted"
	case dice < 5:
		run = pick(m, m.open...)
		r.Kind, r.Next, r.Outcome = "placement", pipeline.StepHeld, pick(m, "held", "running")
		run.Backend = cmp.Or(run.Backend, pick(m, "", "gvisor", "docker"))
	case dice <= ending:
		run = pick(m, m.open...)
		m.open = slices.DeleteFunc(m.open, func(other *Run) bool { return other == run })
		r.Kind, r.Next, r.Outcome, r.Used = "result", pipeline.StepDone, pick(m, "succeeded", "failed"), &Used{USD: float64(m.IntN(9))}
		run.Used = *r.Used
	default:
		run = pick(m, m.runs...)
		r.Kind, r.Outcome = "call", pick(m, "allowed", "failed")
		if run.Step == pipeline.StepDone {
			r.Used = &Used{USD: 1}
			run.Used.USD++
		}
	}
	r.Tenant, r.ID = run.Tenant, run.ID
	if r.Next != "" {
		r.Caller, r.User, r.Session, r.Labels, r.Backend = run.Caller, run.User, run.Session, run.Labels, run.Backend
		run.Step, run.Status, run.Since = r.Next, r.Outcome, m.now
	}
	m.records, m.runOf[r] = append(m.records, r), run
	return r
}

func (m *model) filter() (f Filter) {
	moment := func() time.Time { return m.began.Add(time.Duration(m.Int64N(int64(m.now.Sub(m.began))))) }
	for range m.IntN(4) {
		pick(m,
			func() { f.Tenant = pick(m, "acme", "globex", "nobody") },
			func() { f.ID = pick(m, m.runs...).ID },
			func() { f.Caller = "cron" },
			func() { f.User = pick(m, "ada", "bob", "nobody") },
			func() { f.Session = "s1" },
			func() { f.Labels = map[string]string{"team": pick(m, "", "red", "ada")} },
			func() { f.Backend = "gvisor" },
			func() { f.Outcome = pick(m, "held", "accepted", "failed") },
			func() { f.Since = moment() },
			func() { f.Until = moment() },
		)()
	}
	return f
}

func matches(f Filter, run *Run, outcome string, at time.Time) bool {
	return is(f.Tenant, run.Tenant) && is(f.ID, run.ID) && is(f.Caller, run.Caller) && is(f.User, run.User) &&
		is(f.Session, run.Session) && is(f.Backend, run.Backend) && is(f.Outcome, outcome) &&
		(f.Labels == nil || maps.Equal(f.Labels, run.Labels)) && !at.Before(f.Since) && (f.Until.IsZero() || at.Before(f.Until))
}

func (m *model) checkSearch(t *testing.T, l *Ledger) {
	search := Search{Filter: m.filter(), Limit: 1 + m.IntN(40), Forward: pick(m, true, false), After: pick(m, m.records...).Seq}
	search.Kind, search.Actor = pick(m, "", "", "call"), pick(m, "", "", "w1")
	var want, got []string
	for _, r := range m.records {
		if matches(search.Filter, m.runOf[r], r.Outcome, r.Time) && is(search.Kind, r.Kind) && is(search.Actor, r.Actor) &&
			(!search.Forward || r.Seq > search.After) {
			want = append(want, string(must(json.Marshal(r))))
		}
	}
	more := len(want) > search.Limit
	if more && search.Forward {
		want = want[:search.Limit]
	} else if more {
		want = want[len(want)-search.Limit:]
	}
	result := must(l.Search(t.Context(), search))
	for _, line := range result.Records {
		got = append(got, string(line))
	}
	if !slices.Equal(got, want) || result.More != more {
		t.Fatalf("%+v finds\n%q (more: %t), want\n%q", search, got, result.More, want)
	}
}

func (m *model) checkRuns(t *testing.T, l *Ledger) {
	f, before, limit := m.filter(), pick(m, 0, pick(m, m.runs...).Journal), 1+m.IntN(40)
	f.EndedSince = pick(m, time.Time{}, pick(m, m.records...).Time)
	describe := func(r *Run) string { return fmt.Sprint(r.ID, r.User, r.Labels, r.Status, r.Backend, r.Used, r.Since) }
	var want, got []string
	for _, run := range slices.Backward(m.runs) {
		if matches(f, run, run.Status, run.Accepted) && (before == 0 || run.Journal < before) && len(want) < limit &&
			(run.Step != pipeline.StepDone || !run.Since.Before(f.EndedSince)) {
			want = append(want, describe(run))
		}
	}
	for _, run := range must(l.Runs(t.Context(), f, before, limit)) {
		got = append(got, describe(&run))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%+v before %d lists\n%q, want\n%q", f, before, got, want)
	}
}

func (m *model) checkUsage(t *testing.T, l *Ledger) {
	f, by := m.filter(), pick(m, "user", "hour", "caller", "status")
	want, got := map[string][2]float64{}, map[string][2]float64{}
	for _, run := range m.runs {
		if group := dimensions[by](run); run.Step == pipeline.StepDone && matches(f, run, run.Status, run.Since) {
			want[group] = [2]float64{want[group][0] + 1, want[group][1] + run.Used.USD}
		}
	}
	for _, total := range must(l.Usage(t.Context(), f, []string{by})) {
		got[total.Group[0]] = [2]float64{float64(total.Executions), total.USD}
	}
	if !maps.Equal(got, want) {
		t.Fatalf("%+v by %s sums to\n%v, want\n%v", f, by, got, want)
	}
}

func (m *model) checkLive(t *testing.T, l *Ledger) {
	var spent float64
	for _, r := range m.records {
		if run := m.runOf[r]; r.Used != nil && run.Tenant == "acme" && run.User == "ada" {
			spent += r.Used.USD
		}
	}
	if got := l.Spent("acme", "app", "ada", m.now).User.Month.USD; got != spent {
		t.Errorf("ada has spent %v, want %v", got, spent)
	}
	if open, backlog := len(l.Unfinished()), l.Backlog("acme")+l.Backlog("globex"); open != len(m.open) || backlog != open {
		t.Errorf("%d are unfinished and the backlog is %d, want %d", open, backlog, len(m.open))
	}
}

func TestTheIndexAnswersAsAScanOfTheLogWould(t *testing.T) {
	t.Parallel()
	s, dir := newStore(t), t.TempDir()
	began := monthOf(time.Now()).Add(time.Hour)
	m := &model{Rand: rand.New(rand.NewPCG(1, 2)), began: began, now: began, runOf: map[*Record]*Run{}}
	log := &chain{store: s, seq: 1<<epochBits - 400, old: true}
	var l *Ledger
	compare := func() {
		for range 50 {
			m.checkSearch(t, l)
			m.checkRuns(t, l)
			m.checkUsage(t, l)
		}
	}
	var cut uint64
	for round := range 3 { // Each starts from what the one before saved, and the second crosses into another epoch.
		if l != nil {
			l.Close()
		}
		l = open(t, s, dir)
		for len(m.records) < 300*(round+1) {
			page := make([]*Record, 1+m.IntN(70))
			for i := range page {
				page[i] = m.step(m.IntN(10))
			}
			log.append(t, page...)
			for head, changed := l.position(); head.seq < log.seq; head, changed = l.position() {
				<-changed
			}
			must(l.Runs(t.Context(), Filter{}, 0, 1))
			if round < 2 {
				cut = log.seq
			}
		}
		compare()
		m.checkLive(t, l)
	}

	for len(m.open) > 0 { // Retention spares the records of open executions.
		log.append(t, m.step(ending))
	}
	expiry := &Record{Time: m.now, Kind: KindExpiry, Details: map[string]string{"last": strconv.FormatUint(cut, 10)}}
	log.append(t, expiry)
	l.Close()
	l = open(t, s, dir)
	for _, r := range m.records {
		if run := m.runOf[r]; r.Seq <= cut {
			m.runs = slices.DeleteFunc(m.runs, func(other *Run) bool { return other == run })
		}
	}
	m.records, m.runOf[expiry] = append(slices.DeleteFunc(m.records, func(r *Record) bool { return r.Seq <= cut }), expiry), new(Run)
	testenv.Await(t, time.Minute, "the expired runs leave the totals", func() bool {
		totals := must(l.Usage(t.Context(), Filter{}, nil))
		return len(totals) == 1 && totals[0].Executions <= len(m.runs)
	})
	compare()
}
