// Package egress is the gateway between a sandbox and the network. It decides
// on each call, adds the credentials that the sandbox never holds, and records
// what happened. Policy, scanning and the audit are the caller's, passed in as
// functions: nothing here may import NATS, Rego or a stage.
//
// A call starts in [Session.Serve] and goes on in forward.go, tunnel.go or git.go.
package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/stages/dispatch/egress/credentials"
	"github.com/sluice-run/sluice/stages/dispatch/egress/dial"
	"github.com/sluice-run/sluice/stages/dispatch/egress/intercept"
)

// An Execution is what the gateway is told of one run. Its functions must all
// be set. They are called from many goroutines, and never after Close returns.
type Execution struct {
	Tenant, ID string
	Grant      Grant
	// Judge is asked about each call that is within the grant. A denial or an
	// error stops the call.
	Judge func(ctx context.Context, call access.Call) (denials []string, err error)
	// Inspect scans content before it leaves. Path, which the sandbox chose,
	// is empty unless the content is a file. An error stops the call.
	Inspect func(ctx context.Context, destination, path string, content io.Reader) (Verdict, error)
	// Locate scans a text file of a push, of which the host may have most already.
	// Only the findings that are passed to report count as leaving.
	Locate func(ctx context.Context, path string, text []byte) (all []scan.Finding, report func([]scan.Finding), err error)
	// Sift reports which of some small texts have a finding.
	Sift func(ctx context.Context, texts [][]byte) ([]bool, error)
	// Metered, if set, does the gateway's own part of a scan, such as reading a push, within the execution's
	// allowance. It returns an error of its own if that is spent.
	Metered func(ctx context.Context, work func(context.Context) error) error
	// Announce is told of each allowed call before the host is first contacted for it. An error stops the call.
	Announce func(Record) error
	// Record is told of each call when it ends, and of each minted token.
	Record func(Record)
	// OnSecret is told each secret value before its first use. Minted and
	// rotated tokens arrive while the program runs.
	OnSecret func(class, value string)
	// Lasting says that the sandbox may be given other grants later. It is set up
	// for them now, since a program reads some settings only when it starts.
	Lasting bool
	// Authority is [Session.Authority] of the session that the sandbox had before, which its programs trust.
	Authority []byte
	// Name, if set, is how the execution's programs tell their calls from others in the sandbox. See [NameOf].
	Name string
	// Beside is another session of the same sandbox, or nil. They share their limits on connections and memory.
	Beside *Session
}

// A Grant is the outer bound of an execution's calls. Its zero value reaches nothing.
type Grant struct {
	Hosts        []Host
	Repositories []Repository
	// Secrets are names. A secret's hosts must be granted too, and are inspected.
	Secrets  []string
	Packages bool
	// MaxBytes bounds traffic in both directions together. Zero means 8 GiB.
	MaxBytes int64
	// MaxConnections bounds the connections open at once. Zero means 128.
	MaxConnections int
	// MaxCalls bounds calls, allowed or not, and so the records. Zero means 10,000.
	MaxCalls int
}

// A Host grants host[:port] or *.domain[:port]; no port means 80 and 443.
type Host struct {
	Pattern string
	// Inspect ends TLS at the gateway. Without it TLS is an uninspected tunnel.
	Inspect bool
}

// A Repository grants fetching, and pushing to at most one branch.
type Repository struct {
	URL         string
	PushBranch  string
	PullRequest bool
	// Prefix grants fetching every repository below URL, as submodules need.
	Prefix bool
}

// The destinations that are given to [Execution.Inspect].
const (
	ToGitPush     = "git-push"
	ToRequest     = "request"
	ToPullRequest = "pull-request"
)

// A Verdict is the outcome of a scan. The gateway never alters content, so
// anything that should be masked must be refused.
type Verdict struct {
	Refused  bool
	Findings []Finding
}

// A Finding counts what was found of one class. Its Action is "allow" when it
// is no reason to refuse.
type Finding struct {
	Class, Action string
	Count         int
}

// The rules under which a call is refused or fails.
const (
	RuleGrant    = "grant"
	RulePolicy   = "policy"
	RuleAddress  = "address"
	RuleDLP      = "dlp"
	RuleLimit    = "limit"
	RuleProtocol = "protocol"
	RuleAudit    = "audit"
	// RuleUpstream marks a call that nothing refused, but that failed.
	RuleUpstream = "upstream"
)

// A Record tells of one call or, when Credential is set, of a minted token.
// Its strings hold text that the sandbox chose.
type Record struct {
	Call access.Call
	// ID is the same in a call's announcement and in its record. It is empty if the call was not announced.
	ID      string
	Allowed bool
	// Rule and Reason say why a call was refused, or why an allowed one failed.
	Rule, Reason string
	// Status is the host's HTTP status, if it gave one.
	Status int
	// BytesIn went to the sandbox, and BytesOut came from it.
	BytesIn, BytesOut int64
	Uninspected       bool
	// Warnings should reach the caller although the call was allowed.
	Warnings   []string
	Credential *credentials.Event
}

// Options replace the gateway's view of the network. The zero value is the system's.
type Options struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
}

// A Gateway serves any number of executions. It is safe for concurrent use.
type Gateway struct {
	*settings
	dialer *dial.Dialer
	// privateCA holds the operator's authorities, as PEM.
	privateCA []byte
}

// New checks the configuration. It reads no secret and makes no connection.
func New(config Config, options Options) (*Gateway, error) {
	set, err := config.compile()
	if err != nil {
		return nil, err
	}
	g := &Gateway{settings: set, dialer: &dial.Dialer{Rules: set.network, Resolve: dial.SystemResolve, Connect: dial.SystemConnect}}
	if options.Resolve != nil {
		g.dialer.Resolve = options.Resolve
	}
	if options.Dial != nil {
		g.dialer.Connect = options.Dial
	}
	if config.Egress.CAFile != "" {
		if err := g.trust(config.Egress.CAFile); err != nil {
			return nil, fmt.Errorf("egress.ca_file: %w", err)
		}
	}
	for _, x := range set.indexes {
		if x.aptKey, err = x.apt.readKey(); err != nil {
			return nil, err
		}
	}
	// Tokens are revoked after a session's connections are cut, so the API has its own.
	apiClient := credentials.HTTPClient(g.dialer.Transport(true))
	for _, host := range set.gitHosts {
		if host.api != nil {
			host.api.HTTP = apiClient
		}
	}
	return g, nil
}

func (g *Gateway) trust(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	g.privateCA, g.dialer.Roots = intercept.Certificates(data), roots
	if !roots.AppendCertsFromPEM(g.privateCA) {
		return errors.New("the file holds no certificate in PEM form")
	}
	return nil
}
