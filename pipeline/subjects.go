package pipeline

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// JournalStream is the name of the journal's stream.
const JournalStream = "SLUICE_JOURNAL"

// ScanSubject is where the DLP stage takes a ScanRequest. Raw output crosses it,
// so no stream may capture it.
const ScanSubject = "sluice.scan"

// HeartbeatHeader holds how often the DLP stage is to say that it still has a scan request in
// hand. Those replies have the header too, and no body.
const HeartbeatHeader = "Sluice-Heartbeat"

// JournalConfig describes the journal's stream, except for its storage and replicas. Nothing expires by
// itself: the janitor removes an entry only after it has been audited.
func JournalConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:     JournalStream,
		Subjects: []string{EntrySubject("*", "*", "*"), NoteSubject("*")},
		RePublish: &jetstream.RePublish{
			Source: EntrySubject("*", "*", "*"), Destination: SeenSubject("{{wildcard(1)}}", "{{wildcard(2)}}", "{{wildcard(3)}}"),
		},
	}
}

// EntrySubject is where an entry is stored. Step and tenant make a work queue.
func EntrySubject(step, tenant, id string) string {
	return "sluice.journal." + step + "." + tenant + "." + id
}

// SeenSubject is where the server republishes an entry once it is stored.
func SeenSubject(step, tenant, id string) string {
	return "sluice.seen." + step + "." + tenant + "." + id
}

// NoteSubject is where a note of one kind is stored.
func NoteSubject(kind string) string { return "sluice.note." + kind }

var errNewerFormat = errors.New("written by a newer Sluice")

// Decode reads a stored entry.
func Decode(data []byte, seq uint64, stored time.Time) (*Execution, error) {
	x := &Execution{Entry: new(sluicev1.Entry), Seq: seq, Time: stored}
	if err := proto.Unmarshal(data, x.Entry); err != nil {
		return nil, fmt.Errorf("journal entry %d: %w", seq, err)
	}
	if x.Format > Format {
		return nil, fmt.Errorf("journal entry %d has format %d: %w", seq, x.Format, errNewerFormat)
	}
	if x.GetResult().GetTimings() == nil {
		return nil, fmt.Errorf("journal entry %d is incomplete", seq)
	}
	if x.RequestSeq == 0 {
		x.RequestSeq = seq
	}
	x.stored = x.Step
	return x, nil
}

// DecodeSeen reads a message from a [SeenSubject].
func DecodeSeen(msg *nats.Msg) (*Execution, error) {
	seq, err := strconv.ParseUint(msg.Header.Get(nats.JSSequence), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s did not come from the journal: %w", msg.Subject, err)
	}
	return Decode(msg.Data, seq, time.Now())
}
