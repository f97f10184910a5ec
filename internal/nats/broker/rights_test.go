package broker

// This file says who may do what, apart from the code that grants it. A right
// that is not here fails the test, and so does one that is here and not granted.

const everyStage = "admission analysis dispatch dlp"

// subjectRights lists who may send to a subject in Sluice's account, and who may hear it.
// The tenant acme has the clients ada and bob, and globex has gus.
var subjectRights = []struct{ subject, send, hear string }{
	{"sluice.v1.acme.run", "ada bob", "admission"},
	{"sluice.v1.globex.run", "gus", "admission"},
	{"sluice.v1.acme.fs.read", "ada bob", "admission"},
	{"sluice.v1.globex.fs.read", "gus", "admission"},
	{"sluice.v1.acme.events.x", "admission", "ada bob"},
	{"sluice.v1.globex.events.x", "admission", "gus"},
	// All of these send to the first subject, and the server maps it for the lesser roles.
	{"sluice.admin.v1.halt", "admin", "admission"},
	{"sluice.admin.as.approver.halt", "approver", "admission"},
	{"sluice.admin.as.auditor.halt", "auditor", "admission"},
	{"sluice.admin.as.admin.halt", "", "admission"},
	{"sluice.admin.v1.held.acme", "admission", "admin approver"},

	{"sluice.journal.admission.acme.x", "admission", ""},
	{"sluice.journal.analysis.acme.x", "admission", ""},
	{"sluice.journal.held.acme.x", "admission analysis dispatch", ""},
	{"sluice.journal.turn.acme.x", "admission analysis dispatch", ""},
	{"sluice.journal.running.acme.x", "admission dispatch", ""},
	{"sluice.journal.canceling.acme.x", "admission", ""},
	{"sluice.journal.done.acme.x", "admission analysis dispatch", ""},
	{"sluice.seen.done.acme.x", "", "admission dispatch"},
	{"sluice.seen.analysis.acme.x", "", "admission analysis dispatch"},
	{"$JS.API.CONSUMER.NAMES.SLUICE_JOURNAL", "admission analysis dispatch", ""},
	{"sluice.mark.admission", "admission", ""},
	{"sluice.mark.admission.acme", "admission", ""},
	{"sluice.mark.analysis", "analysis", ""},
	{"sluice.mark.analysis.acme", "analysis", ""},
	{"sluice.note.policy", "admission", ""},
	{"sluice.note.dead-letter", "admission analysis dispatch", ""},
	{"sluice.note.call-start", "admission dispatch", ""},
	{"sluice.note.start", everyStage, ""},
	{"sluice.note.key", "admission dispatch", ""},
	{"sluice.note.call", "admission dispatch", ""},
	{"sluice.note.credential", "admission dispatch", ""},
	{"sluice.note.session", "admission dispatch", ""},
	{"sluice.note.snapshot", "admission dispatch", ""},
	{"sluice.note.volume", "admission dispatch", ""},
	{"sluice.note.input", "admission dispatch", ""},
	{"sluice.note.signal", "admission dispatch", ""},
	{"sluice.note.preview", "admission dispatch", ""},

	{"sluice.scan", "dispatch", "dlp"},
	{"sluice.analyze", "dispatch", "analysis"},
	{"sluice.analyzed.x", "analysis", "dispatch"},
	{"sluice.event.acme.x", "dlp", ""},
	{"sluice.object.acme.x.0", "admission dispatch", ""},
	{"sluice.blob.policy.x.0", "admission", ""},
	{"sluice.image.acme.x.0", "dispatch", ""},
	{"sluice.volume.acme.x.0", "dispatch", ""},
	{"sluice.audit", "admission", ""},
	{"sluice.space", "dispatch", "admission"},
	{"sluice.disk", "admission", ""},
	{"sluice.nodes", "admission", ""},
	{"sluice.scrub.folder", "admission", ""},
	{"sluice.scrub.raft", "admission", ""},
	{"sluice.tokens.accounts", "admission", ""},
	{"sluice.tokens.servers", "admission", ""},
	{"sluice.tokens.connections", "admission", ""},
	{"sluice.tokens.kick.x", "admission", ""},
	{"$SYS.REQ.USER.AUTH", "", "admission"},
	{"$SYS._INBOX.x", "admission", ""},

	{"$KV.SLUICE_REGISTRY.policy.live", "admission", ""},
	{"$KV.SLUICE_QUOTAS.x", "admission", ""},
	{"$KV.SLUICE_ERASABLE.x", "admission", ""},
	{"$KV.SLUICE_KEYS.x", "admission", ""},
	{"$KV.SLUICE_KEYS.recorded.session", "admission dispatch", ""},
	{"$KV.SLUICE_KEYS.recorded.audit", "admission", ""},
	{"$KV.SLUICE_WORKERS.x", "dispatch", ""},
	{"$KV.SLUICE_SESSIONS.x", "admission dispatch", ""},
	{"sluice.changed.SLUICE_REGISTRY.x", "", everyStage},
	{"sluice.changed.SLUICE_WORKERS.x", "", everyStage},
	{"sluice.changed.SLUICE_SESSIONS.x", "", "admission"},

	{"sluice.turn.numbered", "admission", "admission"},
	{"sluice.holder.beat.x", "dispatch", "admission"},
	{"sluice.holder.turn.x", "admission", "dispatch"},
	{"sluice.holder.file.x", "admission", "dispatch"},
	{"sluice.holder.end.x", "admission", "dispatch"},
	{"sluice.holder.processes.x", "admission", "dispatch"},
	{"sluice.process.acme.x.input", "admission", "dispatch"},
	{"sluice.answer.x", "dispatch", "admission"},
	{"sluice.preview.base", "dispatch", "admission"},
	{"sluice.preview.worker.open.x", "admission", "dispatch"},
	{"sluice.preview.front.tunnel.x", "dispatch", "admission"},

	{"_INBOX.x", "", ""},
	{"_INBOX_admission.x", "", "admission"},
	{"_INBOX_analysis.x", "", "analysis"},
	{"_INBOX_dispatch.x", "admission dlp", "dispatch"},
	{"_INBOX_dlp.x", "", "dlp"},
	{"_INBOX_backup.x", "", "backup"},
	{"_INBOX_owner.x", "", ""},
	{"_R_.x", "admission", ""},

	{"$JS.API.INFO", "admission", ""},
	{"$JS.API.STREAM.NAMES", "", ""},
	{"$JS.API.STREAM.LIST", "", ""},
	{"$JS.API.META.LEADER.STEPDOWN", "", ""},
	{"$JS.API.ACCOUNT.PURGE.x", "", ""},
	{"$JS.API.CONSUMER.CREATE.SLUICE_JOURNAL.x.sluice.journal.admission.acme.x", "admission", ""},
	{"$JS.API.CONSUMER.CREATE.SLUICE_JOURNAL.x.sluice.journal.analysis.acme.x", "analysis", ""},
	{"$JS.API.CONSUMER.CREATE.SLUICE_JOURNAL.x.sluice.journal.done.acme.x", "", ""},
	{"$JS.ACK.domain.account.SLUICE_JOURNAL.x.1", "admission analysis dispatch", ""},
	{"$JS.EVENT.ADVISORY.x", "", ""},
	{"$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_CREATE.x", "", "admission"},
	{"$SYS.SERVER.x.CLIENT.AUTH.ERR", "", "admission"},
	{"$JS.SNAPSHOT.ACK.x.x", "backup", ""},
	{"sluice.backup.running", "backup", "admission"},
}

