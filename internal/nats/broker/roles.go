package broker

import (
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/nats/callout"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/internal/volumes"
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

const (
	// Owner creates the streams of the embedded server. Its password is never written down.
	Owner = "owner"
	// Backup copies every stream out, and restores those that do not exist.
	Backup = "backup"
	// System reads the servers' settings and has them reload. It sees no message of Sluice's.
	System = "system"
)

// BuiltinRoles are those that every deployment has one login for.
var BuiltinRoles = append(slices.Clone(Stages), adminapi.Admin, Backup, System)

// LoginName returns the name of a built-in role's login.
func LoginName(role string) string { return "sluice-" + role }

// inbox returns a role's own prefix for replies, so that no role can read another's.
func inbox(role string) string { return "_INBOX_" + role }

func reads(streams ...string) (allowed []string) {
	for _, name := range streams {
		allowed = append(allowed, "$JS.API.STREAM.INFO."+name, "$JS.API.STREAM.MSG.GET."+name)
	}
	return allowed
}

// takes returns the subjects that a role needs to create, consume and remove the work queues of some steps.
func takes(steps ...string) (allowed []string) {
	const journal = pipeline.JournalStream
	for _, queue := range writes(steps...) {
		allowed = append(allowed, "$JS.API.CONSUMER.CREATE."+journal+".*."+queue)
	}
	for _, step := range steps {
		allowed = append(allowed, pipeline.StepMarkSubject(step), pipeline.MarkSubject(step, "*"))
	}
	for _, operation := range []string{"MSG.NEXT", "INFO", "DELETE"} {
		allowed = append(allowed, "$JS.API.CONSUMER."+operation+"."+journal+".*")
	}
	allowed = append(allowed, reads(pipeline.MarkStream)...)
	return append(allowed, "$JS.API.CONSUMER.NAMES."+journal, "$JS.ACK."+journal+".>", "$JS.ACK.*.*."+journal+".>")
}

func writes(steps ...string) (allowed []string) {
	for _, step := range steps {
		allowed = append(allowed, pipeline.EntrySubject(step, "*", "*"))
	}
	return allowed
}

func kv(bucket string) string { return "KV_" + bucket }

// permissionsOf gives a role what it needs. Admission also serves operators and
// keeps the audit log, so it is the one role that manages streams. None may delete one.
func permissionsOf(role string) *permissions {
	publish := append(reads(kv(store.RegistryBucket), kv(store.WorkerBucket), store.BlobStream),
		"$JS.API.STREAM.INFO."+pipeline.JournalStream, "$JS.API.STREAM.INFO."+pipeline.MarkStream, pipeline.NoteSubject("start"))
	subscribe := []string{inbox(role) + ".>", store.ChangeSubject(store.RegistryBucket), store.ChangeSubject(store.WorkerBucket)}
	var queues []string
	for _, backend := range request.Backends {
		queues = append(queues, pipeline.DispatchStep(backend))
	}
	switch role {
	case Owner:
		return nil
	case Admission:
		publish = slices.Concat(reads("*"), takes(pipeline.StepAdmission), []string{
			"$JS.API.STREAM.CREATE.*", "$JS.API.STREAM.UPDATE.*", "$JS.API.STREAM.PURGE.*", "$JS.API.STREAM.MSG.DELETE.*",
			"$KV." + store.RegistryBucket + ".>", "$KV." + store.QuotaBucket + ".>", "$KV." + store.KeyBucket + ".>",
			"$KV." + store.ErasableBucket + ".>",
			"sluice.journal.>", "sluice.note.>", "sluice.object.>", "sluice.blob.>", store.AuditSubject,
			wire.EventSubject("*", "*"), adminapi.HeldSubject("*"), "_R_.>",
			"$KV." + store.SessionBucket + ".>", sessions.TurnSubject("*"), sessions.EndSubject("*"),
			preview.ToWorker, inbox(Dispatch) + ".>", sessions.NumberedSubject,
		})
		publish = append(publish, "$JS.API.INFO", store.DiskSubject, store.NodesSubject)
		publish = append(publish, "$JS.API.STREAM.PEER.EVACUATE.*", scrub.FolderSubject, scrub.RaftSubject)
		publish = append(append(publish, callout.ReplySubjects), slices.Sorted(maps.Keys(callout.Imports))...)
		subscribe = append(subscribe, store.SpaceSubject, callout.RequestSubject)
		for _, followed := range append([]string{store.AuditStream}, store.TenantStreams...) {
			publish = append(publish, "$JS.API.CONSUMER.CREATE."+followed+".*",
				"$JS.API.CONSUMER.DELETE."+followed+".*", "$JS.API.CONSUMER.MSG.NEXT."+followed+".*")
		}
		subscribe = append(subscribe, wire.Subject("*", "*"), adminapi.Subject("*"),
			pipeline.SeenSubject("*", "*", "*"), store.ChangeSubject(store.SessionBucket), sessions.BeatSubject("*"))
		subscribe = append(subscribe, preview.ToFront, preview.BaseSubject, store.BackupSubject, sessions.NumberedSubject)
		subscribe = append(subscribe, adminapi.RoleSubject("*", "*"), FailedLoginSubject, SnapshotSubject)
		publish = append(publish, control.Subject("*", "*", "*"), control.ListSubject("*"))
		subscribe = append(subscribe, control.AnswerSubject("*"))
		publish = append(publish, sessions.FileSubject("*"))
		subscribe = append(subscribe, wire.FileSubject("*", "*"))
	case Analysis:
		publish = slices.Concat(publish, takes(pipeline.StepAnalysis), reads(pipeline.JournalStream, store.ObjectStream),
			writes(append(queues, pipeline.StepHeld, pipeline.StepTurn, pipeline.StepDone)...),
			[]string{pipeline.NoteSubject("dead-letter"), sessions.AnalyzedSubject("*")})
		subscribe = append(subscribe, pipeline.SeenSubject(pipeline.StepAnalysis, "*", "*"), sessions.AnalysisSubject)
	case Dispatch:
		publish = slices.Concat(publish, takes(queues...), reads(pipeline.JournalStream, store.ObjectStream,
			store.EventStream, kv(store.KeyBucket), kv(store.SessionBucket), store.ImageStream, store.VolumeStream),
			writes(append(queues, pipeline.StepTurn, pipeline.StepRunning, pipeline.StepDone)...), []string{
				pipeline.NoteSubject("dead-letter"), pipeline.NoteSubject("credential"),
				pipeline.NoteSubject("call-start"), pipeline.NoteSubject("call"),
				pipeline.NoteSubject("key"), "$KV." + store.KeyBucket + "." + store.RecordedKeys("session"),
				pipeline.ScanSubject, store.SpaceSubject, "sluice.object.>", "$KV." + store.WorkerBucket + ".>",
				"$KV." + store.SessionBucket + ".>", store.ImagePrefix + ".>", sessions.BeatSubject("*"),
				pipeline.NoteSubject(sessions.NoteSession), pipeline.NoteSubject(sessions.NoteSnapshot),
				store.VolumePrefix + ".>", pipeline.NoteSubject(volumes.NoteKind),
				pipeline.NoteSubject(preview.NoteKind), preview.ToFront, preview.BaseSubject,
			})
		subscribe = append(subscribe, pipeline.SeenSubject("*", "*", "*"),
			sessions.TurnSubject("*"), sessions.EndSubject("*"), preview.ToWorker)
		publish = append(publish, pipeline.NoteSubject(control.Input), pipeline.NoteSubject(control.Signal), control.AnswerSubject("*"))
		subscribe = append(subscribe, control.Subject("*", "*", "*"), control.ListSubject("*"))
		// For file operations, and for the turns that may run what those have written.
		publish = append(publish, sessions.AnalysisSubject, pipeline.EntrySubject(pipeline.StepHeld, "*", "*"))
		subscribe = append(subscribe, sessions.FileSubject("*"), sessions.AnalyzedSubject("*"))
	case DLP:
		publish = slices.Concat(publish, reads(store.EventStream, kv(store.KeyBucket)), []string{"sluice.event.>", inbox(Dispatch) + ".>"})
		subscribe = append(subscribe, pipeline.ScanSubject)
	case Backup:
		publish = []string{"$JS.API.STREAM.SNAPSHOT.*", "$JS.SNAPSHOT.>", "$JS.API.STREAM.RESTORE.*", store.BackupSubject}
		subscribe = subscribe[:1]
	case System:
		publish = []string{"$SYS.REQ.SERVER.PING.VARZ", "$SYS.REQ.SERVER.*.RELOAD"}
		subscribe = subscribe[:1]
	}
	return &permissions{Publish: subjects{publish}, Subscribe: &subjects{subscribe}}
}
