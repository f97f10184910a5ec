// Package refusal defines the one error type whose text a tenant may see. The
// text of any other error may describe the operator's systems, and is only logged.
package refusal

import (
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// An Error says why a request, a turn or a network call was not carried out.
type Error struct {
	// Status is the final status of an execution that the refusal ends.
	Status sluicev1.Status
	// Stage and Rule are stable names that clients may match on.
	Stage, Rule string
	Message     string
	// RetryAfter, if it is not zero, is how long the cause will last.
	RetryAfter time.Duration
}

// New returns a refusal with a formatted message.
func New(status sluicev1.Status, stage, rule, format string, args ...any) *Error {
	message := strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")
	return &Error{Status: status, Stage: stage, Rule: rule, Message: message}
}

func (e *Error) Error() string { return e.Message }

// Reason returns the refusal as an item of a result's reasons.
func (e *Error) Reason() *sluicev1.Reason {
	return &sluicev1.Reason{Stage: e.Stage, Rule: e.Rule, Message: e.Message}
}
