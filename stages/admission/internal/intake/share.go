package intake

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// maxOpenBytes bounds a tenant's unanswered calls, each of which counts as
	// callBytes more than its size. That leaves room for some 16,000 small ones.
	maxOpenBytes = 256 << 20
	callBytes    = 16 << 10
	// leastUpload is what a chunk costs however small it is.
	leastUpload = 1 << 10
)

// A share is how much of this replica's memory, and of the disk, one tenant may take.
type share struct {
	open *semaphore.Weighted
	// notes bounds the audit records of requests that were never accepted.
	notes, uploads *rate.Limiter
}

type shares struct {
	uploadBytes int
	byTenant    sync.Map
}

func (s *shares) of(tenant string) *share {
	known, ok := s.byTenant.Load(tenant)
	if !ok {
		const day = 24 * time.Hour
		known, _ = s.byTenant.LoadOrStore(tenant, &share{
			open:    semaphore.NewWeighted(maxOpenBytes),
			notes:   rate.NewLimiter(1, 1000),
			uploads: rate.NewLimiter(rate.Limit(float64(s.uploadBytes)/day.Seconds()), s.uploadBytes),
		})
	}
	return known.(*share)
}

func (s *share) enter(size int) bool { return s.open.TryAcquire(int64(size + callBytes)) }
func (s *share) leave(size int)      { s.open.Release(int64(size + callBytes)) }

// busy refuses a call for which there is no room. Only a new request is `denied`:
// in answer to `get`, that would read as the execution's own status.
func busy(operation string) (proto.Message, error) {
	var reply proto.Message
	status := sluicev1.Status_STATUS_ERROR
	if operation == "run" || operation == "submit" {
		reply = &sluicev1.Result{RetryAfter: durationpb.New(time.Second)}
		status = sluicev1.Status_STATUS_DENIED
	}
	return reply, refuse(status, "busy",
		"this tenant's unanswered calls already hold %d MB: try again in 1s, or use `submit`", maxOpenBytes>>20)
}
