package workspace

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/egress/target"
	"github.com/sluice-run/sluice/sandboxes"
)

//go:embed checkout.sh
var checkoutScript string

// diffScript stages into an index of its own, so the program's is left alone.
const diffScript = `
index=$(mktemp -d)/index
cp "$(git rev-parse --git-path index)" "$index" 2>/dev/null || true
export GIT_INDEX_FILE="$index"
git add --all
exec git diff --cached --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ "${1:-$(git hash-object -t tree /dev/null)}" --
`

// A Repo says what to check out.
type Repo struct {
	URL string
	// Ref is a branch, tag or commit. Empty means the default branch.
	Ref string
	// Push, if set, is the branch that is started at Ref and made current.
	Push string
	// Depth bounds the history that is fetched. Zero means all of it.
	Depth int
}

// Validate reports the first fault, by the request's name for the field.
func (r Repo) Validate() error {
	if _, err := target.ParseRepository(r.URL); err != nil {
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
	if r.Depth < 0 {
		return errors.New("repo.depth: may not be negative")
	}
	return nil
}

// Checkout clones a repository into the working directory, which must be empty,
// with the submodules and LFS files that the grant reaches. It returns the
// commit, which is empty for a repository that has none.
func Checkout(ctx context.Context, box sandboxes.Sandbox, env []string, repo Repo) (commit string, err error) {
	if err := repo.Validate(); err != nil {
		return "", err
	}
	parsed, _ := target.ParseRepository(repo.URL)
	url, depth := parsed.String()+".git", ""
	if repo.Depth > 0 {
		depth = strconv.Itoa(repo.Depth)
	}
	stdout := &head{}
	if err := run(ctx, box, "checkout", env, shell(checkoutScript, url, repo.Ref, repo.Push, depth), stdout); err != nil {
		return "", err
	}
	if commit = stdout.String(); !isCommit(commit) {
		return "", errors.New("checkout did not end with a commit's id")
	}
	return commit, nil
}

func isCommit(s string) bool {
	return s == "" || (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// Diff writes all that has changed since the commit that [Checkout] returned,
// committed or not. A binary file is named but left out, because no scanner can
// read git's encoding of it. The sandbox chooses every byte that w receives.
func Diff(ctx context.Context, box sandboxes.Sandbox, env []string, base string, w io.Writer) error {
	if !isCommit(base) {
		return errors.New("the base of a diff must be a commit's id")
	}
	return run(ctx, box, "diff", env, shell(diffScript, base), w)
}
