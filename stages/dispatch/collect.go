package dispatch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/spool"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// Limits on what a result holds itself. The rest is stored as objects.
const (
	maxInlineFile  = 64 << 10
	maxInlineTotal = 128 << 10
	maxArtifacts   = 1000
)

var errTooMany = errors.New("too many artifacts")

// collect brings back what the request asked for.
func (r *run) collect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	if err := r.artifacts(ctx); err != nil {
		return err
	}
	repo := r.request.Repo
	if repo.GetDiff() {
		if err := r.diff(ctx); err != nil {
			return err
		}
	}
	if pr := repo.GetPullRequest(); pr != nil && r.exit.Code == 0 && ctx.Err() == nil {
		url, err := r.gateway.PullRequest(ctx, egress.PullRequest{
			Repository: repo.Url, Title: pr.Title, Body: pr.Body, Base: pr.Base, Draft: pr.Draft,
		})
		if err != nil && !errors.As(err, new(*refusal.Error)) { // A refusal is among the reasons already.
			return err
		}
		r.x.Result.Repo.PullRequestUrl = url
	}
	return nil
}

func (r *run) artifacts(ctx context.Context) error {
	if len(r.request.Artifacts) == 0 {
		return nil
	}
	result := r.x.Result
	room, inline := result.Grant.ArtifactBytes, int64(maxInlineTotal)
	err := r.box.Collect(ctx, r.request.Artifacts, func(file sandboxes.File, content io.Reader) error {
		if len(result.Artifacts) == maxArtifacts {
			return errTooMany
		}
		artifact := &sluicev1.Artifact{Path: r.dlp.Text(ctx, file.Path), Mode: uint32(file.Mode.Perm())}
		switch {
		case !file.Mode.IsRegular():
			withhold(artifact, "it is not a regular file")
		case file.Size > room:
			withhold(artifact, fmt.Sprintf("it would pass the limit of %d bytes for all artifacts", result.Grant.ArtifactBytes))
		default:
			room -= file.Size
			if err := r.release(ctx, toArtifact, artifact, io.LimitReader(content, file.Size), min(inline, maxInlineFile)); err != nil {
				return err
			}
			inline -= int64(len(artifact.GetBase64()))
		}
		result.Artifacts = append(result.Artifacts, artifact)
		return nil
	})
	if errors.Is(err, errTooMany) {
		result.Warnings = append(result.Warnings, &sluicev1.Reason{
			Stage:   stage,
			Rule:    "artifacts",
			Message: fmt.Sprintf("only the first %d matching files were brought back: pack them in an archive", maxArtifacts),
		})
		return nil
	}
	return err
}

func withhold(artifact *sluicev1.Artifact, why string) {
	artifact.Content = &sluicev1.Artifact_Withheld{Withheld: why}
}

// release lets one file out: as it is, masked if it is plain text, or not at all.
func (r *run) release(ctx context.Context, destination string, artifact *sluicev1.Artifact, content io.Reader, inline int64) error {
	err := r.scanAndStore(ctx, destination, artifact, content, inline)
	if errors.Is(err, release.ErrOutOfTime) {
		withhold(artifact, release.ErrOutOfTime.Error())
		return nil
	}
	return err
}

func (r *run) scanAndStore(ctx context.Context, destination string, artifact *sluicev1.Artifact, content io.Reader, inline int64) error {
	file, err := spool.New(content)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.screen(ctx, destination, artifact, file, func(released *spool.Spool) error {
		if released == nil {
			return nil
		}
		return r.store(ctx, destination, artifact, released, inline)
	})
}

// screen calls use with a file as it can be released, or with nil if it is withheld. The artifact says which, and why.
func (r *run) screen(
	ctx context.Context, destination string, artifact *sluicev1.Artifact, file *spool.Spool, use func(*spool.Spool) error,
) error {
	verdict, err := r.dlp.Inspect(ctx, destination, artifact.Path, file)
	if err != nil {
		return err
	}
	if objections := verdict.Objections(); len(objections) > 0 {
		if !verdict.Plain || ctx.Err() != nil {
			withhold(artifact, verdict.Why())
			return use(nil)
		}
		raw := file.Reader()
		if file, err = spoolFrom(func(w io.Writer) error { return r.dlp.Mask(ctx, destination, artifact.Path, w, raw) }); err != nil {
			return err
		}
		defer file.Close()
		artifact.Masked = objections
		if destination == toArtifact {
			if err := r.rememberMasked(file.Reader()); err != nil {
				return err
			}
		}
	}
	artifact.Size, artifact.Uninspected = file.Size(), verdict.Uninspected
	return use(file)
}

// store puts a released file in the result, or if it is large in an object.
func (r *run) store(ctx context.Context, destination string, artifact *sluicev1.Artifact, file *spool.Spool, inline int64) error {
	if file.Size() > inline {
		object := store.NewObjectName(destination, r.x.ID(), r.x.RequestSeq)
		seal, err := r.Store.Objects.Write(ctx, r.x.Tenant, object, file.Reader())
		if refused := store.NoRoom(err); refused != nil {
			withhold(artifact, refused.Message)
			return nil
		}
		artifact.Sha256, artifact.Content = seal.SHA256, &sluicev1.Artifact_Object{Object: object}
		return err
	}
	data, err := io.ReadAll(file.Reader())
	sum := sha256.Sum256(data)
	artifact.Sha256 = hex.EncodeToString(sum[:])
	artifact.Content = &sluicev1.Artifact_Base64{Base64: data}
	return err
}

// spoolFrom keeps all that write produces.
func spoolFrom(write func(io.Writer) error) (*spool.Spool, error) {
	content, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(write(w))
	}()
	file, err := spool.New(content)
	content.Close()
	<-done
	return file, err
}
