package broker

// The NATS servers announce these events, and the admission stage audits them.
const (
	// FailedLoginSubject is imported from the system account.
	FailedLoginSubject = "$SYS.SERVER.*.CLIENT.AUTH.ERR"
	// SnapshotSubject tells of each stream that a backup copies.
	SnapshotSubject = "$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_CREATE.*"
)
