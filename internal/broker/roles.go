package broker

import (
	"slices"

	"github.com/sluice-run/sluice/internal/admin"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/proto/wire"
)

// The stages, each of which connects under a role of its own.
const (
	Admission = "admission"
	Analysis  = "analysis"
	Dispatch  = "dispatch"
	DLP       = "dlp"
)

// Stages lists the stages in the order that a request crosses them.
var Stages = []string{Admission, Analysis, Dispatch, DLP}

// Owner is the role that creates the streams of the embedded server. Its
// password is never written down.
const Owner = "owner"

func loginName(role string) string { return "sluice-" + role }

// inbox keeps one role's replies from another's.
func inbox(role string) string { return "_INBOX_" + role }

func reads(streams ...string) (allowed []string) {
	for _, name := range streams {
		allowed = append(allowed, "$JS.API.STREAM.INFO."+name, "$JS.API.STREAM.MSG.GET."+name, "$JS.API.DIRECT.GET."+name+".>")
	}
	return allowed
}

func follows(streams ...string) (allowed []string) {
	for _, name := range streams {
		allowed = append(allowed, "$JS.API.CONSUMER.*."+name+".>", "$JS.API.CONSUMER.MSG.NEXT."+name+".>", "$JS.ACK."+name+".>", "$JS.FC."+name+".>")
	}
	return append(allowed, reads(streams...)...)
}

func writes(steps ...string) (allowed []string) {
	for _, step := range steps {
		allowed = append(allowed, pipeline.EntrySubject(step, "*", "*"))
	}
	return allowed
}

func kv(bucket string) string { return "KV_" + bucket }

// permissionsOf gives a stage what it needs. Admission also serves operators and
// keeps the audit log, so it is the one role that manages streams.
func permissionsOf(stage string) *permissions {
	publish := slices.Concat(follows(kv(store.RegistryBucket), kv(store.WorkerBucket)), reads(store.BlobStream), []string{"$JS.API.STREAM.INFO." + pipeline.JournalStream})
	subscribe := []string{inbox(stage) + ".>"}
	var queues []string
	for _, backend := range request.Backends {
		queues = append(queues, pipeline.DispatchStep(backend))
	}
	switch stage {
	case Admission:
		publish = []string{
			"$JS.API.>", "$JS.ACK.>", "$JS.FC.>", "$KV." + store.RegistryBucket + ".>", "$KV." + store.QuotaBucket + ".>", "$KV." + store.KeyBucket + ".>",
			"sluice.journal.>", "sluice.note.>", "sluice.object.>", "sluice.blob.>", store.AuditSubject,
			wire.EventSubject("*", "*"), admin.HeldSubject("*"), "_R_.>",
		}
		subscribe = append(subscribe, wire.Subject("*", "*"), admin.Subject("*"), pipeline.SeenSubject("*", "*", "*"))
	case Analysis:
		publish = slices.Concat(publish, follows(pipeline.JournalStream), reads(store.ObjectStream),
			writes(append(queues, pipeline.StepHeld, pipeline.StepDone)...), []string{pipeline.NoteSubject("dead-letter")})
	case Dispatch:
		publish = slices.Concat(publish, follows(pipeline.JournalStream), reads(store.ObjectStream, store.EventStream, kv(store.KeyBucket)),
			writes(append(queues, pipeline.StepRunning, pipeline.StepDone)...), []string{
				pipeline.NoteSubject("dead-letter"), pipeline.NoteSubject("call"), pipeline.NoteSubject("credential"),
				pipeline.ScanSubject, "sluice.object.>", "$KV." + store.WorkerBucket + ".>",
			})
		subscribe = append(subscribe, pipeline.SeenSubject("*", "*", "*"))
	case DLP:
		publish = slices.Concat(publish, reads(store.EventStream, kv(store.KeyBucket)), []string{"sluice.event.>", inbox(Dispatch) + ".>"})
		subscribe = append(subscribe, pipeline.ScanSubject)
	}
	return &permissions{Publish: subjects{publish}, Subscribe: &subjects{subscribe}}
}
