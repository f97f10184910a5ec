package gitpush

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

const (
	maxPathBytes = 4096
	// maxOpenTreeBytes bounds the trees from the root down to the one in hand.
	maxOpenTreeBytes = 32 << 20
	// maxOlder bounds the earlier versions that a file or folder is compared with.
	maxOlder = 8
	// maxRemoved bounds the search for the old name of a moved file.
	maxRemoved = 2000
)

// A change is a pushed file, with the versions that its commit started from.
type change struct {
	commit, blob gitpack.ID
	path         string
	older        []gitpack.ID
}

// A comparison is the walk of one commit's tree beside its parents' trees.
type comparison struct {
	*Review
	commit  gitpack.ID
	visit   func(Piece) error
	changes []change
	names   bytes.Buffer
	removed []gitpack.Entry
}

// compare visits the paths that a commit adds, and returns the files that it changes.
func (r *Review) compare(ctx context.Context, id gitpack.ID, visit func(Piece) error) ([]change, error) {
	var older []gitpack.ID
	parents := r.commits[id].parents
	for _, parent := range parents[:min(len(parents), maxOlder)] {
		data, err := r.older(ctx, parent, gitpack.Commit)
		if err != nil {
			return nil, err
		}
		if tree, _, err := r.pack.Format.ParseCommit(data); err == nil {
			older = append(older, tree)
		}
	}
	c := &comparison{Review: r, commit: id, visit: visit}
	if err := c.walk(ctx, "", r.commits[id].tree, older, maxOpenTreeBytes); err != nil {
		return nil, err
	}
	if err := c.visitNames(); err != nil {
		return nil, err
	}
	err := c.followMoves(ctx)
	return c.changes, err
}

func (c *comparison) visitNames() error {
	if c.names.Len() == 0 {
		return nil
	}
	defer c.names.Reset()
	return c.visit(Piece{Place: "a file name in commit " + c.commit.Short(), Content: c.names.Bytes()})
}

func (c *comparison) walk(ctx context.Context, dir string, tree gitpack.ID, olderTrees []gitpack.ID, room int) error {
	if slices.Contains(olderTrees, tree) || !c.take(tree) {
		return ctx.Err()
	}
	data, err := c.pushed(tree, gitpack.Tree)
	if err != nil {
		return err
	}
	before, size, err := c.olderEntries(ctx, olderTrees)
	if err != nil {
		return err
	}
	room -= len(data) + size
	if room < 0 {
		return gitpack.LimitError(fmt.Sprintf("the folders along one path list more than %d MiB of names", maxOpenTreeBytes>>20))
	}
	entries, err := c.pack.Format.ParseTree(data)
	if err != nil {
		return MalformedError{err}
	}
	for _, e := range entries {
		if err := c.entry(ctx, dir+e.Name, e, before[e.Name], room); err != nil {
			return err
		}
		delete(before, e.Name)
	}
	for _, gone := range before {
		if len(c.removed) < maxRemoved {
			c.removed = append(c.removed, gone[0])
		}
	}
	return nil
}

func (c *comparison) entry(ctx context.Context, name string, e gitpack.Entry, before []gitpack.Entry, room int) error {
	if len(name) > maxPathBytes {
		return gitpack.LimitError(fmt.Sprintf("a path has more than %d bytes", maxPathBytes))
	}
	if len(before) == 0 {
		c.names.WriteString(name + "\n")
		if c.names.Len() > 1<<20 {
			if err := c.visitNames(); err != nil {
				return err
			}
		}
	}
	var older []gitpack.ID
	for _, b := range before {
		if b.Kind == e.Kind {
			older = append(older, b.ID)
		}
	}
	switch {
	case e.Kind == gitpack.Tree:
		return c.walk(ctx, name+"/", e.ID, older, room)
	case e.Kind == gitpack.Blob && !slices.Contains(older, e.ID) && c.take(e.ID):
		c.changes = append(c.changes, change{c.commit, e.ID, name, older})
	}
	return nil
}

// olderEntries returns the entries of earlier trees by name, and their size.
func (r *Review) olderEntries(ctx context.Context, trees []gitpack.ID) (byName map[string][]gitpack.Entry, size int, err error) {
	byName = map[string][]gitpack.Entry{}
	for _, id := range trees[:min(len(trees), maxOlder)] {
		data, err := r.older(ctx, id, gitpack.Tree)
		if err != nil {
			return nil, 0, err
		}
		size += len(data)
		if size > maxOpenTreeBytes {
			break
		}
		// An odd old tree only means that more is scanned.
		entries, _ := r.pack.Format.ParseTree(data)
		for _, e := range entries {
			byName[e.Name] = append(byName[e.Name], e)
		}
	}
	return byName, size, nil
}

// followMoves compares each file at a new path with files that the commit
// removes: the same content, else the same name, else the first few.
func (c *comparison) followMoves(ctx context.Context) error {
	if !slices.ContainsFunc(c.changes, func(ch change) bool { return len(ch.older) == 0 }) {
		return nil
	}
	var all []gitpack.ID
	byName, gone := map[string][]gitpack.ID{}, map[gitpack.ID]bool{}
	for i := 0; i < min(len(c.removed), maxRemoved); i++ {
		switch e := c.removed[i]; e.Kind {
		case gitpack.Blob:
			all, byName[e.Name], gone[e.ID] = append(all, e.ID), append(byName[e.Name], e.ID), true
		case gitpack.Tree:
			inside, _, err := c.olderEntries(ctx, []gitpack.ID{e.ID})
			if err != nil {
				return err
			}
			for _, entries := range inside {
				if len(c.removed) < maxRemoved {
					c.removed = append(c.removed, entries[0])
				}
			}
		}
	}
	slices.Sort(all) // the same push gets the same answer
	for i := range c.changes {
		switch ch, name := &c.changes[i], path.Base(c.changes[i].path); {
		case len(ch.older) > 0:
		case gone[ch.blob]:
			ch.older = []gitpack.ID{ch.blob}
		case len(byName[name]) > 0:
			ch.older = byName[name]
		default:
			ch.older = all
		}
	}
	return nil
}
