package egress

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitwire"
)

const (
	// gitRoute is followed by <scheme>/<host[:port]>/<repository>/<action>.
	gitRoute    = "/git/"
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
	infoRefs    = "info/refs"
	lfsBatch    = "info/lfs/objects/batch"
)

// gitURL returns the URL at which the sandbox's git finds an origin.
func gitURL(o target.Origin) string { return proxyURL + gitRoute + o.Scheme + "/" + o.Authority() }

// A gitExchange is a request to a granted repository.
type gitExchange struct {
	*exchange
	remote *remote
}

// git serves git's smart HTTP protocol and LFS. It forwards those few requests
// and no others, so the token opens nothing else on the host.
func (s *Session) git(x *exchange) error {
	x.Call.Kind = access.KindGitFetch
	scheme, rest, _ := strings.Cut(strings.TrimPrefix(x.r.URL.EscapedPath(), gitRoute), "/")
	authority, rawPath, _ := strings.Cut(rest, "/")
	x.written = authority
	origin, err := target.ParseOrigin(scheme, authority)
	if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	x.aim(origin.Endpoint)
	path, err := target.Path("/" + rawPath)
	if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	x.Call.Path = path
	base, action := splitGitPath(path)
	repo, err := target.ParseRepository(origin.String() + base)
	if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	x.Call.Repository = repo.String()
	remote, err := s.remote(repo)
	switch {
	case err != nil:
		return err
	case remote == nil && s.granted(origin.Endpoint):
		x.Call.Kind, x.Call.Repository = access.KindHTTP, ""
		return s.forward(x, origin, path) // as any request to that host, with no git token
	case remote == nil:
		return refuse(RuleGrant, "%s is not among the repositories granted to this execution", repo)
	}

	g := gitExchange{x, remote}
	switch request := x.r.Method + " " + action + "?" + x.r.URL.RawQuery; request {
	case "GET " + infoRefs + "?service=" + uploadPack:
		return g.advertise(uploadPack)
	case "POST " + uploadPack + "?":
		return g.fetch()
	case "POST " + lfsBatch + "?":
		return g.lfsBatch()
	case "GET " + infoRefs + "?service=" + receivePack, "POST " + receivePack + "?":
		if remote.pushBranch == "" {
			x.Call.Kind = access.KindGitPush
			return refuse(RuleGrant, "%s is read-only for this execution; name a branch in the request's repo.push to push", repo)
		}
		if action == infoRefs {
			return g.advertise(receivePack)
		}
		return g.push()
	}
	return refuse(RuleGrant, "only git's smart protocol and LFS downloads are forwarded to %s", repo)
}

func splitGitPath(path string) (base, action string) {
	for _, action := range []string{infoRefs, uploadPack, receivePack, lfsBatch} {
		if base, ok := strings.CutSuffix(path, "/"+action); ok {
			return base, action
		}
	}
	if i := strings.Index(path, ".git/"); i >= 0 {
		return path[:i], ""
	}
	return path, ""
}

// gitHeader returns the headers of a request for a service.
func gitHeader(service string, v2 bool) http.Header {
	h := http.Header{}
	if service != "" {
		h.Set("Content-Type", "application/x-"+service+"-request")
		h.Set("Accept", "application/x-"+service+"-result")
	}
	if v2 {
		h.Set("Git-Protocol", "version=2")
	}
	return h
}

func (g gitExchange) wantsV2() bool {
	return strings.Contains(g.r.Header.Get("Git-Protocol"), "version=2")
}

// advertise lists refs. That is a read, whichever service asks.
func (g gitExchange) advertise(service string) error {
	if err := g.judge(g.r.Context()); err != nil {
		return err
	}
	if err := g.inspectName(); err != nil {
		return err
	}
	if err := g.announce(); err != nil {
		return err
	}
	resp, err := g.remote.listRefs(g.r.Context(), service, g.wantsV2() && service == uploadPack)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if service == receivePack && resp.StatusCode == http.StatusOK {
		refs, err := gitwire.LimitPushAdvertisement(resp.Body)
		if err != nil {
			return refuse(RuleUpstream, "the host does not speak git's smart protocol")
		}
		resp.Body = io.NopCloser(refs)
	}
	return g.relayGit(resp, true)
}

// inspectName scans a repository's name where the program chose it, under a prefix.
func (g gitExchange) inspectName() error {
	for _, grant := range g.session.repositories {
		if grant.Repository == g.remote.Repository {
			return nil
		}
	}
	return g.session.inspect(g.r.Context(), ToRequest, "the name of a repository", strings.NewReader(g.remote.Path))
}

func (g gitExchange) fetch() error {
	body, release, err := g.allowedBody()
	if err != nil {
		return err
	}
	defer release()
	if err := g.announce(); err != nil {
		return err
	}
	resp, err := g.remote.do(g.r.Context(), http.MethodPost, g.remote.url(uploadPack), gitHeader(uploadPack, g.wantsV2()),
		func() io.Reader { return bytes.NewReader(body) })
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	// A pack is compressed repository content, in which no echo of a header can be.
	isPack := resp.StatusCode == http.StatusOK && resp.Header.Get("Content-Type") == "application/x-"+uploadPack+"-result"
	return g.relayGit(resp, !isPack)
}

// allowedBody judges a read, and scans what the program says in asking for it.
func (g gitExchange) allowedBody() (body []byte, release func(), err error) {
	if err := g.judge(g.r.Context()); err != nil {
		return nil, nil, err
	}
	if err := g.inspectName(); err != nil {
		return nil, nil, err
	}
	if body, release, err = g.readBody(true); err != nil {
		return nil, nil, err
	}
	if err := g.session.inspect(g.r.Context(), ToRequest, "a fetch from "+g.Call.Repository, bytes.NewReader(body)); err != nil {
		release()
		return nil, nil, err
	}
	return body, release, nil
}

// relayGit passes on a reply with no header that git does not need: a cookie
// could stand in for the token.
func (g gitExchange) relayGit(resp *http.Response, mask bool) error {
	header := http.Header{}
	for _, name := range []string{"Content-Type", "Content-Encoding", "Retry-After"} {
		if value := resp.Header.Get(name); value != "" {
			header.Set(name, value)
		}
	}
	// A moved repository is asked for through the gateway again, and judged anew.
	if to, err := resp.Request.URL.Parse(resp.Header.Get("Location")); err == nil && resp.StatusCode/100 == 3 {
		if origin, err := target.ParseOrigin(to.Scheme, to.Host); err == nil {
			header.Set("Location", gitURL(origin)+to.RequestURI())
		}
	}
	resp.Header = header
	return g.relay(resp, mask)
}
