// Package gitpush works out what a push would do to a repository: whether it
// rewrites history, and which text it adds. It then writes a pack of just the
// objects that it has accounted for, so a host gets nothing that was not
// reviewed. Of Sluice it imports only gitpack and gitwire.
package gitpush

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

// A MalformedError is a fault in the pushed objects.
type MalformedError struct{ error }

// A Piece is something that a push adds.
type Piece struct {
	// Place says where it is, in words that hold a pushed path.
	Place string
	// Path is set for a file, and Content is then the whole of it.
	Path    string
	Content []byte
	// Binary files may be archives.
	Binary bool
	// Older holds the versions of a text file that its commit started from.
	Older [][]byte

	added []span
}

// A Review is the study of one pushed pack. It is not safe for concurrent use.
type Review struct {
	pack    *gitpack.Pack
	host    *Host
	commits map[gitpack.ID]commit
	// send lists the reviewed objects, and sent is the same as a set.
	send []gitpack.ID
	sent map[gitpack.ID]bool
}

type commit struct {
	tree    gitpack.ID
	parents []gitpack.ID
}

// New starts the review of a pack that is bound for host.
func New(pack *gitpack.Pack, host *Host) *Review {
	host.format = pack.Format
	return &Review{pack: pack, host: host, commits: map[gitpack.ID]commit{}, sent: map[gitpack.ID]bool{}}
}

// Forced reports whether moving a branch between two commits loses history.
func (r *Review) Forced(ctx context.Context, from, to gitpack.ID) (bool, error) {
	inside, edge, err := r.history([]gitpack.ID{to}, nil)
	if err != nil || slices.Contains(inside, from) || slices.Contains(edge, from) {
		return false, err
	}
	reached, err := r.host.reaches(ctx, edge, from)
	return !reached, err
}

// history returns the pushed commits that tips lead to, parents first, and the
// edge: the commits at which the walk stopped, as known or outside the pack.
func (r *Review) history(tips []gitpack.ID, known map[gitpack.ID]bool) (inside, edge []gitpack.ID, err error) {
	type step struct {
		id   gitpack.ID
		done bool // its parents have been listed
	}
	var stack []step
	for _, id := range tips {
		stack = append(stack, step{id: id})
	}
	for seen := map[gitpack.ID]bool{}; len(stack) > 0; {
		s := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		switch {
		case s.done:
			inside = append(inside, s.id)
		case seen[s.id]:
		case known[s.id] || !r.pack.Has(s.id):
			edge = append(edge, s.id)
		default:
			c, err := r.commit(s.id)
			if err != nil {
				return nil, nil, err
			}
			stack = append(stack, step{s.id, true})
			for _, parent := range c.parents {
				stack = append(stack, step{id: parent})
			}
		}
		seen[s.id] = true
	}
	return inside, edge, nil
}

// commit parses a pushed commit.
func (r *Review) commit(id gitpack.ID) (commit, error) {
	c, ok := r.commits[id]
	if ok {
		return c, nil
	}
	data, err := r.pushed(id, gitpack.Commit)
	if err != nil {
		return c, err
	}
	if c.tree, c.parents, err = r.pack.Format.ParseCommit(data); err != nil {
		return c, MalformedError{err}
	}
	r.commits[id] = c
	return c, nil
}

func (r *Review) pushed(id gitpack.ID, kind gitpack.Kind) ([]byte, error) {
	o, err := r.pack.Get(id)
	if err == nil && o.Kind != kind {
		err = MalformedError{fmt.Errorf("%s is a %s where a %s is needed", id.Short(), o.Kind, kind)}
	}
	return o.Data, err
}

// take reports whether an object is pushed and not yet reviewed, and lists it.
// An object that is not in the pack is not sent, so it needs no review.
func (r *Review) take(id gitpack.ID) bool {
	if r.sent[id] || !r.pack.Has(id) {
		return false
	}
	r.sent[id], r.send = true, append(r.send, id)
	return true
}

// Additions calls visit for all that the tips add to the host: each tag, each
// commit's header and message, new paths, and files with new content.
//
// Every commit is compared with its own parents, and they come first. So a line
// that is left out is one that the host has, or one that visit has been shown.
func (r *Review) Additions(ctx context.Context, tips []gitpack.ID, visit func(Piece) error) error {
	tips = slices.Clone(tips)
	for i := range tips {
		var err error
		if tips[i], err = r.peel(tips[i], visit); err != nil {
			return err
		}
	}
	added, edge, err := r.newCommits(ctx, tips)
	if err != nil || len(added) == 0 {
		return err
	}
	if err := r.prefetch(ctx, gitpack.Commit, edge); err != nil {
		return err
	}
	var files []change
	for _, id := range added {
		r.take(id)
		data, err := r.pushed(id, gitpack.Commit)
		if err != nil {
			return err
		}
		if err := visit(Piece{Place: "the message or author of commit " + id.Short(), Content: data}); err != nil {
			return err
		}
		changes, err := r.compare(ctx, id, visit)
		if err != nil {
			return err
		}
		files = append(files, changes...)
	}
	return r.visitFiles(ctx, files, visit)
}

// peel visits annotated tags, and returns the object that they lead to.
func (r *Review) peel(id gitpack.ID, visit func(Piece) error) (gitpack.ID, error) {
	for {
		o, err := r.pack.Get(id)
		if errors.Is(err, gitpack.ErrMissing) || err == nil && o.Kind != gitpack.Tag {
			return id, nil
		}
		if err == nil && r.take(id) {
			err = visit(Piece{Place: "the tag " + id.Short(), Content: o.Data})
		}
		if err != nil {
			return "", err
		}
		if id, err = r.pack.Format.ParseTag(o.Data); err != nil {
			return "", MalformedError{err}
		}
	}
}

// newCommits is history less what the host has. Git sends old commits again
// when it knows none of the host's tips, as after the main branch has moved.
func (r *Review) newCommits(ctx context.Context, tips []gitpack.ID) (added, edge []gitpack.ID, err error) {
	all, _, err := r.history(tips, nil)
	if err != nil {
		return nil, nil, err
	}
	acknowledged, err := r.host.has(ctx, all)
	if err != nil {
		return nil, nil, err
	}
	old, _, err := r.history(acknowledged, nil)
	if err != nil {
		return nil, nil, err
	}
	known := map[gitpack.ID]bool{}
	for _, id := range old {
		known[id] = true
	}
	return r.history(tips, known)
}

// prefetch brings from the host, in one request, those of ids that were not pushed.
func (r *Review) prefetch(ctx context.Context, kind gitpack.Kind, ids []gitpack.ID) error {
	return r.host.fetch(ctx, kind, slices.DeleteFunc(slices.Clone(ids), r.pack.Has))
}

// older returns an object of an earlier commit, or nil if it cannot be had.
func (r *Review) older(ctx context.Context, id gitpack.ID, kind gitpack.Kind) ([]byte, error) {
	if r.pack.Has(id) {
		return r.pushed(id, kind)
	}
	if err := r.host.fetch(ctx, kind, []gitpack.ID{id}); err != nil {
		return nil, err
	}
	if pack := r.host.pack(id); pack != nil {
		if o, err := pack.Get(id); err == nil && o.Kind == kind {
			return o.Data, nil
		}
	}
	return nil, nil
}

// WritePack writes the objects that [Review.Additions] accounted for.
func (r *Review) WritePack(w io.Writer) error {
	return gitpack.Write(w, r.pack.Format, r.send, r.pack.Get)
}
