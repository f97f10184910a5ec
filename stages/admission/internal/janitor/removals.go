package janitor

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// removalPeriod is how long one audit record stands for all that retention removes of a kind of content.
const removalPeriod = time.Hour

// A removal is what retention takes from one stream: the messages on a subject that are older than an age.
type removal struct {
	// what names the content in the audit log. It is empty if the audit log itself has a copy.
	what            string
	stream, subject string
	age             time.Duration
	// end is the sequence number from which all must stay.
	end uint64
}

// remove audits a removal and then makes it. A record that cannot be written does not stop it, since removing may
// be what makes room.
func (j *Janitor) remove(ctx context.Context, now time.Time, r removal) error {
	stream := j.Store.Stream(r.stream)
	end, err := stream.SeqAt(ctx, now.Add(-r.age))
	if err != nil {
		return err
	}
	end = min(end, r.end)
	oldest, err := stream.Next(ctx, r.subject, 1)
	if errors.Is(err, store.ErrNotFound) || (err == nil && oldest.Sequence >= end) {
		return nil
	} else if err != nil {
		return err
	}
	if r.what != "" && now.Sub(j.audited[r.what]) >= removalPeriod {
		err = j.Store.Journal.Note(ctx, &sluicev1.Note{Kind: "retention", Actor: j.Name, Outcome: r.what, Details: map[string]string{
			"oldest": oldest.Time.UTC().Format(time.RFC3339), "before": now.Add(-r.age).UTC().Format(time.RFC3339),
		}})
		if err == nil {
			j.audited[r.what] = now
		}
	}
	return errors.Join(err, stream.Purge(ctx, r.subject, end))
}
