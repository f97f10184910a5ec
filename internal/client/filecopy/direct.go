package filecopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The methods here copy by file operations. Those reach any path and wait for no turn, but take a call for each file.

// Outside reports whether a path of a session is outside its working directory, where no turn can copy.
func Outside(name string) bool {
	_, err := inSession(name)
	return err != nil
}

// HasRule reports whether an error is a refusal by a rule.
func HasRule(err error, rule string) bool {
	refused, ok := errors.AsType[*sluice.Refusal](err)
	return ok && slices.ContainsFunc(refused.Reasons, func(reason *sluicev1.Reason) bool { return reason.Rule == rule })
}

func (c *Copy) files() sluice.Files {
	files := c.Client.Files(c.Defaults.Session)
	files.User, files.Labels = c.Defaults.User, c.Defaults.Labels
	return files
}

// note keeps what a response says of DLP and analysis.
func (c *Copy) note(response *sluice.FileResponse) {
	c.noteWarnings(&sluice.Result{Warnings: response.Warnings})
	c.noteMasked(response.Redactions)
	for _, f := range response.Findings {
		if f.Severity == "high" || f.Severity == "critical" {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s:%d: %s: %s (%s)", f.Path, f.Line, f.Severity, f.Message, f.Rule))
		}
	}
}

// IsFile reports whether the session is there, and has a regular file at a path that may be read without a turn.
func (c *Copy) IsFile(ctx context.Context, name string) bool {
	response, err := c.files().Stat(ctx, name)
	return err == nil && response.Entry.Type == "file"
}

// IsBusy reports whether the session is running a turn for which another would wait.
func (c *Copy) IsBusy(ctx context.Context) bool {
	running, _ := c.Processes(ctx, c.Defaults.Session) // A turn will meet the same failure, and report it.
	return slices.ContainsFunc(running, func(process *sluicev1.Process) bool { return !process.Concurrent })
}

// open has a turn open the session, if need be, since only a turn can ask for its shape.
func (c *Copy) open(ctx context.Context) error {
	if session, err := c.Session(ctx, c.Defaults.Session); err == nil && session.OpenedAt != nil {
		return nil
	}
	_, err := c.Must(ctx, new(sluice.Request))
	c.Opened = err == nil
	return err
}

// Put is [Copy.In] by file operations.
func (c *Copy) Put(ctx context.Context, from fs.FS, source, target string) error {
	files, total, err := c.survey(from, source, target)
	if err != nil {
		return err
	}
	if err := c.open(ctx); err != nil {
		return err
	}
	c.Meter.Begin("sending", total)
	for _, found := range files {
		content, err := from.Open(found.source)
		if err != nil {
			return err
		}
		request := &sluice.FileRequest{Path: found.target, DefaultMode: uint32(found.info.Mode().Perm())}
		if err := errors.Join(c.put(ctx, request, io.TeeReader(content, c.Meter)), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// PutStream is [Copy.Stream] by a file operation.
func (c *Copy) PutStream(ctx context.Context, content io.Reader, target string) error {
	if err := c.open(ctx); err != nil {
		return err
	}
	return c.put(ctx, &sluice.FileRequest{Path: target}, content)
}

func (c *Copy) put(ctx context.Context, request *sluice.FileRequest, content io.Reader) error {
	response, err := c.files().WriteWith(ctx, request, content)
	if err != nil {
		return err
	}
	c.note(response)
	c.Files, c.Bytes = append(c.Files, path.Clean(Relative(request.Path))), c.Bytes+response.Entry.Size
	return nil
}

// Fetch calls use with one file of the session, as DLP released it or as withheld.
func (c *Copy) Fetch(ctx context.Context, name string, use func(*sluicev1.Artifact) error) error {
	read, err := c.files().Do(ctx, "read", &sluice.FileRequest{Path: name})
	c.note(read)
	artifact := &sluicev1.Artifact{
		Path: path.Clean(Relative(name)), Size: read.Size, Mode: read.Entry.GetMode(), Masked: read.Masked, Uninspected: read.Uninspected,
		Content: &sluicev1.Artifact_Base64{Base64: append(read.GetBase64(), read.GetText()...)},
	}
	switch object := read.GetObject(); {
	case HasRule(err, "withheld"):
		_, why, _ := strings.Cut(read.Reasons[0].Message, " was withheld: ")
		artifact.Content = &sluicev1.Artifact_Withheld{Withheld: why}
	case err != nil:
		return err
	case object != "":
		artifact.Content = &sluicev1.Artifact_Object{Object: object}
		defer c.Delete(context.WithoutCancel(ctx), object) //nolint:errcheck // It expires by itself.
	}
	return use(artifact)
}

// Get is [Copy.Out] by file operations, and takes no glob.
func (c *Copy) Get(ctx context.Context, source string, root *os.Root, target string) error {
	const allLevels = 512
	save := func(name string) func(*sluicev1.Artifact) error {
		return func(artifact *sluicev1.Artifact) error {
			return c.Save(ctx, root, []*sluicev1.Artifact{artifact}, func(string) string { return name })
		}
	}
	if err := c.Fetch(ctx, source, save(target)); !HasRule(err, "is-a-directory") {
		return err
	}
	listing, err := c.files().List(ctx, source, allLevels)
	if err != nil {
		return err
	}
	c.note(listing)
	for _, entry := range listing.Entries {
		name := moved(entry.Path, strings.TrimSuffix(listing.Entry.Path, "/"), target)
		if entry.Type == "directory" {
			continue
		} else if entry.Type != "file" || InGitFolder(name) {
			c.Skipped = append(c.Skipped, entry.Path)
			continue
		}
		switch err := c.Fetch(ctx, entry.Path, save(name)); {
		case HasRule(err, "no-such-file"):
			c.Withheld[entry.Path] = "it is gone, or DLP masked its name"
		case HasRule(err, "permission"):
			c.Withheld[entry.Path] = "the session's user may not read it"
		case err != nil:
			return err
		}
	}
	return nil
}
