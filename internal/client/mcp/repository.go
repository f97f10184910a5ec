package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/filecopy"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

type checkoutInput struct {
	URL   string `json:"url" jsonschema:"The repository, such as https://github.com/acme/app."`
	Ref   string `json:"ref,omitempty" jsonschema:"A branch, tag or commit. The default is the default branch."`
	Path  string `json:"path,omitempty" jsonschema:"A new or empty folder of /workspace. The default is the repository's name."`
	Depth int32  `json:"depth,omitempty" jsonschema:"How many commits of history to fetch. The default is all."`
	inSession
}

type inRepository struct {
	Repository string `json:"repository,omitempty" jsonschema:"The folder of the checkout, if the session has several."`
	inSession
}

type diffInput struct {
	inRepository
	Offset uint32 `json:"offset,omitempty" jsonschema:"The byte to begin at, to go on from an earlier part."`
}

type pushInput struct {
	Branch  string `json:"branch" jsonschema:"The branch on the git host. By default policy allows only names such as sluice/fix-total."`
	Message string `json:"message,omitempty" jsonschema:"Commit all changes first, new files too, with this message."`
	inRepository
}

type pullInput struct {
	Branch string `json:"branch" jsonschema:"The branch that push_branch has pushed."`
	Title  string `json:"title"`
	Body   string `json:"body,omitempty"`
	Base   string `json:"base,omitempty" jsonschema:"The branch to merge into. The default is the default branch."`
	Draft  bool   `json:"draft,omitempty"`
	inRepository
}

func (s *server) addRepositoryTools() {
	addTool(s, "checkout_repository", reachesOut, "Clone a git repository into a folder of the sandbox. Sluice adds the credentials, "+
		"which you never need. Then use search_files, edit_file, run_command, show_diff, push_branch and open_pull_request.", s.checkout)
	addTool(s, "show_diff", readsOnly, "Show all that has changed since the checkout, committed or not, in parts of 20,000 bytes. "+
		"A file whose change holds a secret, or that is not text, is left out and named.", s.diff)
	addTool(s, "push_branch", publishes, "Push the checkout's current commit to a branch of the git host, which `git push` in a "+
		"command cannot do. A push that adds a secret, rewrites history or names a branch that policy forbids is refused whole.", s.push)
	addTool(s, "open_pull_request", publishes,
		"Open a pull request from a pushed branch, and return its URL. If one is open already, that is returned.", s.openPull)
}

// checkouts remembers, by session and folder, which repository the model checked out.
type checkouts struct {
	mu        sync.Mutex
	bySession map[string]map[string]*sluicev1.Repo
}

// replace sets a session's checkouts to what change makes of a copy of another's, or its own.
func (c *checkouts) replace(to, from inSession, change func(map[string]*sluicev1.Repo)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	repos := map[string]*sluicev1.Repo{}
	maps.Copy(repos, c.bySession[from.name()])
	change(repos)
	if len(repos) == 0 {
		delete(c.bySession, to.name())
	} else {
		c.bySession[to.name()] = repos
	}
}

func (c *checkouts) find(in inSession, folder string) (*sluicev1.Repo, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	repos := c.bySession[in.name()]
	folders := slices.Sorted(maps.Keys(repos))
	if folder == "" && len(folders) == 1 {
		folder = folders[0]
	}
	repo := repos[path.Clean(filecopy.Relative(folder))]
	switch {
	case len(repos) == 0:
		return nil, fmt.Errorf("the session %s has no checkout: call checkout_repository first", in.name())
	case repo == nil || folder == "":
		return nil, fmt.Errorf("give the folder of a checkout as repository: %s", strings.Join(folders, ", "))
	}
	return proto.CloneOf(repo), nil
}

func (s *server) checkout(ctx context.Context, in checkoutInput) (*mcp.CallToolResult, error) {
	name := strings.TrimSuffix(path.Base(strings.ReplaceAll(in.URL, ":", "/")), ".git")
	folder := path.Clean(filecopy.Relative(cmp.Or(in.Path, name)))
	repo := &sluicev1.Repo{Url: in.URL, Ref: in.Ref, Depth: in.Depth, Path: folder}
	if have, _ := s.checkouts.find(in.inSession, folder); have != nil && have.Url == repo.Url && have.Ref != repo.Ref {
		return nil, fmt.Errorf("%s has another ref of that repository: give another path, or use git checkout in run_command", folder)
	}
	result, err := s.do(ctx, in.inSession, &sluice.Request{Repo: proto.CloneOf(repo)})
	if err != nil {
		return nil, err
	}
	if result.Status == sluicev1.Status_STATUS_SUCCEEDED || !result.Status.Final() {
		s.checkouts.replace(in.inSession, in.inSession, func(repos map[string]*sluicev1.Repo) { repos[folder] = repo })
	}
	if result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		return s.reply(ctx, result), nil
	}
	return say("%s\nchecked out %s in /workspace/%s", verdict(result), cmp.Or(result.Repo.GetCommit(), "an empty repository"), folder)
}

