package filecopy

import (
	"bytes"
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
	"github.com/sluice-run/sluice/internal/client/foreground"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/scan/marker"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxGlobs is the server's limit on the globs of a request.
const maxGlobs = 100

// IsGlob reports whether a source stands for several names. Brackets and braces are taken as they are.
func IsGlob(source string) bool { return strings.ContainsAny(source, "*?") }

// Out copies the file or folder at source in the session to target below root.
// What a glob matches goes into target, under its path from the glob's last fixed folder.
func (c *Copy) Out(ctx context.Context, source string, root *os.Root, target string) error {
	source, err := inSession(source)
	if err != nil {
		return err
	}
	top := source
	glob := strings.NewReplacer(`\*`, "*", `\?`, "?").Replace(request.Literal(source))
	for IsGlob(top) {
		top = path.Dir(top)
	}
	globs := []string{glob, glob + "/**"}
	if source == "." {
		globs = []string{"**"}
	}
	result, err := c.collect(ctx, globs)
	if err != nil {
		return err
	}
	artifacts := result.Artifacts
	if slices.ContainsFunc(result.Warnings, func(warning *sluicev1.Reason) bool { return warning.Rule == "artifacts" }) {
		if IsGlob(source) {
			return fmt.Errorf("%s matches more than %d files: copy their folder", source, len(artifacts))
		}
		if artifacts, err = c.theRest(ctx, source, artifacts); err != nil {
			return err
		}
	}
	if len(artifacts) == 0 {
		return notThere(source)
	}
	return c.Save(ctx, root, artifacts, func(name string) string { return moved(name, top, target) })
}

// One returns a single file of the session, as DLP released it.
func (c *Copy) One(ctx context.Context, source string) (*sluicev1.Artifact, error) {
	source, err := inSession(source)
	if err != nil {
		return nil, err
	}
	result, err := c.collect(ctx, []string{request.Literal(source)})
	switch {
	case err != nil:
		return nil, err
	case len(result.Artifacts) != 1:
		return nil, notThere(source)
	case result.Artifacts[0].GetWithheld() != "":
		return nil, fmt.Errorf("%s was withheld: %s", source, result.Artifacts[0].GetWithheld())
	}
	return result.Artifacts[0], nil
}

func notThere(source string) error {
	return fmt.Errorf("the session has no file at %s: run `ls -R` in it to see what there is", source)
}

func (c *Copy) collect(ctx context.Context, globs []string) (*sluice.Result, error) {
	c.Meter.Begin("scanning", 0)
	result, err := c.Must(ctx, &sluice.Request{Artifacts: globs})
	c.noteWarnings(result)
	c.noteMasked(result.GetRedactions())
	return result, err
}

func (c *Copy) noteMasked(redactions []*sluicev1.Detection) {
	for _, detection := range redactions {
		if !slices.Contains(c.Masked, detection.Class) {
			c.Masked = append(c.Masked, detection.Class)
		}
	}
}

// theRest gets the files of a folder that has more than one result holds, by name.
func (c *Copy) theRest(ctx context.Context, folder string, artifacts []*sluicev1.Artifact) ([]*sluicev1.Artifact, error) {
	var listing bytes.Buffer
	result, err := c.Do(ctx, &sluice.Request{
		Command: []string{"find", "./" + folder, "!", "-type", "d", "-print0"},
	}, func(event *sluice.Event) error {
		if event.Stream == "stdout" {
			listing.Write(event.Data)
		}
		return nil
	})
	if err == nil && result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		err = &sluice.Refusal{Status: result.Status, Reasons: result.Reasons}
	}
	if err != nil {
		return nil, fmt.Errorf("%s has more than %d files, and `find` could not list them (%w): pack them in an archive",
			folder, len(artifacts), err)
	}
	have := map[string]bool{}
	note := func(more []*sluicev1.Artifact) {
		for _, artifact := range more {
			have[artifact.Path] = true
		}
	}
	note(artifacts)
	var wanted []string
	for name := range strings.SplitSeq(strings.TrimSuffix(strings.ToValidUTF8(listing.String(), "\uFFFD"), "\x00"), "\x00") {
		name = path.Clean(name)
		if !have[name] {
			wanted = append(wanted, name)
		}
	}
	for names := range slices.Chunk(wanted, maxGlobs) {
		var globs []string
		for _, name := range names {
			globs = append(globs, request.Literal(name))
		}
		if result, err = c.collect(ctx, globs); err != nil {
			return nil, err
		}
		artifacts = append(artifacts, result.Artifacts...)
		note(result.Artifacts)
	}
	for _, name := range wanted {
		if !have[name] {
			c.Withheld[name] = "it is gone, or DLP masked its name"
		}
	}
	return artifacts, nil
}