// queueRights lists who may use a subject that is made for each back end, which replaces BACKEND.
var queueRights = map[string]string{
	"sluice.mark.dispatch-BACKEND":                                                    "dispatch",
	"sluice.mark.dispatch-BACKEND.acme":                                               "dispatch",
	"sluice.journal.dispatch-BACKEND.acme.x":                                          "admission analysis dispatch",
	"$JS.API.CONSUMER.CREATE.SLUICE_JOURNAL.x.sluice.journal.dispatch-BACKEND.acme.x": "dispatch",
}

// streamRights lists who may see a stream's size, read it, follow all of it, and take work from it.
var streamRights = map[string]struct{ info, read, follow, take string }{
	"SLUICE_JOURNAL":     {everyStage, "admission analysis dispatch", "admission", "admission analysis dispatch"},
	"SLUICE_MARKS":       {everyStage, "admission analysis dispatch", "", ""},
	"SLUICE_AUDIT":       {"admission", "admission", "admission", ""},
	"SLUICE_EVENTS":      {"admission dispatch dlp", "admission dispatch dlp", "admission", ""},
	"SLUICE_OBJECTS":     {"admission analysis dispatch", "admission analysis dispatch", "admission", ""},
	"SLUICE_BLOBS":       {everyStage, everyStage, "", ""},
	"SLUICE_IMAGES":      {"admission dispatch", "admission dispatch", "admission", ""},
	"SLUICE_VOLUMES":     {"admission dispatch", "admission dispatch", "admission", ""},
	"KV_SLUICE_REGISTRY": {everyStage, everyStage, "", ""},
	"KV_SLUICE_WORKERS":  {everyStage, everyStage, "", ""},
	"KV_SLUICE_SESSIONS": {"admission dispatch", "admission dispatch", "", ""},
	"KV_SLUICE_QUOTAS":   {"admission", "admission", "", ""},
	"KV_SLUICE_ERASABLE": {"admission", "admission", "", ""},
	"KV_SLUICE_KEYS":     {"admission dispatch dlp", "admission dispatch dlp", "", ""},
}

