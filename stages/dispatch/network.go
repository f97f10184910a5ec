package dispatch

import (
	"context"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/access"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// settleWait is how long a turn's result waits for the calls that it began.
// Those that end later are listed with the next turn.
const settleWait = 250 * time.Millisecond

// A network is a session's way out. The latest turn's grant applies, to
// background processes too. A change of grant closes every connection.
type network struct {
	gateway atomic.Pointer[egress.Session]
	// turn judges, scans and records each call.
	turn atomic.Pointer[egress.Execution]
	// open ends when the gateway has been cut.
	open context.Context
	cut  context.CancelFunc

	// terms is the turn that the gateway was opened for.
	terms *sluicev1.Result
	calls *calls
	// written holds the gateway's files as the sandbox last got them.
	written map[string][]byte
}

func (n *network) serve(conn net.Conn) {
	if gateway := n.gateway.Load(); gateway != nil {
		gateway.Serve(conn)
	} else {
		conn.Close()
	}
}

// reach is the part of a grant that the gateway enforces.
func reach(g *sluicev1.Grant) *sluicev1.Grant {
	return &sluicev1.Grant{
		Hosts:        g.Hosts,
		Repositories: g.Repositories,
		Secrets:      slices.Sorted(slices.Values(g.Secrets)),
		Packages:     g.Packages,
		EgressBytes:  g.EgressBytes,
		Connections:  g.Connections,
	}
}

// keeps reports whether the open gateway serves a turn too. One that only moves
// files, or saves or extends the session, leaves the network as it is.
func (n *network) keeps(r *run, inherited int) bool {
	result, request := r.x.Result, r.request
	if n.terms == nil || n.open.Err() != nil || n.terms.PolicyRevision != result.PolicyRevision || n.terms.Caller != result.Caller {
		return false
	}
	asksNothing := !hasProgram(request) && request.Repo == nil &&
		len(request.Network)+len(request.Packages) == 0 && len(request.Secrets) == inherited
	return asksNothing || proto.Equal(reach(n.terms.Grant), reach(result.Grant))
}

// follow puts the network under a turn's grant, and gives the turn its gateway.
func (n *network) follow(life context.Context, r *run, inherited int) error {
	exec, state := r.calls.execution(), r.live.copyState()
	if n.keeps(r, inherited) {
		n.gateway.Load().Renew()
	} else {
		n.close()
		n.open, n.cut = context.WithCancel(life)
	}
	r.calls.cut = n.cut
	r.calls.inherit(n.calls)
	n.turn.Store(&exec)
	n.calls = r.calls
	r.gateway = n.gateway.Load()
	if r.gateway != nil && n.terms != nil {
		return nil
	}
	gateway, err := r.Gateway.Open(n.open, egress.Execution{
		Tenant: exec.Tenant, ID: exec.ID, Grant: exec.Grant, Lasting: true, Authority: state.Authority,
		Judge: func(ctx context.Context, call access.Call) ([]string, error) { return n.turn.Load().Judge(ctx, call) },
		Inspect: func(ctx context.Context, destination, path string, content io.Reader) (egress.Verdict, error) {
			return n.turn.Load().Inspect(ctx, destination, path, content)
		},
		Locate: func(ctx context.Context, path string, text []byte) ([]scan.Finding, func([]scan.Finding), error) {
			return n.turn.Load().Locate(ctx, path, text)
		},
		Metered: func(ctx context.Context, work func(context.Context) error) error {
			return n.turn.Load().Metered(ctx, work)
		},
		Sift:     func(ctx context.Context, texts [][]byte) ([]bool, error) { return n.turn.Load().Sift(ctx, texts) },
		Announce: func(record egress.Record) error { return n.turn.Load().Announce(record) },
		Record:   func(record egress.Record) { n.turn.Load().Record(record) },
		OnSecret: func(class, value string) { n.turn.Load().OnSecret(class, value) },
	})
	if err != nil {
		return err
	}
	n.gateway.Store(gateway)
	r.gateway = gateway
	n.terms = &sluicev1.Result{PolicyRevision: r.x.Result.PolicyRevision, Caller: r.x.Result.Caller, Grant: r.x.Result.Grant}
	authority, err := gateway.Authority()
	r.live.withState(func(state *innerv1.SessionState) { state.Authority = authority })
	return err
}

// close cuts every connection. The gateway stays in place, and refuses new ones.
func (n *network) close() {
	if gateway := n.gateway.Load(); gateway != nil {
		_ = gateway.Close() // It records its own failures.
	}
	n.terms = nil
	if n.cut != nil {
		n.cut()
	}
}
