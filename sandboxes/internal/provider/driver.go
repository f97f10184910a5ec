// Package provider turns the little that every hosted service offers into a
// back end. It rents an instance, starts sluice-agent there in namespaces of its
// own, and speaks the agent's protocol over lines of text. So a [Driver] knows
// nothing of exit statuses, limits, files, sessions or the egress gateway.
//
// It may import package sandboxes and the machinery below it.
package provider

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// ErrGone is a driver's answer about an instance that no longer exists.
var ErrGone = errors.New("the instance is gone")

// A Driver speaks to one provider. It is safe for concurrent use, and its errors
// never hold the key.
type Driver interface {
	// Create returns an instance that is ready for commands, with no network, no
	// public port and no disk that outlives it. It wraps [sandboxes.ErrFull],
	// [sandboxes.RateLimitError] or [sandboxes.ErrUnsupported] where it can tell.
	// What a failed Create leaves is found by List and deleted.
	Create(ctx context.Context, order Order) (Instance, error)
	// List returns every instance, paused or not, that has the tag [Marker] with
	// the value "1". A provider with no list returns nothing.
	List(ctx context.Context) ([]Listed, error)
	// Delete destroys an instance and all that was kept of it. If there is none
	// it returns nil or [ErrGone].
	Delete(ctx context.Context, id string) error
}

// Marker is the tag that every instance has.
const Marker = "sluice"

// An Order describes one instance.
type Order struct {
	// Name is unique, and matches [a-z2-7]{32}.
	Name string
	// Image is the provider's name for the template.
	Image string
	// Tags has four entries. Keys and values match [a-z0-9-]{1,40}.
	Tags map[string]string
	// Limits are the least that the instance must have, with room for the agent.
	Limits sandboxes.Limits
	// Lifetime is when the provider must destroy the instance by itself.
	Lifetime time.Duration
}

// A Listed is one result of [Driver.List].
type Listed struct {
	ID   string
	Tags map[string]string
}

// An Instance is a rented machine that has a POSIX sh and chmod.
type Instance interface {
	// ID is what [Driver.Delete] takes.
	ID() string
	// Upload writes a file of at most 32 MiB directly in [Provider.Dir]. It is
	// safe to repeat.
	Upload(ctx context.Context, path string, content []byte) error
	// Exec starts a command, with no timeout, as root if the provider allows. It
	// returns standard output, which is lines of printable ASCII of at most 64 KiB.
	// Lines may be lost, repeated or mixed with others, and the stream may break:
	// nothing need be retried. The context lasts for as long as the output is
	// wanted, and has no deadline. Close must not kill what the command started.
	Exec(ctx context.Context, args []string) (io.ReadCloser, error)
}

// A Sender is a result of [Instance.Exec] that takes standard input. Every
// result must be one unless [Provider.NoStdin] is set.
type Sender interface {
	// Send passes on whole lines of printable ASCII, at most 1 MiB, the last of
	// which ends in a newline. Calls take turns. Repeats and empty lines are harmless.
	Send(ctx context.Context, lines []byte) error
}

// An Extender is an [Instance] whose lifetime can be renewed. Every instance
// must be one if [Provider.Extends] is set.
type Extender interface {
	// Extend has the provider destroy the instance no sooner than this from now.
	Extend(ctx context.Context, lifetime time.Duration) error
}

// A Pauser is an [Instance] that can be frozen with its memory. Every instance
// must be one if the back end's Info says that it pauses.
type Pauser interface {
	Pause(ctx context.Context) error
	// Resume wakes the instance, with a lifetime counted from now.
	Resume(ctx context.Context, lifetime time.Duration) error
}

// A Provider is a driver, and what is known of its service.
type Provider struct {
	Driver Driver
	// Info needs Name, Isolation and Runtime, and may have Pauses and defaults for
	// Region and the bounds. The rest is filled in.
	Info sandboxes.Info
	// Image serves a Spec that names no template.
	Image string
	// Folders are where the provider's images keep interpreters, besides /usr and /opt.
	Folders []string
	// Dir is a folder that exists in each instance, takes uploads and allows
	// programs. Empty means /tmp.
	Dir string
	// NoStdin has input uploaded as files.
	NoStdin bool
	// Extends has instances created with a short lifetime, which is renewed.
	Extends bool
	// NameIsID says that an instance's ID is its order's Name. It is then recorded
	// before the create, and so needs no list to be found.
	NameIsID bool
	// Warnings are weaknesses of the set-up, for [sandboxes.Advisor].
	Warnings []string
}
