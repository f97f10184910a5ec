package store

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The rules by which a [Space] refuses.
const (
	// RuleFull means that no tenant may store more.
	RuleFull = "storage-full"
	// RuleShare means that the room that is left is kept for tenants that hold less.
	RuleShare = "storage-share"
)

// A Purpose says what bytes are stored for. The more a refusal would lose, the later it comes.
type Purpose int

const (
	// ForUpload is a chunk that a client sends.
	ForUpload Purpose = iota
	// ForRequest is a request that has not been accepted yet.
	ForRequest
	// ForWork is what accepted work produces: output, artifacts, snapshots, and saves that can be put off.
	ForWork
	// ForPause is the image of a session that gives up its sandbox.
	ForPause
	// forShutdown is a pause on a worker that is stopping.
	forShutdown
)

// shareFactors say how many times as much as is still free a tenant may hold. So a tenant alone gets eight ninths of
// the room for its uploads, the next gets eight ninths of the rest, and some is always left for one that holds little.
// It takes no count of tenants, and nothing is set aside for those that are idle.
var shareFactors = [...]int64{ForUpload: 8, ForRequest: 12, ForWork: 16, ForPause: 32, forShutdown: 8}

// A Report says how full one copy of the store is. Its zero value means that nothing is known.
type Report struct {
	// Size is that of the disk, or JetStream's limit. It is zero if there is no known bound.
	Size int64 `json:"size"`
	// Stored is what the streams hold. Something else may take up the rest of Size that is not Free.
	Stored int64 `json:"stored"`
	Free   int64 `json:"free"`
	// Failure says why writes fail, if they do.
	Failure string `json:"failure,omitempty"`
	// Stopped says that the server itself reports the failure. Otherwise it is inferred from a write.
	Stopped bool `json:"stopped,omitempty"`
	// Tenants holds what each tenant has stored. It is counted only while the store is over half full. Uncounted is
	// what the count has not reached yet.
	Tenants   map[string]int64 `json:"tenants,omitempty"`
	Uncounted int64            `json:"uncounted,omitempty"`

	taken time.Time
}

// Reserve returns how much of a disk of some size the embedded server holds in a file, to give back to itself when
// something else fills the disk.
func Reserve(size int64) int64 { return min(max(size/32, 8<<20), 64<<20, size/8) }

// Headroom is the free space that new work may not use. It is for what accepted work still has to store, for pauses,
// for operators' commands and for the audit log.
func (r Report) Headroom() int64 { return max(min((r.Stored+r.Free)/10, 8<<30), 2*Reserve(r.Size)) }

// Room is what the tenants can still share.
func (r Report) Room() int64 { return max(r.Free-r.Headroom(), 0) }

// Full reports whether every tenant's new work is refused.
func (r Report) Full() bool { return r.Size > 0 && r.Room() == 0 }

// AtShare reports whether a tenant holds so much that it may upload no more, though others may.
func (r Report) AtShare(tenant string) bool {
	refused := NoRoom(r.judge(tenant, -r.Uncounted, ForUpload, ChunkSize))
	return refused != nil && refused.Rule == RuleShare
}

// judge refuses size more bytes to a tenant that holds extra besides what the report says, or returns nil.
// For a shutdown, extra is what the tenant has saved in it.
func (r Report) judge(tenant string, extra int64, purpose Purpose, size int64) error {
	if r.Size == 0 {
		return nil
	}
	held, doubtful := r.Tenants[tenant]+extra, int64(0)
	if purpose == ForUpload { // An upload is large and can wait, so it gets no benefit of the doubt.
		doubtful = r.Uncounted
	}
	room, left := r.Room(), r.Free-size
	switch {
	case purpose == forShutdown: // All that is free is shared out anew, whatever each tenant held before.
		if extra+size <= shareFactors[purpose]*(left-Reserve(r.Size)/8) {
			return nil
		}
	case purpose == ForPause && room == 0:
		if left >= Reserve(r.Size) {
			return nil
		}
	case purpose == ForWork && room == 0:
		if left >= r.Headroom()/2 {
			return nil
		}
	case room == 0:
	case held+doubtful+size <= shareFactors[purpose]*(room-size):
		return nil
	case held+size <= shareFactors[purpose]*(room-size):
		return noRoom(RuleShare, 5*time.Second, "Sluice's store is nearly full, and is still counting what each tenant holds: try again later")
	case held > size:
		return noRoom(RuleShare, time.Minute,
			"tenant %s holds %s, which is its share of the store: delete objects, snapshots or volumes, close sessions, or wait for results to expire",
			tenant, humanize.IBytes(uint64(held)))
	}
	return noRoom(RuleFull, 5*time.Second, "Sluice's store is full: try again later, or ask the operator to make room")
}

func noRoom(rule string, retryAfter time.Duration, format string, args ...any) error {
	refused := refusal.New(sluicev1.Status_STATUS_DENIED, pipeline.StepAdmission, rule, format, args...)
	refused.RetryAfter = retryAfter
	return refused
}
