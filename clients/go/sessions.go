package sluice

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Extend keeps a session for at least a while from now. It is a turn, which policy may deny.
func (c *Client) Extend(ctx context.Context, session string, by time.Duration) (*Result, error) {
	return c.Run(ctx, &Request{Session: session, Extend: durationpb.New(by)})
}

// Snapshot saves a session under a name. It is a turn, which policy may deny.
func (c *Client) Snapshot(ctx context.Context, session, snapshot string) (*Result, error) {
	return c.Run(ctx, &Request{Session: session, Snapshot: snapshot})
}

// Resume opens a new session from a snapshot, which stays for other forks.
func (c *Client) Resume(ctx context.Context, snapshot, session string) (*Result, error) {
	return c.Run(ctx, &Request{Session: session, Resume: snapshot})
}

// CloseSession cancels a session's unfinished turns, ends it and frees its name.
func (c *Client) CloseSession(ctx context.Context, session string) (*sluicev1.Session, error) {
	reply := new(sluicev1.CloseResponse)
	err := c.ask(ctx, "close", &sluicev1.CloseRequest{Session: session}, reply)
	return reply.Session, err
}

// Session describes one session. If there is none, the error is a [Refusal] with the status not_found.
func (c *Client) Session(ctx context.Context, session string) (*sluicev1.Session, error) {
	page := new(sluicev1.SessionsResponse)
	if err := c.ask(ctx, "sessions", &sluicev1.SessionsRequest{Session: session}, page); err != nil {
		return nil, err
	}
	if session == "" || len(page.Sessions) == 0 {
		return nil, &Refusal{
			Status:  sluicev1.Status_STATUS_NOT_FOUND,
			Reasons: []*sluicev1.Reason{{Stage: "session", Rule: "not-found", Message: "the tenant has no session of that name"}},
		}
	}
	return page.Sessions[0], nil
}

// Sessions returns the sessions that are not closed, by name.
func (c *Client) Sessions(ctx context.Context) (all []*sluicev1.Session, err error) {
	for page := new(sluicev1.SessionsResponse); ; {
		if err := c.ask(ctx, "sessions", &sluicev1.SessionsRequest{Cursor: page.Cursor}, page); err != nil {
			return nil, err
		}
		all = append(all, page.Sessions...)
		if page.Cursor == "" {
			return all, nil
		}
	}
}

// Snapshots returns the snapshots of a session, or with "" those of all sessions, by name.
func (c *Client) Snapshots(ctx context.Context, session string) (all []*sluicev1.Snapshot, err error) {
	for page := new(sluicev1.SnapshotsResponse); ; {
		if err := c.ask(ctx, "snapshots", &sluicev1.SnapshotsRequest{Session: session, Cursor: page.Cursor}, page); err != nil {
			return nil, err
		}
		all = append(all, page.Snapshots...)
		if page.Cursor == "" {
			return all, nil
		}
	}
}

// Discard deletes a snapshot. Sessions that were opened from it go on.
func (c *Client) Discard(ctx context.Context, snapshot string) (*sluicev1.Snapshot, error) {
	reply := new(sluicev1.DiscardResponse)
	err := c.ask(ctx, "discard", &sluicev1.DiscardRequest{Snapshot: snapshot}, reply)
	return reply.Snapshot, err
}

// WriteDisplay writes the bytes of one form of a display, such as "image/png",
// to w, whether they came inline or as an object.
func (c *Client) WriteDisplay(ctx context.Context, display *sluicev1.Display, mediaType string, w io.Writer) error {
	if object, ok := display.Objects[mediaType]; ok {
		return c.Download(ctx, object, w)
	}
	if why, ok := display.Withheld[mediaType]; ok {
		return fmt.Errorf("the %s form was withheld: %s", mediaType, why)
	}
	data, ok := display.Data[mediaType]
	if !ok {
		return fmt.Errorf("the display has no %s form", mediaType)
	}
	var content io.Reader = strings.NewReader(data)
	if !sluicev1.IsText(mediaType) {
		content = base64.NewDecoder(base64.StdEncoding, content)
	}
	_, err := io.Copy(w, content)
	return err
}
