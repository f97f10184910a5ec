package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"path"
	"strconv"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/scan/marker"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/replace"
	"github.com/sluice-run/sluice/stages/dispatch/internal/written"
)

const (
	maxEdited = scripts.MaxFileSize
	// changeTries is how often a change is tried while a program changes the file too.
	changeTries = 3
)

var pathSeed = maphash.MakeSeed()

// A newFile is what a write or an edit puts at a path.
type newFile struct {
	// path has no link in it.
	path    string
	options sandboxes.WriteOptions
	// content is what is written, unless the file is an upload that is written as it is.
	content []byte
	object  string
	// hidesValues says that content has values which the caller has seen only masked.
	hidesValues bool
	// shown is the file as policy sees it.
	shown *sluicev1.FileRequest
}

func (o *fileOperation) write(ctx context.Context) error { return o.change(ctx, o.prepareWrite) }

func (o *fileOperation) edit(ctx context.Context) error { return o.change(ctx, o.prepareEdit) }

// change makes a file's new content from its present one, and starts again if a program comes between.
func (o *fileOperation) change(ctx context.Context, prepare func(context.Context, *newFile) error) error {
	name, err := o.files.Resolve(ctx, o.asked.Path, true)
	if err != nil {
		return err
	}
	if err := o.judgePaths(ctx, name, ""); err != nil {
		return err
	}
	locks := &o.live.filing().writing
	lock := &locks[maphash.String(pathSeed, name)%uint64(len(locks))]
	lock.Lock()
	defer lock.Unlock()
	for try := 1; ; try++ {
		file := &newFile{path: name, shown: o.leadingTo(ctx, name, "")}
		if err = prepare(ctx, file); err == nil {
			err = o.put(ctx, file)
		}
		if !errors.Is(err, sandboxes.ErrChanged) || try == changeTries {
			return err
		}
	}
}

func (o *fileOperation) prepareWrite(ctx context.Context, file *newFile) error {
	sent := request.FileOf(file.shown)
	mode, keep := request.Mode(sent)
	if keep {
		mode |= sandboxes.KeepMode
	}
	file.options = sandboxes.WriteOptions{Mode: mode, Attributes: o.asked.Attributes}
	file.content, file.object = request.Content(sent), sent.GetObject()
	restored, err := o.restore(ctx, sent, func() ([]byte, error) {
		entry, text, err := readStart(ctx, o.files, file.path, maxRestored+1)
		file.options.Version = entry.Version
		if errors.Is(err, sandboxes.ErrNoFile) || !unpack.IsPlain(text) {
			return nil, nil
		}
		return text, err
	})
	if restored != nil {
		file.content, file.object, file.hidesValues = restored, "", true
	}
	return err
}

// prepareEdit edits the masked form of the file, and then puts the values back as a write does.
func (o *fileOperation) prepareEdit(ctx context.Context, file *newFile) error {
	name := request.InWorkspace(file.shown.Path)
	entry, current, err := readStart(ctx, o.files, file.path, maxEdited+1)
	switch limit := min(maxEdited, o.x.Result.Grant.ArtifactBytes); {
	case err != nil:
		return err
	case int64(len(current)) > limit:
		return refuseFile(sluicev1.Status_STATUS_INVALID, "too-large", "%s is over the limit of %d bytes for an edit", name, limit)
	case !unpack.IsPlain(current):
		return refuseFile(sluicev1.Status_STATUS_INVALID, "not-text",
			"%s is not plain text in UTF-8 or an 8-bit encoding, so it cannot be edited: write all of it", name)
	}
	survey, err := o.dlp.Survey(ctx, toArtifact, name, current)
	if err != nil {
		return err
	}
	edited, count, err := replace.NewView(current, survey.Edits).Replace(o.asked.OldText, o.asked.NewText, o.asked.All, maxEdited)
	if err != nil {
		return err
	}
	o.response.Replaced = int32(count)
	file.shown.Content = &sluicev1.FileRequest_Base64{Base64: edited}
	file.options = sandboxes.WriteOptions{Mode: 0o644 | sandboxes.KeepMode, Version: entry.Version, Attributes: entry.Attributes}
	file.content, file.hidesValues = edited, len(survey.Edits) > 0
	if !file.hidesValues && len(marker.Find(edited)) == 0 {
		return nil
	}
	if file.content, err = o.putBack(ctx, name, current, edited); err == nil && file.hidesValues && !unpack.IsPlain(file.content) {
		return maskedWrite(name, "after this edit it would not be plain text, in which DLP knows its masked values")
	}
	return err
}

