package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// A sweep does not ask NATS which workers are alive: two deployments can share an account, and a worker
// that is cut off from NATS is not dead. Only a free lock or a passed deadline is proof. So an instance
// whose host never returns runs until its lease ends.

// The tags beside [Marker].
const (
	tagName = "sluice-name"
	// tagOwner is the name of the state folder of the back end that made the instance.
	tagOwner = "sluice-owner"
	// tagExpires is the Unix time at which its owner stops using it.
	tagExpires = "sluice-expires"
)

const (
	// clockSkew is how far two workers' clocks may differ.
	clockSkew    = 10 * time.Minute
	sweepTimeout = time.Minute
)

// Sweep implements [sandboxes.Backend]. It deletes an instance only on proof that
// nobody uses it: it is this back end's and not wanted, its owner's lock on this
// host is free, or its deadline is long past.
func (b *backend) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	b.mu.Lock()
	doubts := b.doubts
	b.mu.Unlock()

	err := errors.Join(
		b.deleteRecorded(ctx, b.dir.Path),
		b.dir.Sweep(func(dead string) error {
			owned := func(tags map[string]string) bool { return tags[tagOwner] == filepath.Base(dead) }
			return errors.Join(b.deleteRecorded(ctx, dead), b.deleteListed(ctx, owned))
		}),
		b.deleteListed(ctx, func(tags map[string]string) bool {
			if tags[tagOwner] == b.dir.ID {
				return !b.wants(tags[tagName])
			}
			expires, err := strconv.ParseInt(tags[tagExpires], 10, 64)
			return err == nil && time.Since(time.Unix(expires, 0)) > clockSkew
		}),
	)
	if err == nil {
		b.mu.Lock()
		b.settled = max(b.settled, doubts)
		b.mu.Unlock()
	}
	return err
}

func (b *backend) deleteListed(ctx context.Context, orphaned func(tags map[string]string) bool) error {
	listed, err := b.Driver.List(ctx)
	for _, instance := range shuffled(listed) {
		if instance.Tags[Marker] == "1" && orphaned(instance.Tags) {
			err = errors.Join(err, b.delete(ctx, instance.ID))
		}
	}
	return err
}

// deleteRecorded needs no list, which not every provider has. An instance that
// cannot be deleted keeps its record, and holds up no other.
func (b *backend) deleteRecorded(ctx context.Context, dir string) (failed error) {
	records, _ := os.ReadDir(dir) // another sweep may just have removed it
	for _, record := range shuffled(records) {
		if b.wants(record.Name()) {
			continue
		}
		file := filepath.Join(dir, record.Name())
		id, err := os.ReadFile(file)
		if len(id) > 0 {
			err = b.delete(ctx, string(id))
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) && len(id) == 0 {
			err = os.RemoveAll(file)
		}
		if failed = cmp.Or(failed, err); err != nil && ctx.Err() != nil {
			break
		}
	}
	return failed
}

// shuffled changes the order of a sweep's items, so that one that uses up its time does not always come before another.
func shuffled[T any](items []T) []T {
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func (b *backend) delete(ctx context.Context, id string) error {
	if err := b.Driver.Delete(ctx, id); err != nil && !errors.Is(err, ErrGone) {
		return fmt.Errorf("deleting instance %s: %w", id, err)
	}
	return nil
}

func (b *backend) want(name string, wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.wanted, name); wanted {
		b.wanted[name] = true
	}
}

func (b *backend) wants(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wanted[name]
}

// doubt schedules a sweep for the instance that a failed create may have left. One sweep serves many
// failures, so that a provider in trouble gets few extra calls.
func (b *backend) doubt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.doubts++; b.settling {
		return
	}
	b.settling = true
	b.work.Go(func() {
		for again := true; again; {
			// After a failure it is left to the regular sweep, or to Close.
			swept := sleep(b.ctx, time.Second) && b.Sweep(b.ctx) == nil
			b.mu.Lock()
			again = swept && b.doubts > b.settled
			b.settling = again
			b.mu.Unlock()
		}
	})
}
