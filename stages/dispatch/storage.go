package dispatch

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// fullWait is how long an execution stays in its queue while the store is full.
	fullWait = 10 * time.Minute
	// assuredOutput is how much of a run's output is stored whatever room there is, like its result.
	assuredOutput = 64 << 10
	// eventOverhead is about what an event needs besides its data, which it holds in base64.
	eventOverhead = 256
)

// holdBack keeps an execution from starting while there is no room for what it would produce, since a tenant's queue
// can hold far more of that than the store can. It reports whether the execution has been put off or denied.
func (s *Stage) holdBack(ctx context.Context, x *pipeline.Execution) (bool, error) {
	refused := store.NoRoom(s.config.Store.Space.Check(ctx, x.Tenant, store.ForWork, 0))
	switch {
	case refused == nil || x.Step == pipeline.StepRunning:
		return false, nil
	case refused.Rule == store.RuleFull && time.Since(x.Time) < fullWait:
		return true, pipeline.Later(max(time.Since(x.Time)/10, time.Second))
	}
	x.Refuse(refused)
	return true, nil
}

// A storedOutput stops a run whose output has no room in the store.
type storedOutput struct {
	ctx     context.Context
	run     *run
	written atomic.Int64
}

// to returns a writer for one of the run's streams.
func (o *storedOutput) to(stream io.Writer) io.Writer { return &storedStream{o, stream} }

type storedStream struct {
	*storedOutput
	stream io.Writer
}

func (s *storedStream) Write(p []byte) (int, error) {
	size := int64(len(p))*4/3 + eventOverhead
	if s.written.Add(size) <= assuredOutput {
		return s.stream.Write(p)
	}
	if refused := store.NoRoom(s.run.Store.Space.Await(s.ctx, s.run.x.Tenant, store.ForWork, size)); refused != nil {
		s.run.calls.halt(refusal.New(sluicev1.Status_STATUS_OUTPUT_LIMIT, stage, refused.Rule,
			"the program was stopped, because its output cannot be stored: %s", refused.Message))
		return len(p), nil
	}
	return s.stream.Write(p)
}
