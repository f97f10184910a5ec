package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
)

// mostStarts is how often a request's code may have started.
func (o outcome) mostStarts() int {
	if o.request.Retry {
		return 3
	}
	return 1
}

func checkResults(t *testing.T, s *site, w *witness, outcomes []outcome) {
	client, statuses := sluice.New(s.client(), "default"), map[string]int{}
	masked := regexp.MustCompile(`\[REDACTED:[^]]+\]`)
	for _, o := range outcomes {
		id, status := o.request.Id, o.result.Status.Name()
		if again, err := client.Wait(t.Context(), id); err != nil || !proto.Equal(again, o.result) {
			t.Errorf("%s has two results (%v):\n%v\n%v", id, err, o.result, again)
		}
		if w.starts(id) > o.mostStarts() {
			t.Errorf("%s started %d times", id, w.starts(id))
		}
		if w.leaks([]byte(o.result.String())) {
			t.Errorf("a secret is in %v", o.result)
		}
		switch status {
		case "succeeded":
			if w.starts(id) == 0 || masked.ReplaceAllString(o.result.Stdout, "x") != strings.Repeat(id+" x\n", 2) {
				t.Errorf("%s started %d times, and has %v", id, w.starts(id), o.result)
			}
		case "interrupted", "error", "timeout":
			status += " (" + o.result.Reasons[0].Rule + ")"
		default:
			t.Errorf("no fault explains %v", o.result)
		}
		statuses[status]++
	}
	t.Logf("%d executions: %v", len(outcomes), statuses)
}

// checkStreams reads every message of every stream.
func checkStreams(t *testing.T, s *site, w *witness, outcomes []outcome) {
	st, err := store.Open(t.Context(), servertest.Connect(t, s.Remote, broker.Admission))
	check(t, err)
	defer st.Close()
	steps := map[string][]string{}
	for _, config := range store.Streams() {
		name, stream := config.Name, st.Stream(config.Name)
		for seq := uint64(1); ; seq++ {
			msg, err := stream.Next(t.Context(), ">", seq)
			if errors.Is(err, store.ErrNotFound) {
				break
			}
			check(t, err)
			seq = msg.Sequence
			if w.leaks(msg.Data) {
				t.Errorf("a secret is stored in %s, on %s", name, msg.Subject)
			}
			if tokens := strings.Split(msg.Subject, "."); name == pipeline.JournalStream && tokens[1] == "journal" {
				steps[tokens[4]] = append(steps[tokens[4]], tokens[2])
			}
		}
	}
	for _, o := range outcomes {
		chain := strings.Join(steps[o.request.Id], " ")
		if !strings.HasSuffix(chain, " done") || strings.Count(chain, "done") != 1 ||
			strings.Count(chain, "admission") != 1 || strings.Count(chain, "running") > o.mostStarts() {
			t.Errorf("the journal of %s reads %q", o.request.Id, chain)
		}
	}
}

func checkAudit(t *testing.T, s *site, w *witness, outcomes []outcome) {
	export := s.sluice(t, "audit", "export")
	check(t, os.WriteFile(s.path("audit.jsonl"), export, 0o600))
	check(t, os.WriteFile(s.path("audit.pub"), s.sluice(t, "audit", "key"), 0o600))
	out, err := exec.Command(testenv.Sluice(t), "audit", "verify", s.path("audit.jsonl"), "--key", s.path("audit.pub")).CombinedOutput()
	if err != nil {
		t.Errorf("the audit log does not verify: %s", out)
	}
	if w.leaks(export) {
		t.Error("a secret is in the audit log")
	}
	endings, starts := map[string]string{}, map[string]int{}
	for line := range bytes.Lines(export) {
		var record audit.Record
		check(t, json.Unmarshal(line, &record))
		switch record.Next {
		case pipeline.StepDone:
			endings[record.ID] += record.Outcome
		case pipeline.StepRunning:
			starts[record.ID]++
		}
	}
	for _, o := range outcomes {
		if id := o.request.Id; endings[id] != o.result.Status.Name() || starts[id] < w.starts(id) {
			t.Errorf("%s is %s after %d starts, and the audit log says %q after %d",
				id, o.result.Status.Name(), w.starts(id), endings[id], starts[id])
		}
	}
}

func checkLogs(t *testing.T, s *site, w *witness) {
	logs, err := filepath.Glob(s.path("*.log"))
	check(t, err)
	for _, node := range s.Nodes {
		logs = append(logs, filepath.Join(node.Dir, "nats.log"))
	}
	for _, name := range logs {
		if log, err := os.ReadFile(name); err != nil || w.leaks(log) {
			t.Errorf("%s is unreadable (%v), or holds a secret", name, err)
		}
	}
}

// checkLeftovers looks for agents, without which no sandbox has a process, and for sandboxes' folders.
func checkLeftovers(t *testing.T, s *site) {
	agent, err := os.Stat(s.path("agent"))
	check(t, err)
	programs, err := filepath.Glob("/proc/[0-9]*/exe")
	check(t, err)
	for _, path := range programs {
		if program, err := os.Stat(path); err == nil && os.SameFile(program, agent) {
			t.Errorf("an agent is still running: %s", path)
		}
	}
	if left, err := os.ReadDir(s.path("state")); err != nil || len(left) > 0 {
		t.Errorf("the state folder holds %v: %v", left, err)
	}
}
