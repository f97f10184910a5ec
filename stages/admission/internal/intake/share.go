package intake

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// These bound the bytes of a tenant's calls that are being served. Each kind of call has room that the kinds
	// before it cannot fill. A call that only waits for a result does not count: see [waits].
	largeCallBytes = 256 << 20
	smallCallBytes = largeCallBytes + 32<<20
	stopCallBytes  = smallCallBytes + 256<<20
	// A call counts as callBytes more than its size, and is small up to that size.
	callBytes = 16 << 10
	// leastUpload is what a chunk costs however small it is.
	leastUpload = 1 << 10
)

// A share is how much of this replica's memory, and of the disk, one tenant may take.
type share struct {
	mu    sync.Mutex
	open  int
	waits waits
	// refusals audits the requests that were never accepted.
	refusals *audit.Recorder
	uploads  *rate.Limiter
	files    *rate.Limiter
}

type shares struct {
	store       *store.Store
	log         *slog.Logger
	uploadBytes int
	byTenant    sync.Map
}

func (s *shares) of(tenant string) *share {
	known, ok := s.byTenant.Load(tenant)
	if !ok {
		const day = 24 * time.Hour
		known, _ = s.byTenant.LoadOrStore(tenant, &share{
			waits:    waits{limit: maxWaits},
			refusals: audit.NewRecorder(s.store, "refused", tenant, s.log),
			files:    rate.NewLimiter(fileRate, fileBurst),
			uploads:  rate.NewLimiter(rate.Limit(float64(s.uploadBytes)/day.Seconds()), s.uploadBytes),
		})
	}
	return known.(*share)
}

// flush audits the refusals that have only been counted so far.
func (s *shares) flush() {
	for _, known := range s.byTenant.Range {
		known.(*share).refusals.Flush()
	}
}

// enter takes room for a call, if there is any.
func (s *share) enter(operation string, size int) (leave func(), ok bool) {
	if slices.Contains([]string{"download", "replay", "fs.read", "fs.list"}, operation) { // It is their replies that are large.
		size += 2 * store.ChunkSize
	}
	limit := smallCallBytes
	if size > callBytes {
		limit = largeCallBytes
	} else if operation == "cancel" || operation == "close" || operation == "signal" {
		limit = stopCallBytes
	}
	size += callBytes
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open+size > limit {
		return nil, false
	}
	s.open += size
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open -= size
	}, true
}

// busy refuses a call for which there is no room. Only a new request is `denied`:
// in answer to `get`, that would read as the execution's own status.
func (f *Server) busy(c call, operation, cause string) (proto.Message, error) {
	f.Observer.Refused(c.tenant, "busy")
	var reply proto.Message
	status := sluicev1.Status_STATUS_ERROR
	if operation == "run" || operation == "submit" {
		reply = &sluicev1.Result{RetryAfter: durationpb.New(time.Second)}
		status = sluicev1.Status_STATUS_DENIED
	}
	return reply, refuse(status, "busy", "this tenant's %s: try again in 1s, or use `submit`", cause)
}

// tooManyWaits is [Server.busy] for [errNoWait].
func (f *Server) tooManyWaits(c call, operation string) (proto.Message, error) {
	return f.busy(c, operation, fmt.Sprintf("calls of `run` already wait for %d executions", maxWaits))
}
