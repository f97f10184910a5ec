// Package control is what intake and a worker agree on, so that a client's input, signals and resizes reach a running
// program. The worker subscribes for as long as the program runs, so no table says where an execution is.
package control

import (
	"time"

	"github.com/sluice-run/sluice/internal/refusal"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The operations. Those that are audited have notes of the same name.
const (
	Input  = "input"
	Signal = "signal"
	Resize = "resize"
)

const (
	// CallerHeader names the authenticated sender. The body is the client's request, as protobuf.
	CallerHeader = "Sluice-Caller"
	// Patience is how long a worker waits for a program to take input, or for its sandbox to answer.
	Patience = 10 * time.Second
)

// Subject is where the worker that runs an execution takes an operation.
func Subject(tenant, id, operation string) string {
	return "sluice.process." + tenant + "." + id + "." + operation
}

// ListSubject is where a session's holder is asked for its running turns, by the session's generation.
func ListSubject(holder string) string { return "sluice.holder.processes." + holder }

// AnswerSubject is where a worker answers one call. It has no right to admission's own inbox, where JetStream's replies go.
func AnswerSubject(call string) string { return "sluice.answer." + call }

// Refuse makes a refusal with a formatted message.
func Refuse(status sluicev1.Status, rule, format string, args ...any) *refusal.Error {
	return refusal.New(status, "process", rule, format, args...)
}

// Ended is the answer once the program is no longer running.
func Ended() *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_INVALID, "ended", "the program has ended: `get` gives its result")
}
