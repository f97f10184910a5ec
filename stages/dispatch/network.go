package dispatch

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/access"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

const (
	// settleWait is how long a turn's result waits for the calls that it began.
	// Those that end later are listed with the next turn.
	settleWait = 250 * time.Millisecond
	// maxUnnamed bounds the connections that have yet to say which turn they are from.
	maxUnnamed = 256
)

// A network is a session's way out. Each concurrent turn has a route of its own for as long as it runs. All other
// processes have the latest turn's, and a change of grant closes their connections.
type network struct {
	// written holds the gateway's files as the sandbox last got them.
	written map[string][]byte
	unnamed atomic.Int32

	mu     sync.Mutex
	latest *route
	// routes holds all that are open.
	routes []*route
}

// A route is one session of the gateway.
type route struct {
	gateway *egress.Session
	// turn judges, scans and records each call.
	turn  atomic.Pointer[egress.Execution]
	calls *calls
	// open ends when the gateway has been cut.
	open context.Context
	cut  context.CancelFunc
	// terms is the turn that the gateway was opened for.
	terms *sluicev1.Result

	// The network's lock guards these. A route has a name while its concurrent turn runs.
	name        string
	connections int
}

func (n *network) serve(conn net.Conn) {
	name := ""
	if len(n.running()) > 0 {
		if n.unnamed.Add(1) <= maxUnnamed {
			name, conn = egress.NameOf(conn)
		} else {
			conn.Close()
		}
		n.unnamed.Add(-1)
	}
	var way *route
	n.update(func() {
		way = n.latest
		if i := slices.IndexFunc(n.routes, func(r *route) bool { return r.name == name }); i >= 0 && name != "" {
			way = n.routes[i]
		}
		if way != nil {
			way.connections++
		}
	})
	if way == nil {
		conn.Close()
		return
	}
	way.gateway.Serve(conn)
	n.update(func() { way.connections-- })
}

// update makes a change, and then closes the routes that nothing may use any more. One whose turn has ended keeps the
// connections that it has, for as long as the latest turn's terms are the same.
func (n *network) update(change func()) {
	var unused []*route
	n.mu.Lock()
	change()
	n.routes = slices.DeleteFunc(n.routes, func(r *route) bool {
		stays := r == n.latest || r.name != "" || r.connections > 0 && n.latest != nil && sameTerms(r.terms, n.latest.terms)
		if !stays {
			unused = append(unused, r)
		}
		return !stays
	})
	n.mu.Unlock()
	for _, r := range unused {
		_ = r.gateway.Close() // It records its own failures.
		r.cut()
	}
}

// running returns the routes of the concurrent turns.
func (n *network) running() []*route {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.routes), func(r *route) bool { return r.name == "" })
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

func reachesNothing(g *sluicev1.Grant) bool {
	return len(g.Hosts)+len(g.Repositories)+len(g.Secrets) == 0 && !g.Packages
}

// sameJudge reports whether the calls of two turns are judged by the same rules.
func sameJudge(a, b *sluicev1.Result) bool {
	return a.PolicyRevision == b.PolicyRevision && a.Caller == b.Caller
}

func sameTerms(a, b *sluicev1.Result) bool {
	return sameJudge(a, b) && proto.Equal(reach(a.Grant), reach(b.Grant))
}

// asksNothing reports whether a turn only moves files, or saves or extends the session.
func asksNothing(request *sluicev1.Request, inherited int) bool {
	return !hasProgram(request) && request.Repo == nil && len(request.Network)+len(request.Packages) == 0 && len(request.Secrets) == inherited
}

// isJudgedAs reports whether the latest route is open, and under the same rules as a turn.
func (n *network) isJudgedAs(turn *sluicev1.Result) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.latest != nil && n.latest.open.Err() == nil && sameJudge(n.latest.terms, turn)
}

// checkSharing refuses a turn whose access differs from that of one that is running, unless policy has let both share.
// Nothing inside a sandbox keeps one's processes from the other's route.
func (n *network) checkSharing(turn *sluicev1.Result) *refusal.Error {
	for _, running := range n.running() {
		other := running.terms
		alike := sameTerms(turn, other) || reachesNothing(turn.Grant) && reachesNothing(other.Grant)
		if !alike && (!turn.Grant.SharedNetwork || !other.Grant.SharedNetwork) {
			return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "shared-network",
				"turn %d (id %s) is running with other network access or secrets, or for another caller or policy revision, and "+
					"policy does not grant `shared_network` to both: ask for the same, end that turn first, or use another session",
				other.Turn, other.Id)
		}
	}
	return nil
}

