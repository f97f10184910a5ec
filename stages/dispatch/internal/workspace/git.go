package workspace

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

//go:embed checkout.sh
var checkoutScript string

// diffScript stages into an index of its own, so the program's is left alone.
const diffScript = `
cd "./$2"
export GIT_CEILING_DIRECTORIES="${PWD%/*}"
index=$(mktemp -d)/index
cp "$(git rev-parse --git-path index)" "$index" 2>/dev/null || true
export GIT_INDEX_FILE="$index"
git add --all
exec git diff --cached --unified=100000000 --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ "${1:-$(git hash-object -t tree /dev/null)}" --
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
	// Path is a folder of the workspace. Empty means the workspace itself.
	Path string
}

// Checkout clones a repository into its folder, which must be empty or missing,
// with the submodules and LFS files that the grant reaches. It returns the
// commit, which is empty for a repository that has none.
func Checkout(ctx context.Context, box sandboxes.Sandbox, env []string, repo Repo) (commit string, err error) {
	fields := &sluicev1.Repo{Url: repo.URL, Ref: repo.Ref, Push: repo.Push, Depth: int32(repo.Depth), Path: repo.Path}
	if err := request.ValidateRepo(fields); err != nil {
		return "", err
	}
	parsed, _ := target.ParseRepository(repo.URL)
	url, depth := parsed.String()+".git", ""
	if repo.Depth > 0 {
		depth = strconv.Itoa(repo.Depth)
	}
	stdout := &head{}
	if err := run(ctx, box, "checkout", env, shell(checkoutScript, url, repo.Ref, repo.Push, depth, repo.Path), stdout); err != nil {
		return "", err
	}
	commit = stdout.String()
	if !isCommit(commit) {
		return "", errors.New("checkout did not end with a commit's id")
	}
	return commit, nil
}

// IsCheckedOut reports whether a folder of the workspace still holds a repository.
func IsCheckedOut(ctx context.Context, box sandboxes.Sandbox, path string) bool {
	return run(ctx, box, "checkout", nil, shell(`test -e "./$1/.git"`, path), nil) == nil
}

func isCommit(s string) bool {
	return s == "" || (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// Diff writes all that has changed in a folder since the commit that [Checkout] returned,
// committed or not, with each whole file as context. A binary file is only named,
// because no scanner can read git's encoding of it. The sandbox chooses every byte that w receives.
func Diff(ctx context.Context, box sandboxes.Sandbox, env []string, path, base string, w io.Writer) error {
	if !isCommit(base) {
		return errors.New("the base of a diff must be a commit's id")
	}
	return run(ctx, box, "diff", env, shell(diffScript, base, path), w)
}