// apiRights lists who may use each part of JetStream's API on a stream, whose name replaces NAME.
func apiRights(info, read, follow, take string) map[string]string {
	return map[string]string{
		"$JS.API.STREAM.INFO.NAME":                info,
		"$JS.API.STREAM.MSG.GET.NAME":             read,
		"$JS.API.STREAM.CREATE.NAME":              "admission",
		"$JS.API.STREAM.UPDATE.NAME":              "admission",
		"$JS.API.STREAM.PURGE.NAME":               "admission",
		"$JS.API.STREAM.MSG.DELETE.NAME":          "admission",
		"$JS.API.STREAM.PEER.EVACUATE.NAME":       "admission",
		"$JS.API.STREAM.SNAPSHOT.NAME":            "backup",
		"$JS.API.STREAM.RESTORE.NAME":             "backup",
		"$JS.API.CONSUMER.CREATE.NAME.x":          follow,
		"$JS.API.CONSUMER.DELETE.NAME.x":          follow + " " + take,
		"$JS.API.CONSUMER.MSG.NEXT.NAME.x":        follow + " " + take,
		"$JS.ACK.NAME.x.1":                        take,
		"$JS.API.STREAM.DELETE.NAME":              "",
		"$JS.API.STREAM.PEER.REMOVE.NAME":         "",
		"$JS.API.STREAM.LEADER.STEPDOWN.NAME":     "",
		"$JS.API.DIRECT.GET.NAME":                 "",
		"$JS.API.DIRECT.GET.NAME.x":               "",
		"$JS.API.CONSUMER.CREATE.NAME":            "",
		"$JS.API.CONSUMER.DURABLE.CREATE.NAME.x":  "",
		"$JS.API.CONSUMER.INFO.NAME.x":            take,
		"$JS.API.CONSUMER.LIST.NAME":              "",
		"$JS.API.CONSUMER.PAUSE.NAME.x":           "",
		"$JS.API.CONSUMER.RESET.NAME.x":           "",
		"$JS.API.CONSUMER.LEADER.STEPDOWN.NAME.x": "",
	}
}

// systemRights lists the requests to the servers themselves that the system role may make. No other may make any.
var systemRights = map[string]bool{
	"$SYS.REQ.SERVER.PING.VARZ": true, "$SYS.REQ.SERVER.x.RELOAD": true,
	"$SYS.REQ.SERVER.PING.CONNZ": false, "$SYS.REQ.ACCOUNT.PING.CONNZ": false, "$SYS.REQ.SERVER.x.KICK": false, "$SYS.REQ.USER.INFO": false,
	"$JS.API.SERVER.REMOVE": false,
}
