package release

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/internal/spool"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Verdict is what was found in one file or body.
type Verdict struct {
	Found []*sluicev1.Detection
	// Plain reports that the content is text, which can be masked in place.
	Plain bool
	// Uninspected reports that some of it could not be read.
	Uninspected bool
}

// Objections returns the classes that policy does not let through unchanged.
func (v Verdict) Objections() (classes []string) {
	for _, found := range v.Found {
		if found.Action != string(scan.Allow) && !slices.Contains(classes, found.Class) {
			classes = append(classes, found.Class)
		}
	}
	return classes
}

// Inspect scans content, and whatever is packed inside it, without changing it.
// Place must be safe to show. After an error, such as [ErrOutOfTime], none of the content may be released.
func (c *Client) Inspect(ctx context.Context, destination, place string, content *spool.Spool) (verdict Verdict, err error) {
	err = c.Metered(ctx, func(ctx context.Context) error {
		verdict, err = c.inspect(ctx, destination, place, content)
		return err
	})
	return verdict, err
}

func (c *Client) inspect(ctx context.Context, destination, place string, content *spool.Spool) (Verdict, error) {
	var verdict Verdict
	judged := map[unpack.Reason]bool{}
	kind, err := c.unpacker.Walk(ctx, place, content, content.Size(), func(part unpack.Part) error {
		if part.Text == nil {
			if judged[part.Opaque] {
				return nil
			}
			judged[part.Opaque] = true
			opaque := &sluicev1.Detection{Class: policy.Opaque, Category: policy.Opaque, Reason: string(part.Opaque), Count: 1}
			found, err := c.judge(ctx, destination, place, opaque)
			verdict.Found, verdict.Uninspected = append(verdict.Found, found...), true
			return err
		}
		s := c.newStream(destination, place, asFile)
		err := s.copy(ctx, io.Discard, part.Text)
		verdict.Found = append(verdict.Found, s.found...)
		return err
	})
	verdict.Plain = kind == unpack.Plain
	if errors.Is(err, ErrBlocked) {
		err = nil // The verdict says so, and the run has been halted.
	}
	return verdict, err
}

// Mask copies text that [Client.Inspect] has already reported on, with its findings masked.
func (c *Client) Mask(ctx context.Context, destination, place string, dst io.Writer, src io.Reader) error {
	unreported := &Client{
		Known: c.Known, conn: c.conn, entry: c.entry, timeout: c.timeout, halt: c.halt, unpacker: c.unpacker, allowance: c.allowance,
	}
	return c.Metered(ctx, func(ctx context.Context) error {
		return unreported.newStream(destination, place, asFile).copy(ctx, dst, src)
	})
}
