package request

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// checkAccess checks what a request wants to reach.
func checkAccess(r *sluicev1.Request) (err error) {
	if err := cmp.Or(
		texts("network", r.Network, maxList, maxName+10),
		texts("secrets", r.Secrets, maxList, maxName),
		texts("packages", r.Packages, maxList, maxName),
	); err != nil {
		return err
	}
	for i, host := range r.Network {
		if r.Network[i], err = access.CanonicalHost(host); err != nil {
			return fmt.Errorf("network[%d]: %w", i, err)
		}
	}
	if err := packages(r); err != nil {
		return err
	}
	if r.Repo == nil {
		return nil
	}
	return repository(r.Repo)
}

func repository(repo *sluicev1.Repo) (err error) {
	if err := cmp.Or(text("repo.url", repo.Url, maxPath), text("repo.ref", repo.Ref, maxName), text("repo.push", repo.Push, maxName)); err != nil {
		return err
	}
	if repo.Url, err = access.CanonicalRepository(repo.Url); err != nil {
		return fmt.Errorf("repo.url: %w", err)
	}
	if err := ValidateRepo(repo); err != nil {
		return err
	}
	if repo.Path = path.Clean(repo.Path); repo.Path == "." {
		repo.Path = ""
	}
	switch pr := repo.PullRequest; {
	case pr == nil:
		return nil
	case repo.Push == "":
		return errors.New("repo.pull_request needs repo.push, the branch that it is opened from")
	case pr.Title == "":
		return errors.New("repo.pull_request.title is required")
	default:
		return cmp.Or(
			text("repo.pull_request.title", pr.Title, maxName),
			text("repo.pull_request.body", pr.Body, 64<<10),
			text("repo.pull_request.base", pr.Base, maxName),
		)
	}
}

// ValidateRepo checks the fields of a repository that become arguments of git.
func ValidateRepo(r *sluicev1.Repo) error {
	if _, err := target.ParseRepository(r.Url); err != nil {
		return fmt.Errorf("repo.url: %w", err)
	}
	if err := target.CheckRef(r.Ref); r.Ref != "" && err != nil {
		return fmt.Errorf("repo.ref: %w", err)
	}
	if err := target.CheckRef(r.Push); r.Push != "" && err != nil {
		return fmt.Errorf("repo.push: %w", err)
	}
	if r.Push == "HEAD" || strings.HasPrefix(r.Push, "refs/") {
		return errors.New("repo.push: give the branch's short name, such as sluice/fix")
	}
	if path.Clean(r.Path) != "." {
		if _, err := relative("repo.path", cmp.Or(strings.TrimRight(r.Path, "/"), "/")); err != nil {
			return err
		}
	}
	if r.Depth < 0 {
		return errors.New("repo.depth: may not be negative")
	}
	return nil
}
