package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
)

var (
	executions = flag.Int("executions", 200, "the least number of executions")
	seed       = flag.Uint64("seed", 1, "decides the faults, their order and their length")
)

// patience bounds every wait. No run that passes comes near it.
const patience = 5 * time.Minute

func TestNothingIsLostRepeatedOrLeaked(t *testing.T) {
	if testing.Short() {
		t.Skip("takes a minute, and needs root")
	}
	t.Logf("-seed %d", *seed)
	w := newWitness(t)
	s := newSite(t, w)
	load := startLoad(t, s, w)
	load.startSessions(s)
	random := rand.New(rand.NewPCG(*seed, 0))
	all := append(s.faults(random), s.greed(load))
	for round := 0; !t.Failed() && (round == 0 || load.sent() < *executions); round++ {
		for _, i := range random.Perm(len(all)) {
			if t.Failed() || (round > 0 && load.sent() >= *executions) {
				break
			}
			load.progress() // So every fault meets a working cluster with runs in hand.
			t.Logf("after %d executions: %s", load.sent(), all[i].name)
			mend := all[i].cause()
			time.Sleep(time.Second + time.Duration(random.Int64N(int64(all[i].longest))))
			mend()
		}
	}
	load.progress()
	outcomes := load.finish()

	t.Run("results", func(t *testing.T) { checkResults(t, s, w, outcomes) })
	t.Run("turns", func(t *testing.T) { checkTurns(t, s, load.turns) })
	outcomes = append(outcomes, load.turns...)
	t.Run("streams", func(t *testing.T) { checkStreams(t, s, w, outcomes) })
	t.Run("audit", func(t *testing.T) { checkAudit(t, s, w, outcomes) })
	s.stop()
	t.Run("logs", func(t *testing.T) { checkLogs(t, s, w) })
	t.Run("leftovers", func(t *testing.T) { checkLeftovers(t, s) })
}

// A fault lasts from its cause until that is mended.
type fault struct {
	name    string
	longest time.Duration
	cause   func() (mend func())
}

func (s *site) faults(random *rand.Rand) []fault {
	var all []fault
	for _, stage := range broker.Stages {
		replica := func() *process { return s.stages[stage][random.IntN(replicas)] }
		all = append(all, fault{"kill " + stage, time.Second, func() func() {
			p := replica()
			p.end(syscall.SIGKILL)
			return p.start
		}})
		// The short form freezes only the stage for which waking up late is most dangerous.
		if stage == broker.Dispatch || *executions > 1000 {
			all = append(all, fault{"freeze " + stage, 2 * lease, func() func() {
				p := replica()
				p.signal(syscall.SIGSTOP)
				time.Sleep(lease)
				return func() { p.signal(syscall.SIGCONT) }
			}})
		}
	}
	return append(all,
		fault{"kill the journal's leader", 3 * time.Second, func() func() {
			node := s.leader()
			node.Kill()
			return node.Start
		}},
		fault{"cut off the journal's leader", 12 * time.Second, func() func() {
			node := s.leader()
			node.Partition()
			return node.Heal
		}},
		fault{"fill a disk", 3 * time.Second, func() func() {
			node := s.Nodes[0]
			ballast := s.fill(filepath.Join(node.Dir, "data", "ballast"))
			return func() { // NATS stops storing after such an error, until it is restarted.
				check(s.t, os.Remove(ballast))
				node.Kill()
				node.Start()
			}
		}},
	)
}

// greed has another tenant ask for more slots and session places than there are, and never give one back.
func (s *site) greed(l *load) fault {
	greedy := sluice.New(servertest.Connect(s.t, s.As("greedy"), "client", nats.MaxReconnects(-1)), "greedy")
	return fault{"a greedy tenant", time.Second, func() func() {
		for i := range 40 {
			request := shell("", "sleep 280")
			request.Timeout = durationpb.New(290 * time.Second)
			if i < 20 {
				request = shell(fmt.Sprint("idle-", l.sent(), "-", i), "true")
			}
			eventually(s.t, "the greedy tenant's request to be accepted", func() bool {
				ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
				defer cancel()
				result, err := greedy.Submit(ctx, request)
				return err == nil && (result.Status.Name() == "accepted" || result.AcceptedAt != nil)
			})
		}
		began := time.Now()
		l.succeed(4 * leastProgress)
		if time.Since(began) > 250*time.Second {
			s.t.Error("the other tenant was served only as the greedy one's programs ended")
		}
		return func() { s.sluice(s.t, "halt", "greedy") }
	}}
}

func (s *site) leader() (node *clustertest.Node) {
	eventually(s.t, "a leader", func() bool {
		node = s.Leader(pipeline.JournalStream)
		return node != nil
	})
	return node
}

func (s *site) fill(path string) string {
	file, err := os.Create(path)
	check(s.t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		s.t.Fatal(err)
	}
	return path
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, patience, what, holds)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
