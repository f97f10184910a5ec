package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/spool"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	maxPageEntries = 2000
	// A response holds so much itself: as text, which JSON can make six times as long, or as base64.
	maxReadText, maxReadInline = 128 << 10, 512 << 10
)

func (o *fileOperation) stat(ctx context.Context) error {
	entry, err := o.files.Stat(ctx, o.asked.Path)
	if err != nil {
		return err
	}
	if err := o.judgePaths(ctx, entry.Path, ""); err != nil {
		return err
	}
	return o.show(ctx, entry, o.asked.Path)
}

func (o *fileOperation) list(ctx context.Context) error {
	skip, _ := strconv.Atoi(o.asked.Cursor) // It has been validated.
	listing, err := o.files.List(ctx, o.asked.Path, sandboxes.Page{Depth: int(max(o.asked.Depth, 1)), Skip: skip, Limit: maxPageEntries})
	if err != nil {
		return err
	}
	if err := o.judgePaths(ctx, listing.Folder.Path, ""); err != nil {
		return err
	}
	n, entries := names{}, append(listing.Entries, listing.Folder)
	for i := range entries {
		entries[i].Path = path.Join(o.asked.Path, strings.TrimPrefix(entries[i].Path, listing.Folder.Path))
		n.addEntry(entries[i])
	}
	if err := o.screenNames(ctx, n); err != nil {
		return err
	}
	var released []*sluicev1.FileEntry
	for _, entry := range entries {
		released = append(released, n.entry(entry))
	}
	count := len(listing.Entries)
	o.response.Entry, o.response.Entries = released[count], fitting(released[:count])
	if listing.More || len(o.response.Entries) < count {
		o.response.Cursor = strconv.Itoa(skip + len(o.response.Entries))
	}
	o.details["entries"] = strconv.Itoa(len(o.response.Entries))
	return nil
}

// read scans the whole file whatever range is asked for, and cuts that from the masked form. So no choice of ranges
// can take a value out in pieces.
func (o *fileOperation) read(ctx context.Context) error {
	limit, name := o.x.Result.Grant.ArtifactBytes, request.InWorkspace(o.asked.Path)
	tooLarge := withheld(name, fmt.Sprintf("it is larger than the limit of %d bytes for artifacts", limit))
	var entry sandboxes.Entry
	var raw *spool.Spool
	err := o.files.Read(ctx, o.asked.Path, func(found sandboxes.Entry, content io.Reader) (err error) {
		entry = found
		if err := o.judgePaths(ctx, entry.Path, ""); err != nil {
			return err
		}
		if entry.Size > limit {
			return tooLarge
		}
		raw, err = spool.New(io.LimitReader(content, limit+1))
		return err
	})
	if err != nil {
		return err
	}
	defer raw.Close()
	if raw.Size() > limit {
		return tooLarge
	}
	if err := o.show(ctx, entry, o.asked.Path); err != nil {
		return err
	}
	// Policy may go by the path, so it is told where the file really is.
	artifact := &sluicev1.Artifact{Path: request.InWorkspace(cmp.Or(o.details["real_path"], o.response.Entry.Path))}
	o.x.Result.Artifacts = []*sluicev1.Artifact{artifact}
	return o.screen(ctx, toArtifact, artifact, raw, func(released *spool.Spool) error {
		if released == nil {
			return withheld(name, artifact.GetWithheld())
		}
		o.response.Size, o.response.Masked, o.response.Uninspected = released.Size(), artifact.Masked, artifact.Uninspected
		offset := min(o.asked.Offset, released.Size())
		length := min(cmp.Or(o.asked.Length, released.Size()), released.Size()-offset)
		return o.deliver(ctx, io.NewSectionReader(released, offset, length))
	})
}

// deliver puts content that has been released in the response, or in an object that the response names.
func (o *fileOperation) deliver(ctx context.Context, content *io.SectionReader) error {
	o.details["bytes"] = strconv.FormatInt(content.Size(), 10)
	if content.Size() > maxReadInline {
		object := store.NewObjectName("file", o.x.ID(), 0)
		seal, err := o.Store.Objects.Write(ctx, o.x.Tenant, object, content)
		o.response.Content, o.details["sha256"] = &sluicev1.FileResponse_Object{Object: object}, seal.SHA256
		return err
	}
	data, err := io.ReadAll(content)
	o.response.Content, o.details["sha256"] = &sluicev1.FileResponse_Base64{Base64: data}, fmt.Sprintf("%x", sha256.Sum256(data))
	if len(data) <= maxReadText && utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		o.response.Content = &sluicev1.FileResponse_Text{Text: string(data)}
	}
	return err
}