// Save writes artifacts below root, under the names that rename gives them. It can write nowhere else.
func (c *Copy) Save(ctx context.Context, root *os.Root, artifacts []*sluicev1.Artifact, rename func(string) string) error {
	var total int64
	for _, artifact := range artifacts {
		total += artifact.Size
	}
	c.Meter.Begin("receiving", total)
	saved := map[string]bool{}
	for _, artifact := range artifacts {
		name := rename(artifact.Path)
		switch why := artifact.GetWithheld(); {
		case InGitFolder(name):
			c.Skipped = append(c.Skipped, artifact.Path)
			continue
		case why != "":
			c.Withheld[artifact.Path] = why
			continue
		}
		for n, first := 2, name; saved[name]; n++ { // Two names can be masked to the same one.
			name = fmt.Sprintf("%s.%d", first, n)
		}
		if err := c.replace(ctx, root, name, artifact); errors.Is(err, errHides) {
			c.Withheld[artifact.Path] = err.Error()
			continue
		} else if err != nil {
			return fmt.Errorf("saving %s: %w", name, err)
		}
		saved[name], c.Files, c.Bytes = true, append(c.Files, name), c.Bytes+artifact.Size
	}
	return nil
}

// replace downloads beside the file, so that a failure leaves what was there.
func (c *Copy) replace(ctx context.Context, root *os.Root, name string, artifact *sluicev1.Artifact) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	partial := path.Join(path.Dir(name), ".sluice-"+foreground.NewName())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644|fs.FileMode(artifact.Mode)&0o111)
	if err != nil {
		return err
	}
	if err = errors.Join(c.Read(ctx, artifact, file), file.Close()); err == nil {
		err = putInPlace(root, partial, name, len(artifact.Masked) > 0)
	}
	if err != nil {
		_ = root.Remove(partial) // The first error is the one to tell.
	}
	return err
}

var errHides = errors.New("it is masked, and the file that it would replace may have the real values: move that away, or use another name")

// putInPlace renames a download. A file that it replaces keeps its mode, and never loses a real value to a marker.
func putInPlace(root *os.Root, partial, name string, masked bool) error {
	old, err := root.Lstat(name)
	if err != nil || !old.Mode().IsRegular() {
		return root.Rename(partial, name)
	}
	if masked {
		download, downloadErr := readStart(root, partial)
		present, presentErr := readStart(root, name)
		if err := errors.Join(downloadErr, presentErr); err != nil {
			return err
		}
		if marker.Hides(download, present) {
			return errHides
		}
	}
	if err := root.Chmod(partial, old.Mode().Perm()); err != nil {
		return err
	}
	return root.Rename(partial, name)
}

func readStart(root *os.Root, name string) ([]byte, error) {
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 64<<20))
}

// Read writes an artifact's bytes to w.
func (c *Copy) Read(ctx context.Context, artifact *sluicev1.Artifact, w io.Writer) error {
	w = io.MultiWriter(w, c.Meter)
	if object := artifact.GetObject(); object != "" {
		return c.Download(ctx, object, w)
	}
	_, err := w.Write(artifact.GetBase64())
	return err
}
