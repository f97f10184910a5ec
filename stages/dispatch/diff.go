package dispatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/marker"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/stages/dispatch/internal/patch"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

const (
	toDiff = "diff"
	// maxWithheldNamed bounds the files that a result names as left out of its diff.
	maxWithheldNamed = 50
)

// diff releases the program's changes. A masked patch would apply wrongly, so a
// file whose changed lines hold a finding is left out, and so is a line of context that holds one.
func (r *run) diff(ctx context.Context) error {
	repo := r.x.Result.Repo
	raw, err := spoolFrom(func(w io.Writer) error {
		return workspace.Diff(ctx, r.box, r.gateway.Env(), r.request.Repo.Path, repo.Commit, &limited{w, r.x.Result.Grant.ArtifactBytes})
	})
	if step := (*workspace.Error)(nil); errors.As(err, &step) || errors.Is(err, errTooLarge) {
		repo.DiffWithheld = r.dlp.Text(ctx, err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	defer raw.Close()

	var withheld withheldFiles
	released, err := spoolFrom(func(w io.Writer) error {
		return patch.Read(raw.Reader(), func(file *patch.File) error {
			why, err := r.screenChange(ctx, file)
			switch {
			case err != nil:
			case why != "":
				withheld.add(r.dlp.Text(context.WithoutCancel(ctx), file.Path()), why)
			default:
				_, err = w.Write(file.Bytes())
			}
			return err
		})
	})
	repo.DiffWithheld = withheld.String()
	if err != nil {
		return err
	}
	defer released.Close()

	if released.Size() <= maxInlineTotal {
		text, err := io.ReadAll(released.Reader())
		if err != nil || utf8.Valid(text) {
			repo.Diff = string(text)
			return err
		}
	}
	repo.DiffObject = store.NewObjectName("diff", r.x.ID(), r.x.RequestSeq)
	_, err = r.Store.Objects.Write(ctx, r.x.Tenant, repo.DiffObject, released.Reader())
	if refused := store.NoRoom(err); refused != nil {
		repo.DiffObject, repo.DiffWithheld = "", refused.Message
		return nil
	}
	return err
}

// screenChange hides the lines of context that must not be shown, or says why the whole file is left out.
func (r *run) screenChange(ctx context.Context, file *patch.File) (why string, err error) {
	switch {
	case file.TooLarge:
		return fmt.Sprintf("its two versions are over %d MiB", patch.MaxFile>>20), nil
	case file.IsBinary():
		return binaryChange, nil
	}
	before, after := file.Versions()
	var surveys [3]*release.Survey
	for i, text := range [][]byte{file.Header, before.Text, after.Text} {
		if !unpack.IsPlain(text) {
			return binaryChange, nil
		}
		surveys[i], err = r.dlp.Survey(ctx, toDiff, file.Path(), text)
		if errors.Is(err, release.ErrTooManyFindings) || errors.Is(err, release.ErrOutOfTime) {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
	}
	header, old, current := surveys[0], surveys[1], surveys[2]

	header.Report(header.Findings)
	added := screenLines(after, current, "line")
	removed := screenLines(before, old, "removed line")
	m, replaces := marker.Replacing(marker.Added(before.Text, after.Text), old.Findings, current.Findings)
	inName := slices.IndexFunc(header.Findings, func(f scan.Finding) bool { return f.Action != scan.Allow })
	switch {
	case inName >= 0:
		return "its name holds data of class " + header.Findings[inName].Class, nil
	case replaces:
		return fmt.Sprintf("line %d has a redaction marker in the place of a real value", m.Line), nil
	case added != "":
		return added, nil
	case removed != "":
		return removed, nil
	}
	reportHidden(after, current)
	return "", nil
}

const binaryChange = "it is not text, so ask for it in artifacts"

func isChanged(line *patch.Line) bool { return line.Mark != ' ' }

// screenLines hides the unchanged lines of one version that hold a finding, and
// reports the findings on its changed lines. It describes the first that may not leave.
func screenLines(version patch.Version, survey *release.Survey, lineName string) (why string) {
	var leaving []scan.Finding
	for _, f := range survey.Findings {
		first, lines := version.Covering(f.Offset, f.Length)
		changed := slices.IndexFunc(lines, isChanged)
		if changed >= 0 {
			leaving = append(leaving, f)
		}
		if changed >= 0 && f.Action != scan.Allow && why == "" {
			why = fmt.Sprintf("%s %d holds data of class %s", lineName, first+changed+1, f.Class)
		}
		for _, line := range lines {
			line.Hidden = line.Hidden || f.MaskedInReads() && !isChanged(line)
		}
	}
	survey.Report(leaving)
	return why
}

// reportHidden counts the findings that would have been shown as context.
func reportHidden(version patch.Version, survey *release.Survey) {
	var hidden []scan.Finding
	for _, f := range survey.Findings {
		_, lines := version.Covering(f.Offset, f.Length)
		isContext := slices.ContainsFunc(lines, func(line *patch.Line) bool { return line.NearChange })
		if f.MaskedInReads() && isContext && !slices.ContainsFunc(lines, isChanged) {
			f.Action = scan.Redact
			hidden = append(hidden, f)
		}
	}
	survey.Report(hidden)
}

// withheldFiles lists the files that are left out of a diff.
type withheldFiles struct{ text, binary []string }

func (w *withheldFiles) add(path, why string) {
	if why == binaryChange {
		w.binary = append(w.binary, path+": "+why)
	} else {
		w.text = append(w.text, path+": "+why)
	}
}

func (w *withheldFiles) String() string {
	all := slices.Concat(w.text, w.binary)
	if more := len(all) - maxWithheldNamed; more > 0 {
		all = append(all[:maxWithheldNamed], fmt.Sprintf("and %d more files", more))
	}
	return strings.Join(all, "; ")
}

var errTooLarge = errors.New("it is larger than the limit for artifacts")

type limited struct {
	io.Writer
	room int64
}

func (l *limited) Write(p []byte) (int, error) {
	l.room -= int64(len(p))
	if l.room < 0 {
		return 0, errTooLarge
	}
	return l.Writer.Write(p)
}
