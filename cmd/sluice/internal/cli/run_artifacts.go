package cli

import (
	"context"
	"path"
	"slices"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/filecopy"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// dropInputs leaves out of a result the program itself, and the files that it did not change.
func (r *runner) dropInputs(result *sluice.Result, sent *sluice.Request) {
	language, _ := sandboxes.Template{}.Language(sent.Language)
	result.Artifacts = slices.DeleteFunc(result.Artifacts, func(artifact *sluicev1.Artifact) bool {
		at := slices.IndexFunc(sent.Files, func(file *sluicev1.File) bool { return file.Path == artifact.Path })
		switch {
		case at < 0:
			return sent.Code != "" && sent.Session == "" && artifact.Path == language.File
		case len(artifact.Masked) > 0: // Whether it changed cannot be told, and it must not replace the original.
			r.out.remark("%s was sent in and came back masked, so it is not saved: ask for it with --artifact", artifact.Path)
			return true
		}
		return artifact.Sha256 != "" && artifact.Sha256 == r.digestOf(sent.Files[at])
	})
}

// saveArtifacts writes a result's files below dir, and can write nowhere else.
func saveArtifacts(ctx context.Context, client *sluice.Client, result *sluice.Result, dir string, out *printer) error {
	artifacts := result.Artifacts
	if repo := result.Repo; repo.GetDiffObject() != "" {
		artifacts = append(artifacts, &sluicev1.Artifact{Path: "changes.diff", Content: &sluicev1.Artifact_Object{Object: repo.DiffObject}})
	} else if repo.GetDiff() != "" {
		artifacts = append(artifacts, &sluicev1.Artifact{
			Path: "changes.diff", Content: &sluicev1.Artifact_Base64{Base64: []byte(repo.Diff)},
		})
	}
	if len(artifacts) == 0 {
		return nil
	}
	if dir == "" {
		out.remark("%s came back: give --out DIR to save them", counted(len(artifacts), "file"))
		return nil
	}
	root, err := makeRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	c := filecopy.New(foreground.Caller{Client: client})
	err = c.Save(ctx, root, artifacts, path.Clean)
	for _, artifact := range artifacts {
		if len(artifact.Masked) > 0 {
			out.remark("DLP masked data in %s, so it is not as the program wrote it", artifact.Path)
		}
	}
	for _, name := range sortedKeys(c.Withheld) {
		out.remark("%s was withheld: %s", name, c.Withheld[name])
	}
	if len(c.Skipped) > 0 {
		out.remark("%s under .git not saved, since git would run hooks and settings from there: pack them with `git bundle`",
			counted(len(c.Skipped), "file"))
	}
	return err
}
