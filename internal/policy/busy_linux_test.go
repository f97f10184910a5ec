package policy

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func TestABusyHostDeniesNothing(t *testing.T) {
	testenv.FullOnly(t, "it keeps a core busy for seconds")
	p := compiled(t, with("team.rego", admissionFile+`deny contains "never" if {
	all_of := numbers.range(1, 150)
	some a in all_of; some b in all_of
	a + b < 0
}`))
	began := time.Now()
	p.Admit(t.Context(), acme, sampleRequest(), Deployment{})
	// So many share one core that each takes longer on the clock than an evaluation may take of CPU time.
	rivals := int(3*time.Second/time.Since(began)) + 1
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var crowd sync.WaitGroup
	for range rivals {
		crowd.Go(func() {
			if got := p.Admit(t.Context(), acme, sampleRequest(), Deployment{}); len(got.Deny) > 0 {
				t.Errorf("one of %d requests was denied: %v", rivals, got.Deny)
			}
		})
	}
	crowd.Wait()
}
