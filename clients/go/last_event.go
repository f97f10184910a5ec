package sluice

import (
	"context"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// LastEvent returns the seq of the newest event that an execution has so far, or zero. It tells the past from
// the present in what [Client.Follow] then delivers.
func (c *Client) LastEvent(ctx context.Context, id string) (uint64, error) {
	// It searches, since a program may write faster than its events can be read.
	var found, missing uint64
	for probe := uint64(1); missing == 0 || found+1 < missing; {
		page := new(sluicev1.ReplayResponse)
		if err := c.ask(ctx, "replay", &sluicev1.ReplayRequest{Id: id, From: probe}, page); err != nil {
			return 0, err
		}
		if n := len(page.Events); n > 0 {
			found = page.Events[n-1].Seq
		} else {
			missing = probe
		}
		probe = 2*found + 1
		if missing != 0 {
			probe = (found + missing + 1) / 2
		}
	}
	return found, nil
}
