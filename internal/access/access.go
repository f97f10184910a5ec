// Package access holds the types that describe a sandbox's network access. The
// egress gateway produces them, and request validation and policy read them.
package access

import "github.com/sluice-run/sluice/internal/access/target"

// The kinds of [Call].
const (
	KindHTTP        = "http"
	KindTunnel      = "tunnel"
	KindGitFetch    = "git-fetch"
	KindGitPush     = "git-push"
	KindPackage     = "package"
	KindPullRequest = "pull-request"
)

// A Call is one outbound call in canonical form. The sandbox chose its strings.
type Call struct {
	Kind   string `json:"kind"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Method string `json:"method"`
	// Path is escaped and has no query.
	Path       string `json:"path"`
	Repository string `json:"repository"`
	// Ref is set for a push and for a pull request.
	Ref Ref `json:"ref,omitzero"`
}

// A Ref is the change that a push makes to one ref.
type Ref struct {
	// Name is in full, such as refs/heads/main.
	Name string `json:"name"`
	Old  string `json:"old"`
	New  string `json:"new"`
	// Force reports that Old is not an ancestor of New, or that a tag is moved.
	Force  bool `json:"force"`
	Delete bool `json:"delete"`
	Tag    bool `json:"tag"`
}

// CanonicalRepository returns a repository's URL as policy sees it: HTTPS in
// place of SSH, a canonical host, and no ".git" or slash at the end.
func CanonicalRepository(url string) (string, error) {
	r, err := target.ParseRepository(url)
	if err != nil {
		return "", err
	}
	return r.String(), nil
}

// CanonicalHost returns host[:port] or *.domain[:port] as policy sees it.
func CanonicalHost(pattern string) (string, error) {
	p, err := target.ParsePattern(pattern)
	if err != nil {
		return "", err
	}
	return p.String(), nil
}
