package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// dropInputs leaves out of a result the program itself, and the inline files that it did not change.
func dropInputs(result *sluice.Result, r *sluice.Request) {
	language, _ := sandboxes.Template{}.Language(r.Language)
	result.Artifacts = slices.DeleteFunc(result.Artifacts, func(artifact *sluicev1.Artifact) bool {
		return (r.Code != "" && artifact.Path == language.File) || slices.ContainsFunc(r.Files, func(file *sluicev1.File) bool {
			return file.Path == artifact.Path && fmt.Sprintf("%x", sha256.Sum256(request.Content(file))) == artifact.Sha256
		})
	})
}

// saveArtifacts writes a result's files below dir, and can write nowhere else.
func saveArtifacts(ctx context.Context, client *sluice.Client, result *sluice.Result, dir string, out *printer) error {
	artifacts := result.Artifacts
	if repo := result.Repo; repo.GetDiffObject() != "" {
		artifacts = append(artifacts, &sluicev1.Artifact{Path: "changes.diff", Content: &sluicev1.Artifact_Object{Object: repo.DiffObject}})
	} else if repo.GetDiff() != "" {
		artifacts = append(artifacts, &sluicev1.Artifact{Path: "changes.diff", Content: &sluicev1.Artifact_Base64{Base64: []byte(repo.Diff)}})
	}
	if len(artifacts) == 0 {
		return nil
	}
	if dir == "" {
		out.remark("%s came back: give --out DIR to save them", counted(len(artifacts), "file"))
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var saved []string
	skipped := 0
	for _, artifact := range artifacts {
		if why := artifact.GetWithheld(); why != "" {
			out.remark("%s was withheld: %s", artifact.Path, why)
			continue
		}
		if inGitFolder(artifact.Path) {
			skipped++
			continue
		}
		name := artifact.Path
		for n := 2; slices.Contains(saved, name); n++ { // Two names can be masked to the same one.
			name = fmt.Sprintf("%s.%d", artifact.Path, n)
		}
		saved = append(saved, name)
		if err := save(ctx, client, root, name, artifact); err != nil {
			return fmt.Errorf("saving %s: %w", name, err)
		}
	}
	if skipped > 0 {
		out.remark("%s under .git not saved, since git would run hooks and settings from there: pack them with `git bundle`", counted(skipped, "file"))
	}
	return nil
}

func inGitFolder(name string) bool {
	return slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
}

func save(ctx context.Context, client *sluice.Client, root *os.Root, name string, artifact *sluicev1.Artifact) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644|fs.FileMode(artifact.Mode)&0o111)
	if err != nil {
		return err
	}
	if object := artifact.GetObject(); object != "" {
		err = client.Download(ctx, object, file)
	} else {
		_, err = file.Write(artifact.GetBase64())
	}
	return errors.Join(err, file.Close())
}