// readStart returns a file's entry, and up to so many bytes of it.
func readStart(ctx context.Context, files sandboxes.Files, name string, most int64) (entry sandboxes.Entry, start []byte, err error) {
	err = files.Read(ctx, name, func(found sandboxes.Entry, content io.Reader) (err error) {
		entry = found
		start, err = io.ReadAll(io.LimitReader(content, most))
		return err
	})
	return entry, start, err
}

// put analyses a file, has policy judge it whole, and writes it.
func (o *fileOperation) put(ctx context.Context, file *newFile) error {
	var content io.Reader = bytes.NewReader(file.content)
	if file.object != "" {
		upload, err := o.Store.Objects.Read(ctx, o.x.Tenant, file.object)
		if err != nil {
			return err
		}
		if file.content, err = io.ReadAll(io.LimitReader(upload, unpack.SniffLen)); err != nil {
			return err
		}
		content = io.MultiReader(bytes.NewReader(file.content), upload)
	}
	found, err := o.analyze(ctx, subject{path: file.path, content: file.content, object: file.object, hidesValues: file.hidesValues})
	if err != nil {
		return err
	}
	if o.name == "edit" || len(found.Classes) > 0 {
		if err := o.judge(ctx, file.shown, found.Classes); err != nil {
			return err
		}
	}
	findings, set := found.findings(), &o.live.filing().written
	kept := written.NewFile(file.path, found.isSource, findings)
	if !set.HasRoom(kept) {
		return refuseFile(sluicev1.Status_STATUS_DENIED, "too-many-findings",
			"the session already holds as many written files with grave findings as it can keep track of: remove some")
	}
	set.Expect(kept)
	entry, created, err := o.files.Write(ctx, file.path, file.options, content)
	if err != nil {
		return err
	}
	set.Put(kept)
	if path.Base(o.asked.Path) != path.Base(file.path) { // A turn may name it by the link.
		set.Put(written.NewFile(o.asked.Path, found.isSource || scripts.DetectLanguage(o.asked.Path, nil) != "", findings))
	}
	o.response.Created, o.response.Findings = created, findings
	o.x.Result.Warnings = append(o.x.Result.Warnings, found.warnings...)
	o.details["bytes"] = strconv.FormatInt(entry.Size, 10)
	return o.show(ctx, entry, o.asked.Path)
}

// resolve returns where a path leads, without following its last element.
func (o *fileOperation) resolve(ctx context.Context, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	return o.files.Resolve(ctx, name, o.name == "mkdir")
}

// judgedPaths returns where the request's paths lead, once policy allows that.
func (o *fileOperation) judgedPaths(ctx context.Context) (name, to string, err error) {
	if name, err = o.resolve(ctx, o.asked.Path); err != nil {
		return "", "", err
	}
	if to, err = o.resolve(ctx, o.asked.To); err != nil {
		return "", "", err
	}
	return name, to, o.judgePaths(ctx, name, to)
}

func (o *fileOperation) mkdir(ctx context.Context) error {
	name, _, err := o.judgedPaths(ctx)
	if err != nil {
		return err
	}
	entry, created, err := o.files.Mkdir(ctx, name, fs.FileMode(cmp.Or(o.asked.Mode, 0o755)))
	if err != nil {
		return err
	}
	o.response.Created = created
	return o.show(ctx, entry, o.asked.Path)
}

func (o *fileOperation) remove(ctx context.Context) error {
	name, _, err := o.judgedPaths(ctx)
	if err != nil {
		return err
	}
	set := &o.live.filing().written
	gone := set.Below(name)
	if err := o.files.Remove(ctx, name, o.asked.Recursive); err != nil {
		return err
	}
	for _, file := range gone {
		set.Replace(file, nil)
	}
	return nil
}

func (o *fileOperation) move(ctx context.Context) error {
	from, to, err := o.judgedPaths(ctx)
	if err != nil {
		return err
	}
	set := &o.live.filing().written
	replaced := set.Below(to)
	entry, err := o.files.Move(ctx, from, to)
	if err != nil {
		return err
	}
	if from == to {
		return o.show(ctx, entry, o.asked.To)
	}
	for _, file := range replaced {
		set.Replace(file, nil)
	}
	for _, file := range set.Below(from) {
		moved := written.Moved(file, from, to)
		set.Put(moved)
		set.Replace(file, nil)
		if string(moved.Path) != to || !moved.Source {
			continue
		}
		// Its new name may make it a program. If that cannot be found out now, it will be before a turn runs it.
		if found, err := o.reanalyze(ctx, o.files, moved, ""); err == nil && found != nil {
			o.response.Findings = found.findings()
		}
	}
	return o.show(ctx, entry, o.asked.To)
}
