package faults

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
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
	random := rand.New(rand.NewPCG(*seed, 0))
	all := s.faults(random)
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
