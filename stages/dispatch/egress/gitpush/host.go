package gitpush

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitwire"
)

const (
	// maxFetches bounds the requests that one push causes for older versions.
	// Past it, files are scanned whole.
	maxFetches  = 32
	havesAtOnce = 10_000
	// maxFetchedBytes bounds the temporary files of one push.
	maxFetchedBytes = 2 << 30
)

var hostLimits = gitpack.Limits{Objects: 2_000_000, ObjectBytes: 256 << 20, WorkBytes: 16 << 30}

// A Host answers questions about what the repository already holds. It is told
// nothing but object ids. Where it cannot answer, the answer is the careful one:
// that it lacks an object, or that a push is forced.
type Host struct {
	Features gitwire.Features
	// Post sends a command to git-upload-pack under protocol version 2.
	Post func(ctx context.Context, command []byte) (io.ReadCloser, error)

	format  gitpack.Format
	packs   []*gitpack.Pack
	files   []*os.File
	fetches int
	fetched int64
}

// has returns some of the commits that the host has, and the rest are ancestors of those.
func (h *Host) has(ctx context.Context, commits []gitpack.ID) ([]gitpack.ID, error) {
	if !h.Features.WaitForDone {
		return nil, nil
	}
	var known []gitpack.ID
	for batch := range slices.Chunk(commits, havesAtOnce) {
		reply, err := h.Post(ctx, gitwire.FetchCommand(h.format, nil, batch, "wait-for-done"))
		if err != nil {
			return nil, err
		}
		ids, err := gitwire.ReadAcknowledgments(reply)
		reply.Close()
		if err != nil {
			return nil, err
		}
		known = append(known, ids...)
	}
	return known, nil
}

// reaches reports whether ancestor is in the history of any of the commits. The
// host is asked for ancestor by one who has those, and then has nothing to send.
func (h *Host) reaches(ctx context.Context, commits []gitpack.ID, ancestor gitpack.ID) (bool, error) {
	if !h.Features.V2 || len(commits) == 0 {
		return false, nil
	}
	var count int64
	err := h.fetchPack(ctx, []gitpack.ID{ancestor}, commits, h.withoutBlobs(), func(pack io.Reader) (err error) {
		count, err = gitpack.Count(pack)
		return err
	})
	if errors.Is(err, gitwire.ErrDeclined) {
		return false, nil
	}
	return err == nil && count == 0, err
}

func (h *Host) withoutBlobs() []string {
	if h.Features.Filter {
		return []string{"filter blob:none"}
	}
	return nil
}

func (h *Host) fetchPack(ctx context.Context, wants, haves []gitpack.ID, arguments []string, read func(io.Reader) error) error {
	reply, err := h.Post(ctx, gitwire.FetchCommand(h.format, wants, haves, append(arguments, "no-progress", "ofs-delta", "done")...))
	if err != nil {
		return err
	}
	defer reply.Close()
	pack, err := gitwire.ReadPack(reply)
	if err != nil {
		return err
	}
	return read(pack)
}

// fetch brings those objects of one kind that it does not hold yet. A commit
// comes with its trees but no history, and with its files only if the host
// cannot leave them out.
func (h *Host) fetch(ctx context.Context, kind gitpack.Kind, ids []gitpack.ID) error {
	ids = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id gitpack.ID) bool { return h.pack(id) != nil })
	if len(ids) == 0 || !h.Features.Shallow || h.fetches == maxFetches {
		return nil
	}
	h.fetches++
	var arguments []string
	if kind != gitpack.Blob {
		arguments = h.withoutBlobs()
	}
	if kind == gitpack.Commit {
		arguments = append(arguments, "deepen 1")
	}
	err := h.fetchPack(ctx, ids, nil, arguments, func(r io.Reader) error { return h.keep(ctx, r) })
	if _, large := errors.AsType[gitpack.LimitError](err); large || errors.Is(err, gitwire.ErrDeclined) {
		return nil
	}
	return err
}

// keep spools a pack to a file that has no name, so a crash leaves nothing.
func (h *Host) keep(ctx context.Context, r io.Reader) error {
	file, err := os.CreateTemp("", "sluice-pack-")
	if err != nil {
		return err
	}
	h.files = append(h.files, file)
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	size, err := io.Copy(file, io.LimitReader(r, maxFetchedBytes-h.fetched))
	if err != nil {
		return err
	}
	h.fetched += size
	if h.fetched == maxFetchedBytes {
		return gitpack.LimitError("the older versions are too large")
	}
	pack, err := gitpack.Open(ctx, io.NewSectionReader(file, 0, size), h.format, hostLimits)
	if err == nil {
		h.packs = append(h.packs, pack)
	}
	return err
}

// pack returns the fetched pack that holds an object, or nil.
func (h *Host) pack(id gitpack.ID) *gitpack.Pack {
	for _, pack := range h.packs {
		if pack.Has(id) {
			return pack
		}
	}
	return nil
}

// Close frees what was fetched.
func (h *Host) Close() {
	for _, file := range h.files {
		file.Close()
	}
}
