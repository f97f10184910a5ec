package faults

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/sessions"
)

const (
	openSessions    = 3
	turnsPerSession = 300
)

// A diary is a session each of whose turns adds its id to a file, and prints the file. It holds what the results
// so far allow the file to be.
type diary struct {
	// lines may be in the file, in this order.
	lines []line
	// crashed says that a crash has been reported, and no turn has run since.
	crashed bool
}

type line struct {
	id   string
	turn uint64
	// sure says that the line must be there.
	sure bool
}

var recoveredFrom = regexp.MustCompile(`recovered from (?:turn (\d+)|the middle of turn 1)`)

// add checks the result of the next turn.
func (d *diary) add(result *sluice.Result) error {
	succeeded := result.Status.Name() == "succeeded"
	d.lines = append(d.lines, line{result.Id, result.Turn, succeeded})
	if ruleOf(result) == sessions.RuleRecovered {
		found := recoveredFrom.FindStringSubmatch(result.Reasons[0].Message)
		var saved uint64
		if found != nil {
			saved, _ = strconv.ParseUint(found[1], 10, 64)
		}
		for i, l := range d.lines {
			d.lines[i].sure = l.sure && l.turn <= saved
		}
		d.crashed = true
	}
	if !succeeded {
		return nil
	}
	if d.crashed && !result.StateLost {
		return fmt.Errorf("the first turn after a crash does not say that state was lost: %v", result)
	}
	printed := strings.Fields(result.Stdout)
	d.lines = slices.DeleteFunc(d.lines, func(l line) bool { return !l.sure && !slices.Contains(printed, l.id) })
	if !slices.EqualFunc(d.lines, printed, func(l line, id string) bool { return l.id == id }) {
		return fmt.Errorf("the file should have %v, and the result is %v", d.lines, result)
	}
	for i := range d.lines {
		d.lines[i].sure = true
	}
	d.crashed = false
	return nil
}

// startSessions adds clients that each keep one diary after another.
func (l *load) startSessions(s *site) {
	for i := range openSessions {
		client := sluice.New(s.client(), "default")
		l.clients.Go(func() {
			for n := 0; !l.stopping.Load(); n++ {
				if err := l.keepDiary(client, fmt.Sprintf("diary-%d-%d", i, n)); err != nil && l.t.Context().Err() == nil {
					l.t.Error(err)
					l.stopping.Store(true)
				}
			}
		})
	}
}

func (l *load) keepDiary(client *sluice.Client, session string) error {
	var d diary
	for n := 0; n < turnsPerSession && !l.stopping.Load(); n++ {
		request := shell(session, fmt.Sprintf("echo %s-%d >> diary; cat diary", session, n))
		request.Id = fmt.Sprint(session, "-", n)
		result, err := l.await(client, request)
		if err != nil && ruleOf(result) != "session-lost" {
			return fmt.Errorf("%s: %w", request.Id, err)
		}
		if err == nil {
			l.mu.Lock()
			l.turns = append(l.turns, outcome{request, result})
			l.mu.Unlock()
			err = d.add(result)
		}
		if ruleOf(result) == "session-lost" { // It crashed before its first save.
			break
		} else if err != nil {
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(l.t.Context(), 5*time.Second)
	defer cancel()
	_, _ = client.CloseSession(ctx, session) // A fault can prevent this, and the worker's stop then pauses the session.
	return nil
}

// checkTurns requires each turn to have one result, which a fault explains if it is no success.
func checkTurns(t *testing.T, s *site, turns []outcome) {
	client, statuses := sluice.New(s.client(), "default"), map[string]int{}
	for _, o := range turns {
		if again, err := client.Wait(t.Context(), o.request.Id); err != nil || !proto.Equal(again, o.result) {
			t.Errorf("%s has two results (%v):\n%v\n%v", o.request.Id, err, o.result, again)
		}
		status := o.result.Status.Name()
		if !slices.Contains([]string{"succeeded", "interrupted", "error", "timeout"}, status) {
			t.Errorf("no fault explains %v", o.result)
		}
		statuses[strings.TrimSpace(status+" "+ruleOf(o.result))]++
	}
	t.Logf("%d turns: %v", len(turns), statuses)
	// The short form may by chance kill only a worker that has no session.
	if statuses["succeeded"] == 0 || (*executions > 1000 && statuses["interrupted "+sessions.RuleRecovered] == 0) {
		t.Error("no turn succeeded, or no session was recovered")
	}
}
