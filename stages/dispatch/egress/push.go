package egress

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpush"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitwire"
)

const (
	branchPrefix = "refs/heads/"
	tagPrefix    = "refs/tags/"
	pushResult   = "application/x-" + receivePack + "-result"

	maxPushObjects = 500_000
	// unpackFactor times the limit on a pack bounds the work of reviewing it.
	unpackFactor = 40
)

// A push goes through whole or not at all. Each of its refs is a call.
type push struct {
	gitExchange
	*gitwire.Push
	refs []*call
	// refusals holds, for each ref, the reason that is its own.
	refusals []error
	review   *gitpush.Review
}

func (g gitExchange) push() (err error) {
	g.Call.Kind = access.KindGitPush
	var body io.Reader = meter{g.session, g.r.Body, &g.BytesOut}
	if g.r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return refuse(RuleProtocol, "the request's body is not valid gzip")
		}
	}
	commands, err := gitwire.ReadPush(body)
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		return r
	} else if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	if len(commands.Updates) == 0 { // git's probe before a large push, which need not go out
		g.recorded = true
		return g.reply(http.StatusOK, pushResult, nil)
	}
	if err := g.session.pushing.Acquire(g.r.Context(), 1); err != nil {
		return err
	}
	defer g.session.pushing.Release(1)

	p := &push{gitExchange: g, Push: commands, refusals: make([]error, len(commands.Updates))}
	for i, u := range commands.Updates {
		if i > 0 {
			if _, err := g.session.begin(); err != nil {
				return err
			}
		}
		c := &call{session: g.session, Record: Record{Call: g.Call}}
		c.Call.Ref = access.Ref{
			Name:   u.Ref,
			Old:    string(u.Old),
			New:    string(u.New),
			Delete: u.New.IsZero(),
			Tag:    strings.HasPrefix(u.Ref, tagPrefix),
		}
		p.refs = append(p.refs, c)
	}
	return p.finish(p.run(g.r.Context(), body))
}

// errOtherRef is the reason of a ref that only shared a push with a refused one.
var errOtherRef = refuse(RuleGrant, "not pushed, because another ref of the same push was refused")

func (p *push) run(ctx context.Context, body io.Reader) error {
	if err := p.eachRef(p.withinGrant); err != nil {
		return err
	}
	// The review reads from the host, so policy must allow that before it begins.
	read := call{session: p.session, Record: Record{Call: p.Call}}
	read.Call.Kind = access.KindGitFetch
	if err := read.judge(ctx); err != nil {
		return err
	}
	if err := p.eachRef((*call).announce); err != nil {
		return err
	}
	if err := p.session.metered(ctx, func(ctx context.Context) error { return p.examine(ctx, body) }); err != nil {
		return err
	}
	return p.send(ctx)
}

// examine reads the pack, has policy judge each ref, and scans what the push adds.
func (p *push) examine(ctx context.Context, body io.Reader) error {
	host := &gitpush.Host{Post: p.postToUploadPack}
	defer host.Close()
	if p.HasPack() {
		pack, err := p.readPack(ctx, body)
		if err != nil {
			return err
		}
		if host.Features, err = p.hostFeatures(ctx); err != nil {
			return err
		}
		p.review = gitpush.New(pack, host)
	}
	if err := p.eachRef(func(c *call) error { return p.judgeRef(ctx, c) }); err != nil {
		return err
	}
	return reviewError(p.scan(ctx))
}

func (p *push) eachRef(check func(*call) error) (err error) {
	for i, c := range p.refs {
		p.refusals[i] = check(c)
		if p.refusals[i] != nil {
			err = errOtherRef
		}
	}
	return err
}

func (p *push) withinGrant(c *call) error {
	if ref := c.Call.Ref; !ref.Tag && ref.Name != branchPrefix+p.remote.pushBranch {
		return refuse(RuleGrant, "this execution may push only the branch %s", p.remote.pushBranch)
	}
	return nil
}

func (p *push) judgeRef(ctx context.Context, c *call) (err error) {
	ref := &c.Call.Ref
	switch from, to := gitpack.ID(ref.Old), gitpack.ID(ref.New); {
	case from.IsZero() || ref.Delete || from == to:
		// The host itself refuses a command whose old id is not the ref's.
	case ref.Tag:
		ref.Force = true
	default:
		if ref.Force, err = p.review.Forced(ctx, from, to); err != nil {
			return reviewError(err)
		}
	}
	return c.judge(ctx)
}

// packCores shares the work of unpacking pushes between tenants.
var packCores = fair.Cores()

