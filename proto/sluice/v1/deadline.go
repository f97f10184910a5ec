package sluicev1

// What can become of a session at its deadline.
const (
	// DeadlineExpire ends it, and keeps its name so that nobody is given an empty session by mistake.
	DeadlineExpire = "expire"
	// DeadlineClose ends it, and frees its name.
	DeadlineClose = "close"
	// DeadlinePause saves it, with its memory where the back end can.
	DeadlinePause = "pause"
	// DeadlinePauseFiles saves its files alone.
	DeadlinePauseFiles = "pause-files"
)

// Pauses reports whether an on_deadline pauses the session, and does not end it.
func Pauses(onDeadline string) bool {
	return onDeadline == DeadlinePause || onDeadline == DeadlinePauseFiles
}
