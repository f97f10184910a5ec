package analysis

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// A slowFile takes a tenth of a second for each of its lines.
type slowFile struct{ lines int }

func (f *slowFile) Read(p []byte) (int, error) {
	if f.lines == 0 {
		return 0, io.EOF
	}
	f.lines--
	time.Sleep(100 * time.Millisecond)
	return copy(p, "a line\n"), nil
}

func TestLongJobsTakeTurnsAndStopWhenCanceled(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		host, err := plugins.NewHost(t.Context(), plugins.Config{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(host.Close)
		s := New(Config{Store: st.Store, Host: host})
		compiled, err := policy.NewCache(st.Store).Get(t.Context(), storetest.SetPolicy(t, st.Store, ""))
		if err != nil {
			t.Fatal(err)
		}
		upload := func(tenant string) *pipeline.Execution {
			file := &sluicev1.File{Path: "data.txt", Content: &sluicev1.File_Object{Object: "data"}}
			x := storetest.Execution(&sluicev1.Request{Id: "x", Files: []*sluicev1.File{file}})
			x.Tenant, x.Result.Grant = tenant, new(sluicev1.Grant)
			return x
		}
		timed := func(x *pipeline.Execution, lines int) (time.Duration, error) {
			began := time.Now()
			_, err := s.analyze(t.Context(), x, analyze.Job{
				PluginCache: s.cache, Scanner: compiled.Scanner, Entry: x.Entry, Request: x.Request,
				Open: func(string) (io.Reader, error) { return &slowFile{lines}, nil },
			})
			return time.Since(began), err
		}

		var greedy sync.WaitGroup
		began := time.Now()
		for range 3 * runtime.GOMAXPROCS(0) {
			greedy.Go(func() {
				if _, err := timed(upload("greedy"), 100); err != nil {
					t.Error(err)
				}
			})
		}
		natstest.Advance(time.Second)
		if took, err := timed(upload("greedy"), 1); err != nil || took != 100*time.Millisecond {
			t.Errorf("the same tenant's quick job took %s: %v", took, err)
		}
		if took, err := timed(upload("other"), 20); err != nil || took != 2*time.Second {
			t.Errorf("another tenant's long job took %s: %v", took, err)
		}
		if greedy.Wait(); time.Since(began).Round(time.Second) != 30*time.Second {
			t.Errorf("three jobs of 10 s for each core took %s", time.Since(began))
		}

		x := upload(storetest.Tenant)
		st.Commit(x)
		time.AfterFunc(2*time.Second, func() {
			head := st.Head("x")
			head.Finish("cancel", sluicev1.Status_STATUS_CANCELED)
			st.Commit(head)
		})
		if took, err := timed(x, 1000); !errors.Is(err, pipeline.ErrConflict) || took > 3*time.Second {
			t.Errorf("a job that was canceled after 2 s took %s: %v", took, err)
		}
	})
}
