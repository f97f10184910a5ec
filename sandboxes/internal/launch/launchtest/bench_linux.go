package launchtest

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/pool"
)

// A Peer is another way to run a Python program.
type Peer struct {
	Name string
	// Args comes before "/usr/bin/python3 -c CODE".
	Args []string
}

func program(n int) string { return fmt.Sprintf("print(sum(range(%d)))", 100+n) }

func (p Peer) run(n int) (time.Duration, error) {
	args := slices.Concat(p.Args, []string{"/usr/bin/python3", "-c", program(n)})
	start := time.Now()
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w: %s", p.Name, err, out)
	}
	return time.Since(start), nil
}

// execute returns how long the answer took, and then closes the sandbox.
func execute(b *testing.B, backend sandboxes.Backend, n int) (time.Duration, error) {
	start := time.Now()
	s, err := backend.Start(b.Context(), sandboxes.Spec{Language: "python", Limits: Limits})
	if err != nil {
		return 0, err
	}
	exit, err := s.Run(b.Context(), sandboxes.Command{Language: "python", Code: []byte(program(n))})
	took := time.Since(start)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("the program ended with %+v", exit)
	}
	return took, errors.Join(err, s.Close())
}

// latency alternates between Sluice and a peer, with a pause before each.
func latency(b *testing.B, backend sandboxes.Backend, peer Peer, pause time.Duration) {
	var ours, theirs []time.Duration
	for b.Loop() {
		for n := range 31 {
			time.Sleep(pause / 4)
			took, err := execute(b, backend, n)
			time.Sleep(pause * 3 / 4) // longer, so that the peer does not meet a refill
			peerTook, peerErr := peer.run(n)
			if err := errors.Join(err, peerErr); err != nil {
				b.Fatal(err)
			}
			ours, theirs = append(ours, took), append(theirs, peerTook)
		}
	}
	slices.Sort(ours)
	slices.Sort(theirs)
	report(b, peer, ours[len(ours)/2].Seconds()*1000, theirs[len(theirs)/2].Seconds()*1000)
	b.ReportMetric(ours[len(ours)-1].Seconds()*1000, "sluice-worst-ms")
}

func report(b *testing.B, peer Peer, ours, theirs float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours, "sluice-ms")
	b.ReportMetric(theirs, peer.Name+"-ms")
	b.ReportMetric(ours/theirs, "ratio")
}

// Cold reports the median time to start a sandbox and run a small program.
func (open Opener) Cold(b *testing.B, peer Peer) {
	latency(b, open.Open(b, b.TempDir(), nil), peer, 0)
}

// Warm reports the same from a pool, at two requests a second, beside Python
// with no sandbox at all.
func (open Opener) Warm(b *testing.B) {
	p, err := pool.New(open.Open(b, b.TempDir(), nil), pool.Config{Min: 2})
	if err != nil {
		b.Fatal(err)
	}
	defer p.Close()
	for stats := p.Stats(); stats.Ready < 2; stats = p.Stats() {
		if stats.LastError != "" {
			b.Fatal(stats.LastError)
		}
		time.Sleep(10 * time.Millisecond)
	}
	latency(b, p, Peer{Name: "python"}, 500*time.Millisecond)
}
