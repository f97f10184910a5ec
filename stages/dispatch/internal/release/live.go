package release

import (
	"context"
	"errors"
	"io"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Relay copies src to dst with its findings masked, and passes each piece on as soon as that is safe.
func (c *Client) Relay(ctx context.Context, destination string, dst io.Writer, src io.Reader) error {
	s := c.newStream(destination, destination, asEvents)
	for raw, final := make([]byte, 32<<10), false; !final; {
		n, err := src.Read(raw)
		final = errors.Is(err, io.EOF)
		if err != nil && !final {
			return err
		}
		released, err := s.step(ctx, raw[:n], endedIf(final))
		if err == nil && len(released) > 0 {
			_, err = dst.Write(released)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Found returns all that the client has found so far.
func (c *Client) Found() []*sluicev1.Detection {
	report := &sluicev1.Result{Timings: new(sluicev1.Timings)}
	c.Report(report)
	return append(report.Redactions, report.Reported...)
}

// Copy is [Client.Relay] for text that is all at hand, which takes fewer round trips.
func (c *Client) Copy(ctx context.Context, destination string, dst io.Writer, src io.Reader) error {
	return c.newStream(destination, destination, asMessage).copy(ctx, dst, src)
}
