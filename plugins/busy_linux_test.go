package plugins_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/plugins"
)

func TestABusyHostMakesNoPluginRunOutOfTime(t *testing.T) {
	finite := branching
	finite.analyze = slices.Concat(call(fnHelper, i32(21)), replyWithSource)
	unhurried := newHost(t, plugins.Config{Timeout: time.Hour})
	use := finite.use(t, unhurried)
	watch := cputime.Start()
	analyze(t, unhurried, "{}", use)
	limit := max(5*watch.Stop(), 100*time.Millisecond)

	host := newHost(t, plugins.Config{Timeout: limit, Verdicts: -1})
	use = finite.use(t, host)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for rivals := 16; ; rivals *= 2 {
		var crowd sync.WaitGroup
		began := time.Now()
		for range rivals {
			crowd.Go(func() {
				if file := analyze(t, host, "{}", use); !file.Analyzed {
					t.Errorf("one of %d jobs on a core failed: %+v", rivals, file.Cause)
				}
			})
		}
		if crowd.Wait(); time.Since(began) > 2*limit {
			return
		}
	}
}
