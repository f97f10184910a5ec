package dispatch

import (
	"context"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

// maxCheckouts bounds the folders whose repositories a session remembers.
const maxCheckouts = 100

// checkOut fetches the repository, unless an earlier turn has put it in the same folder.
func (r *run) checkOut(ctx context.Context) error {
	repo := r.request.Repo
	if repo == nil {
		return nil
	}
	if repo.NoCheckout {
		r.x.Result.Repo = new(sluicev1.RepoResult)
		return nil
	}
	var has *innerv1.Checkout
	full := false
	r.withState(func(state *innerv1.SessionState) {
		has = state.Checkouts[repo.Path]
		if repo.Path == "" {
			has = &innerv1.Checkout{Repository: state.Repository, Commit: state.Commit}
		}
		full = has == nil && len(state.Checkouts) >= maxCheckouts
	})
	if full {
		return deny("repository", "a session can check out into %d folders: empty one of them and use it again", maxCheckouts)
	}
	commit := has.GetCommit()
	if has.GetRepository() != repo.Url || repo.Path != "" && !workspace.IsCheckedOut(ctx, r.box, repo.Path) {
		var err error
		if commit, err = r.clone(ctx, repo); err != nil {
			return err
		}
	}
	r.x.Result.Repo = &sluicev1.RepoResult{Commit: commit}
	return nil
}

func (r *run) clone(ctx context.Context, repo *sluicev1.Repo) (commit string, err error) {
	if r.live != nil {
		mark := func(p *progress) { p.checkouts++ }
		r.live.advance(mark)
		defer r.live.advance(mark)
	}
	commit, err = workspace.Checkout(ctx, r.box, r.gateway.Env(),
		workspace.Repo{URL: repo.Url, Ref: repo.Ref, Push: repo.Push, Depth: int(repo.Depth), Path: repo.Path})
	if err != nil {
		return "", err
	}
	r.withState(func(state *innerv1.SessionState) {
		if repo.Path == "" {
			state.Repository, state.Commit = repo.Url, commit
			return
		}
		if state.Checkouts == nil {
			state.Checkouts = map[string]*innerv1.Checkout{}
		}
		state.Checkouts[repo.Path] = &innerv1.Checkout{Repository: repo.Url, Commit: commit}
	})
	return commit, nil
}

// install installs the request's packages, if each has an index.
func (r *run) install(ctx context.Context) error {
	for _, wanted := range r.request.Packages {
		switch installer, _ := request.SplitPackage(r.request.Language, wanted); {
		case !r.gateway.HasIndex(installer):
			return deny("packages", "this server has no %s index: the operator sets packages.%[1]s in the configuration", installer)
		case installer == "apt" && !r.request.Root:
			return deny("packages", "apt packages need root: ask for it, in a session with its first turn")
		}
	}
	return workspace.Install(ctx, r.box, r.gateway.Env(), r.request.Language, r.request.Packages)
}
