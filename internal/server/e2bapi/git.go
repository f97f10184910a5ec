package e2bapi

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/access"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// maxGitScript is longer than anything that the SDKs' git helpers write, and bounds the work of the parser.
const maxGitScript = 16 << 10

// notStored takes the place of the helper that stores a password.
const notStored = `echo 'sluice: the git credentials were not stored. The gateway adds those that the operator has configured.' >&2`

// A gitCall is a git command, as far as its words are literal.
type gitCall struct {
	// folders are the arguments of its -C options.
	folders    []string
	subcommand string
	// operands are the arguments that are not options.
	operands []string
}

// literal returns the text of a word that expands to nothing but itself.
func literal(parts []syntax.WordPart) (text string, ok bool) {
	for _, part := range parts {
		var piece string
		switch part := part.(type) {
		case *syntax.Lit:
			piece, ok = part.Value, !strings.Contains(part.Value, `\`)
		case *syntax.SglQuoted:
			piece, ok = part.Value, !part.Dollar
		case *syntax.DblQuoted:
			piece, ok = literal(part.Parts)
		default:
			ok = false
		}
		if !ok {
			return "", false
		}
		text += piece
	}
	return text, true
}

// remoteCommands are the subcommands that talk to a remote.
var remoteCommands = []string{"clone", "fetch", "pull", "push", "ls-remote"}

// valuedOptions are the common options of clone, fetch, pull and push that are followed by a value.
var valuedOptions = []string{"-b", "--branch", "--depth", "-o", "--origin", "-c", "--config", "--filter", "-j", "--jobs"}

func asGit(node syntax.Node) (git gitCall, ok bool) {
	call, _ := node.(*syntax.CallExpr)
	if call == nil || len(call.Args) == 0 {
		return git, false
	}
	var words []string
	for _, word := range call.Args {
		text, _ := literal(word.Parts)
		words = append(words, text)
	}
	for i := 1; i < len(words); i++ {
		switch word := words[i]; {
		case word == "-C" && git.subcommand == "" && i+1 < len(words):
			i++
			git.folders = append(git.folders, words[i])
		case slices.Contains(valuedOptions, word):
			i++
		case strings.HasPrefix(word, "-"):
		case git.subcommand == "":
			git.subcommand = word
		default:
			git.operands = append(git.operands, word)
		}
	}
	return git, words[0] == "git"
}

// readGit returns a script without the credentials that its git commands hold, and the first of those commands that
// talks to a remote. That has no subcommand if there is none.
func readGit(script string) (clean string, remote gitCall) {
	if len(script) > maxGitScript || !strings.Contains(script, "git") {
		return script, remote
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return script, remote
	}
	var done uint
	replace := func(node syntax.Node, with string) {
		if start := node.Pos().Offset(); start >= done {
			clean, done = clean+script[done:start]+with, node.End().Offset()
		}
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if pipe, ok := node.(*syntax.BinaryCmd); ok && pipe.Op == syntax.Pipe {
			if git, ok := asGit(pipe.Y.Cmd); ok && git.subcommand == "credential" && slices.Equal(git.operands, []string{"approve"}) {
				replace(pipe, notStored)
				return false
			}
		}
		git, ok := asGit(node)
		if !ok {
			return true
		}
		adds := git.subcommand == "remote" && len(git.operands) == 3 && git.operands[0] == "add" && isRepository(git.operands[2])
		if adds {
			git.operands = git.operands[2:]
		}
		if remote.subcommand == "" && (slices.Contains(remoteCommands, git.subcommand) || adds && strings.Contains(script, "'-f'")) {
			remote = git
		}
		if git.subcommand != "remote" && !slices.Contains(remoteCommands, git.subcommand) {
			return true
		}
		for _, word := range node.(*syntax.CallExpr).Args {
			if text, _ := literal(word.Parts); plainURL(text) != text {
				replace(word, "'"+strings.ReplaceAll(plainURL(text), "'", `'"'"'`)+"'")
			}
		}
		return true
	})
	return clean + script[done:], remote
}

// gatewayURL is how git in a sandbox spells the start of a granted repository's URL. The SDKs read that, and give it back.
var gatewayURL = regexp.MustCompile(`^http://` + regexp.QuoteMeta(sandboxes.ProxyAddr) + `/git/(https?)/`)

// plainURL returns a repository's URL as the world outside knows it, and any other word as it is.
func plainURL(word string) string { return gatewayURL.ReplaceAllString(withoutLogin(word), "$1://") }

// withoutLogin drops the name and password from an HTTP URL. The SDKs do not escape them, so they can hold any character.
func withoutLogin(word string) string {
	scheme, rest, _ := strings.Cut(word, "://")
	at := strings.LastIndex(rest, "@")
	if scheme != "https" && scheme != "http" || at < 0 {
		return word
	}
	if parsed, err := url.Parse(word); err == nil && parsed.User == nil { // The @ is in its path.
		return word
	}
	return scheme + "://" + rest[at+1:]
}

func isRepository(word string) bool {
	_, err := access.CanonicalRepository(plainURL(word))
	return err == nil
}

// remoteScript prints the URL of the remote that its first argument names, or else of the current branch's, and then that branch.
const remoteScript = `branch=$(git branch --show-current)
remote=${1:-$(git config --get "branch.$branch.remote" || echo origin)}
git config --get "remote.$remote.url" && echo "$branch"`

// prepareGit returns a script without git credentials, and the repository that its turn should ask for, if any. The
// gateway then adds the operator's credentials, and scans a push.
func (s *sandbox) prepareGit(ctx context.Context, script, cwd string) (clean string, repo *sluicev1.Repo, err error) {
	clean, git := readGit(script)
	if git.subcommand == "" {
		return clean, nil, nil
	}
	operands := append(git.operands, "", "")
	remote, refspec, branch := plainURL(operands[0]), operands[1], ""
	if git.subcommand != "clone" && (git.subcommand == "push" || !isRepository(remote)) {
		for _, folder := range git.folders {
			cwd = within(cwd, folder)
		}
		name := remote
		if isRepository(remote) {
			name = ""
		}
		result, err := s.Client.Run(ctx, s.turn(&sluice.Request{
			Concurrent: true, Language: "bash", Code: remoteScript, Args: []string{name}, Cwd: cwd, Timeout: s.timeoutOf(time.Minute),
		}))
		if err != nil {
			return "", nil, err
		}
		// If it has failed, so will the command, in git's own words.
		var found string
		found, branch, _ = strings.Cut(strings.TrimSpace(result.Stdout), "\n")
		if !isRepository(remote) {
			remote = plainURL(found)
		}
	}
	if !isRepository(remote) || !s.network().reaches(remote) {
		return clean, nil, nil
	}
	repo = &sluicev1.Repo{Url: remote, NoCheckout: true}
	if git.subcommand == "push" {
		target := strings.TrimPrefix(refspec[strings.LastIndex(refspec, ":")+1:], "+")
		repo.Push = cmp.Or(strings.TrimPrefix(target, "refs/heads/"), branch)
		if target == "HEAD" {
			repo.Push = branch
		}
	}
	return clean, repo, nil
}

// reaches reports whether the rules leave a repository's host open.
func (n network) reaches(repository string) bool {
	canonical, _ := access.CanonicalRepository(repository)
	parsed, err := url.Parse(canonical)
	return n.open() || err == nil && slices.ContainsFunc(n.AllowOut, func(host string) bool {
		domain, wild := strings.CutPrefix(strings.ToLower(host), "*")
		return domain == parsed.Host || domain == parsed.Hostname() || wild && strings.HasSuffix(parsed.Hostname(), domain)
	})
}