func (s *server) diff(ctx context.Context, in diffInput) (*mcp.CallToolResult, error) {
	repo, err := s.checkouts.find(in.inSession, in.Repository)
	if err != nil {
		return nil, err
	}
	repo.Diff = true
	result, err := s.do(ctx, in.inSession, &sluice.Request{Repo: repo})
	if err != nil {
		return nil, err
	}
	if result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		return s.reply(ctx, result), nil
	}
	return say("%s%s", verdict(result), cmp.Or(s.diffSection(ctx, result, int(in.Offset)), "\nthere are no changes to show"))
}

// diffSection returns a part of a result's diff, or nothing if it has none.
func (s *server) diffSection(ctx context.Context, result *sluice.Result, offset int) string {
	diff := &cappedBuffer{room: maxRead}
	diff.buffer.WriteString(result.Repo.GetDiff())
	var err error
	if object := result.Repo.GetDiffObject(); object != "" {
		err = s.Client.Download(ctx, object, diff)
		_, _ = s.Client.Delete(ctx, object) // Or it expires.
	}
	if err == nil && diff.buffer.Len() == 0 {
		return ""
	}
	var text string
	if err == nil {
		text, err = part("show_diff", strings.ToValidUTF8(diff.buffer.String(), "\uFFFD"), offset)
	}
	if err != nil {
		return fmt.Sprintf("\nnote: the diff cannot be shown: %v", err)
	}
	return "\n[diff]\n" + text
}

type cappedBuffer struct {
	buffer bytes.Buffer
	room   int
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > b.room {
		return 0, fmt.Errorf("it is over %d bytes: look at parts of it with git diff in run_command", b.room)
	}
	return b.buffer.Write(p)
}

// pushScript takes the branch and the message as arguments, so that neither is ever read as code.
const pushScript = `set -e
if [ -n "$2" ]; then
	git add --all
	git diff --cached --quiet || git commit --quiet --message="$2"
fi
git push origin "HEAD:refs/heads/$1"
git log --max-count=1 --format='pushed %h: %s'
if [ -n "$(git status --porcelain)" ]; then
	echo 'changes that are not committed were not pushed: give a message to commit them'
fi
`

func (s *server) push(ctx context.Context, in pushInput) (*mcp.CallToolResult, error) {
	repo, err := s.branchOf(in.inRepository, in.Branch)
	if err != nil {
		return nil, err
	}
	request := needs{Timeout: pushSeconds}.request("bash", pushScript)
	request.Args, request.Cwd, request.Repo = []string{in.Branch, in.Message}, repo.Path, repo
	return s.turn(ctx, in.inSession, request)
}

const pushSeconds = 300

func (s *server) openPull(ctx context.Context, in pullInput) (*mcp.CallToolResult, error) {
	repo, err := s.branchOf(in.inRepository, in.Branch)
	if err != nil {
		return nil, err
	}
	repo.PullRequest = &sluicev1.PullRequest{Title: in.Title, Body: in.Body, Base: in.Base, Draft: in.Draft}
	result, err := s.do(ctx, in.inSession, &sluice.Request{Repo: repo})
	if err != nil {
		return nil, err
	}
	if result.Status == sluicev1.Status_STATUS_SUCCEEDED && result.Repo.GetPullRequestUrl() == "" { // A refused call leaves the status.
		_, reasons, _ := strings.Cut(verdict(result), "\n")
		return nil, fmt.Errorf("no pull request was opened\n%s", reasons)
	}
	return s.reply(ctx, result), nil
}

func (s *server) branchOf(in inRepository, branch string) (*sluicev1.Repo, error) {
	if branch == "" {
		return nil, errors.New("branch is empty: name one, such as sluice/fix-total")
	}
	repo, err := s.checkouts.find(in.inSession, in.Repository)
	if err == nil {
		repo.Push = branch
	}
	return repo, err
}