// follow puts the network under a turn's grant, and gives the turn its gateway. Call leave when the turn has ended.
func (n *network) follow(life context.Context, r *run, inherited int) (leave func(), err error) {
	n.mu.Lock()
	before := n.latest
	isTaken := before != nil && before.name != ""
	n.mu.Unlock()
	result, exec := r.x.Result, r.calls.execution()
	idle := asksNothing(r.request, inherited)
	kept := n.isJudgedAs(result) && (idle || sameTerms(before.terms, result))
	if kept && isTaken && idle {
		r.gateway = before.gateway
		return func() {}, nil
	}
	way := before
	if kept && !isTaken && !r.request.Concurrent {
		r.calls.cutWith(way.cut)
		way.gateway.Renew()
		way.turn.Store(&exec)
	} else if way, err = n.open(life, r, exec, before); err != nil {
		return func() {}, err
	}
	if before != nil && !isTaken {
		r.calls.inherit(before.calls)
	}
	r.gateway, way.calls = way.gateway, r.calls
	return func() {
		if way.gateway.Settle(settleWait) {
			r.calls.noteTunnel()
		}
		n.update(func() {
			if r.request.Concurrent {
				way.name = ""
			}
		})
	}, nil
}

// open makes a new route the latest. If it cannot, there is none.
func (n *network) open(life context.Context, r *run, exec egress.Execution, before *route) (*route, error) {
	result := r.x.Result
	if refused := n.checkSharing(result); refused != nil { // The route that the turn would have kept has been cut since it was checked.
		return nil, refused
	}
	way := &route{terms: &sluicev1.Result{
		Id: result.Id, Turn: result.Turn, PolicyRevision: result.PolicyRevision, Caller: result.Caller, Grant: result.Grant,
	}}
	if r.request.Concurrent {
		way.name = fmt.Sprint("turn-", result.Turn)
	}
	way.open, way.cut = context.WithCancel(life)
	way.turn.Store(&exec)
	lasting := way.execution(exec)
	r.withState(func(state *innerv1.SessionState) { lasting.Authority = state.Authority })
	if before != nil {
		lasting.Beside = before.gateway
	}
	var err error
	if way.gateway, err = r.Gateway.Open(way.open, lasting); err != nil {
		way.cut()
		n.update(func() { n.latest = nil })
		return nil, err
	}
	r.calls.cutWith(way.cut)
	n.update(func() { n.latest, n.routes = way, append(n.routes, way) })
	authority, err := way.gateway.Authority()
	if err != nil {
		n.update(func() { n.latest, way.name = nil, "" })
		return nil, err
	}
	r.withState(func(state *innerv1.SessionState) { state.Authority = authority })
	return way, nil
}

// execution describes the route to the gateway. Whichever turn has the route then deals with each call.
func (r *route) execution(first egress.Execution) egress.Execution {
	return egress.Execution{
		Tenant: first.Tenant, ID: first.ID, Grant: first.Grant, Lasting: true, Name: r.name,
		Judge: func(ctx context.Context, call access.Call) ([]string, error) { return r.turn.Load().Judge(ctx, call) },
		Inspect: func(ctx context.Context, destination, path string, content io.Reader) (egress.Verdict, error) {
			return r.turn.Load().Inspect(ctx, destination, path, content)
		},
		Locate: func(ctx context.Context, path string, text []byte) ([]scan.Finding, func([]scan.Finding), error) {
			return r.turn.Load().Locate(ctx, path, text)
		},
		Metered: func(ctx context.Context, work func(context.Context) error) error {
			return r.turn.Load().Metered(ctx, work)
		},
		Sift:     func(ctx context.Context, texts [][]byte) ([]bool, error) { return r.turn.Load().Sift(ctx, texts) },
		Announce: func(record egress.Record) error { return r.turn.Load().Announce(record) },
		Record:   func(record egress.Record) { r.turn.Load().Record(record) },
		OnSecret: func(class, value string) { r.turn.Load().OnSecret(class, value) },
	}
}

// files returns a gateway's files. The turns that are running read the same paths, so each file also has what they need
// of it. These are lists of certificates and of settings, which can be joined.
func (n *network) files(gateway *egress.Session) []egress.File {
	files := gateway.Files()
	for _, running := range n.running() {
		for _, needed := range running.gateway.Files() {
			i := slices.IndexFunc(files, func(f egress.File) bool { return f.Path == needed.Path })
			if i >= 0 && !bytes.Contains(files[i].Content, needed.Content) {
				files[i].Content = slices.Concat(needed.Content, files[i].Content)
			}
		}
	}
	return files
}

// close cuts every connection, and refuses new ones.
func (n *network) close() {
	n.update(func() {
		n.latest = nil
		for _, r := range n.routes {
			r.name = ""
		}
	})
}