// readPack keeps the pack in memory, since it has not been scanned.
func (p *push) readPack(ctx context.Context, body io.Reader) (*gitpack.Pack, error) {
	limit := p.session.gateway.maxPush
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, refuse(RuleLimit, "a push is scanned before it is sent, and may have at most %d MiB (git.max_push_mb)", limit>>20)
	}
	tenant := p.session.exec.Tenant
	if err := packCores.Acquire(ctx, tenant); err != nil {
		return nil, err
	}
	defer packCores.Release(tenant)
	pack, err := gitpack.Open(ctx, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), p.Format,
		gitpack.Limits{Objects: maxPushObjects, ObjectBytes: limit, WorkBytes: unpackFactor * limit})
	if _, large := errors.AsType[gitpack.LimitError](err); err != nil && !large && ctx.Err() == nil {
		return nil, refuse(RuleProtocol, "%v", err)
	}
	return pack, reviewError(err)
}

func reviewError(err error) error {
	if e, ok := errors.AsType[gitpack.LimitError](err); ok {
		return refuse(RuleLimit, "the push is too large to scan: %v (see git.max_push_mb)", e)
	}
	if e, ok := errors.AsType[gitpush.MalformedError](err); ok {
		return refuse(RuleProtocol, "%v", e)
	}
	return err
}

// ask makes a request of the gateway's own, to learn what the host has.
func (p *push) ask(ctx context.Context, method, action string, header http.Header, body func() io.Reader) (io.ReadCloser, error) {
	resp, err := p.remote.do(ctx, method, p.remote.url(action), header, body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, refuse(RuleUpstream, "the host answered %d when asked what the repository holds", resp.StatusCode)
	}
	return struct {
		io.Reader
		io.Closer
	}{meter{p.session, resp.Body, new(int64)}, resp.Body}, nil
}

func (p *push) hostFeatures(ctx context.Context) (gitwire.Features, error) {
	reply, err := p.ask(ctx, http.MethodGet, infoRefs+"?service="+uploadPack, gitHeader("", true), nil)
	if err != nil {
		return gitwire.Features{}, err
	}
	defer reply.Close()
	return gitwire.ReadFeatures(reply)
}

func (p *push) postToUploadPack(ctx context.Context, command []byte) (io.ReadCloser, error) {
	return p.ask(ctx, http.MethodPost, uploadPack, gitHeader(uploadPack, true), func() io.Reader { return bytes.NewReader(command) })
}

// send gives the host the commands and objects that were reviewed, encoded
// afresh, and gives git the host's reply.
func (p *push) send(ctx context.Context) error {
	var writer sync.WaitGroup
	var pipe *io.PipeReader
	stop := func() {
		if pipe != nil {
			pipe.Close()
		}
		writer.Wait()
	}
	defer stop()
	resp, err := p.remote.do(ctx, http.MethodPost, p.remote.url(receivePack), gitHeader(receivePack, false), func() io.Reader {
		if !p.HasPack() {
			return bytes.NewReader(p.Encode())
		}
		stop() // an earlier attempt
		var w *io.PipeWriter
		pipe, w = io.Pipe()
		writer.Go(func() { w.CloseWithError(p.review.WritePack(w)) })
		return io.MultiReader(bytes.NewReader(p.Encode()), pipe)
	})
	if err != nil {
		return reviewError(err)
	}
	defer resp.Body.Close()
	p.Status = resp.StatusCode
	if p.Status != http.StatusOK {
		return refuse(RuleUpstream, "the host answered the push with %d %s", p.Status, http.StatusText(p.Status))
	}
	var notice []string
	for _, warning := range p.Warnings {
		notice = append(notice, "sluice: warning: "+warning)
	}
	resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(p.Notice(notice)), resp.Body))
	return p.relayGit(resp, true)
}

// finish records each ref and, if the push was stopped, tells git why.
func (p *push) finish(outcome error) error {
	if outcome != nil && !p.answered {
		// Git reads no reply until it has sent everything.
		_, _ = io.Copy(io.Discard, io.LimitReader(p.r.Body, p.session.exec.Grant.MaxBytes))
	}
	p.recorded = true
	first := p.refs[0]
	first.BytesIn, first.BytesOut, first.Warnings = p.BytesIn, p.BytesOut, p.Warnings
	reasons := make([]string, len(p.refs))
	for i, c := range p.refs {
		err := outcome
		if p.refusals[i] != nil {
			err = p.refusals[i]
		}
		c.Status = p.Status
		c.end(err)
		reasons[i] = "sluice: " + c.Reason
	}
	if outcome == nil || p.answered {
		return outcome
	}
	if rejection := p.Rejection(reasons); rejection != nil {
		return p.reply(http.StatusOK, pushResult, rejection)
	}
	return outcome
}
