package pipeline

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// MarkStream is the name of the stream that says how far each queue has been worked through.
const MarkStream = "SLUICE_MARKS"

// MarkConfig describes that stream, except for its storage and replicas. A copy of it must not be newer than
// the copy of the journal that it is used with.
func MarkConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: MarkStream, Subjects: []string{StepMarkSubject("*"), MarkSubject("*", "*")}, MaxMsgsPerSubject: 1}
}

// StepMarkSubject is where the mark of all a step's queues is stored.
func StepMarkSubject(step string) string { return "sluice.mark." + step }

// MarkSubject is where the mark of one queue is stored.
func MarkSubject(step, tenant string) string { return StepMarkSubject(step) + "." + tenant }

type mark struct {
	seq uint64
	// time is when it was stored.
	time time.Time
}

// readMark returns a stored mark, or else the start of the journal.
func (j *Journal) readMark(ctx context.Context, subject string) (mark, error) {
	msg, err := j.marks.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return mark{}, nil
	}
	if err != nil {
		return mark{}, fmt.Errorf("reading %s: %w", subject, err)
	}
	seq, err := strconv.ParseUint(string(msg.Data), 10, 64)
	if err != nil {
		return mark{}, nil //nolint:nilerr // The start of the journal is always a true mark, and the next write mends this one.
	}
	return mark{seq, msg.Time}, nil
}

// writeMark stores a mark. It may replace a later one, which is still true.
func (j *Journal) writeMark(ctx context.Context, subject string, seq uint64) error {
	if _, err := j.js.Publish(ctx, subject, strconv.AppendUint(nil, seq, 10)); err != nil {
		return fmt.Errorf("writing %s: %w", subject, err)
	}
	return nil
}
