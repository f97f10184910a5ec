package sluice

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Mount attaches a volume to a [Request].
type Mount = sluicev1.Mount

// VolumePath is where [Client.WithVolume] attaches its volume.
const VolumePath = "/workspace/volume"

// CreateVolume makes an empty volume, which is what its first writer would do. It is an execution, which policy may
// deny. If there is one of that name, the error is a [Refusal] with the rule exists.
func (c *Client) CreateVolume(ctx context.Context, name string) (*sluicev1.Volume, error) {
	exists := refusalOf(sluicev1.Status_STATUS_INVALID, "exists", "the tenant has a volume of that name already")
	_, err := c.Volume(ctx, name)
	if refused, ok := errors.AsType[*Refusal](err); !ok || refused.Status != sluicev1.Status_STATUS_NOT_FOUND {
		return nil, cmp.Or(err, exists)
	}
	result, err := c.succeed(ctx, &Request{Volumes: []*Mount{{Name: name, Path: VolumePath, Write: true}}})
	if err != nil {
		return nil, err
	}
	if len(result.Volumes) == 0 || !result.Volumes[0].Committed { // Another writer came first.
		return nil, exists
	}
	return c.Volume(ctx, name)
}

// Volume describes one volume. If there is none, the error is a [Refusal] with the status not_found.
func (c *Client) Volume(ctx context.Context, name string) (*sluicev1.Volume, error) {
	page := new(sluicev1.VolumesResponse)
	if err := c.ask(ctx, "volumes", &sluicev1.VolumesRequest{Volume: name}, page); err != nil {
		return nil, err
	}
	if name == "" || len(page.Volumes) == 0 {
		return nil, refusalOf(sluicev1.Status_STATUS_NOT_FOUND, "not-found", "the tenant has no volume of that name")
	}
	return page.Volumes[0], nil
}

// Volumes returns the tenant's volumes, by name.
func (c *Client) Volumes(ctx context.Context) (all []*sluicev1.Volume, err error) {
	for page := new(sluicev1.VolumesResponse); ; {
		if err := c.ask(ctx, "volumes", &sluicev1.VolumesRequest{Cursor: page.Cursor}, page); err != nil {
			return nil, err
		}
		all = append(all, page.Volumes...)
		if page.Cursor == "" {
			return all, nil
		}
	}
}

// DeleteVolume deletes a volume and its files. While it has a writer, the error is a [Refusal] with the rule volume-busy.
func (c *Client) DeleteVolume(ctx context.Context, name string) (*sluicev1.Volume, error) {
	reply := new(sluicev1.DropResponse)
	err := c.ask(ctx, "drop", &sluicev1.DropRequest{Volume: name}, reply)
	return reply.Volume, err
}

// WithVolume attaches a volume at [VolumePath] in a session of its own, which lasts while use runs. It passes that
// session's name, for [Client.Files] or for turns. If write is set and use succeeds, it returns once the changes are
// committed. What was changed before a failure is committed too, as the session closes.
func (c *Client) WithVolume(ctx context.Context, name string, write bool, use func(session string) error) error {
	session := "volume-" + strings.ToLower(rand.Text())
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = c.CloseSession(ctx, session) // If that fails, the session is paused in time, and then expires.
	}()
	_, err := c.succeed(ctx, &Request{Session: session, Volumes: []*Mount{{Name: name, Path: VolumePath, Write: write}}})
	if err == nil {
		err = use(session)
	}
	if err == nil && write {
		_, err = c.succeed(ctx, &Request{Session: session})
	}
	return err
}

// succeed runs a request, and makes a [Refusal] of any result but success.
func (c *Client) succeed(ctx context.Context, request *Request) (*Result, error) {
	result, err := c.Run(ctx, request)
	if err == nil && result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		err = &Refusal{Status: result.Status, Reasons: result.Reasons, RetryAfter: result.RetryAfter.AsDuration()}
	}
	return result, err
}

func refusalOf(status sluicev1.Status, rule, message string) error {
	return &Refusal{Status: status, Reasons: []*sluicev1.Reason{{Stage: "volume", Rule: rule, Message: message}}}
}
