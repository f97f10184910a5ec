package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/intercept"
)

const (
	revokeTimeout = 15 * time.Second
	// bodiesAtOnce is how many request bodies of the largest size a session holds.
	bodiesAtOnce = 4
)

// A Session is the gateway as one execution sees it. It is safe for concurrent use.
type Session struct {
	gateway *Gateway
	exec    Execution
	ctx     context.Context
	cancel  context.CancelFunc

	// The grant, parsed. None of it changes after Open.
	inspected, tunneled target.Patterns
	repositories        []repositoryGrant
	secrets             []*secret
	variables           []string
	indexes             []*index
	authority           *intercept.Authority

	*budget
	bytes, calls atomic.Int64
	// underWay counts the calls that are not recorded yet, and recent those of them since Renew.
	underWay atomic.Int64
	recent   atomic.Pointer[atomic.Int64]
	// recording is shared by the calls that have ended and are being recorded.
	recording sync.RWMutex
	values    secretValues

	mu         sync.Mutex
	closed     bool
	transports map[bool]*http.Transport
	remotes    map[target.Repository]*remote
	downloads  map[string]lfsDownload

	active sync.WaitGroup
	finish func() error
}

// Open starts a session, which lasts until Close or the end of ctx. Its errors
// hold nothing secret. It makes no connection: tokens are minted on first use.
func (g *Gateway) Open(ctx context.Context, exec Execution) (*Session, error) {
	if exec.Judge == nil || exec.Inspect == nil || exec.Announce == nil || exec.Record == nil || exec.OnSecret == nil {
		return nil, errors.New("an execution needs Judge, Inspect, Announce, Record and OnSecret")
	}
	exec.Grant.MaxBytes = cmp.Or(exec.Grant.MaxBytes, 8<<30)
	exec.Grant.MaxConnections = cmp.Or(exec.Grant.MaxConnections, 128)
	exec.Grant.MaxCalls = cmp.Or(exec.Grant.MaxCalls, 10_000)
	s := &Session{gateway: g, exec: exec, values: secretValues{announce: exec.OnSecret}, budget: g.budgetBeside(exec.Beside)}
	s.exec.Beside = nil // Or each session would keep all those before it in memory.
	for _, step := range []func() error{s.grantHosts, s.grantRepositories, s.grantSecrets, s.grantPackages} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if exec.Lasting || len(s.inspected)+len(s.secrets)+len(s.indexes) > 0 {
		var err error
		if s.authority, err = intercept.Continue(exec.Authority); err != nil {
			return nil, err
		}
	}
	s.Renew()
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.finish = sync.OnceValue(s.shutDown)
	return s, nil
}

func (s *Session) grantHosts() error {
	for _, host := range s.exec.Grant.Hosts {
		pattern, err := target.ParsePattern(host.Pattern)
		switch {
		case err != nil:
			return fmt.Errorf("a granted host: %w", err)
		case host.Inspect:
			s.inspected = append(s.inspected, pattern)
		default:
			s.tunneled = append(s.tunneled, pattern)
		}
	}
	return nil
}

func (s *Session) grantRepositories() error {
	for _, r := range s.exec.Grant.Repositories {
		grant, err := parseRepositoryGrant(r)
		if err != nil {
			return fmt.Errorf("a granted repository: %w", err)
		}
		s.repositories = append(s.repositories, grant)
	}
	return nil
}

func (s *Session) grantSecrets() error {
	for _, name := range s.exec.Grant.Secrets {
		i := slices.IndexFunc(s.gateway.secrets, func(c *secret) bool { return c.Name == name && access.Serves(c.Tenants, s.exec.Tenant) })
		if i < 0 {
			return fmt.Errorf("this worker has no secret named %q for tenant %s; add it under secrets in the configuration",
				name, s.exec.Tenant)
		}
		secret := s.gateway.secrets[i]
		value, err := s.readSecret(secret)
		if err != nil {
			// This is the worker's fault and no refusal: another worker may be able to read the secret.
			return errors.New(err.Error())
		}
		if !secret.Variable {
			s.secrets, value = append(s.secrets, secret), "sluice-placeholder"
		}
		s.variables = append(s.variables, name+"="+value)
	}
	return nil
}

func (s *Session) grantPackages() error {
	if !s.exec.Grant.Packages {
		return nil
	}
	s.indexes = slices.DeleteFunc(slices.Clone(s.gateway.indexes), func(x *index) bool { return !access.Serves(x.tenants, s.exec.Tenant) })
	return nil
}

// HasIndex reports whether the session reaches an index of a kind, "pip" or "npm".
func (s *Session) HasIndex(kind string) bool {
	return slices.ContainsFunc(s.indexes, func(x *index) bool { return x.kind == kind })
}

// enter notes work that Close must wait for. After true, call s.active.Done.
func (s *Session) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.active.Add(1)
	}
	return !s.closed
}

// transport returns the session's own pool, so that executions share no connection.
func (s *Session) transport(named bool) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transports == nil {
		s.transports = map[bool]*http.Transport{true: s.gateway.dialer.Transport(true), false: s.gateway.dialer.Transport(false)}
	}
	return s.transports[named]
}

// Close cuts every connection, delivers the last records and revokes the
// tokens that were minted. It may be called twice.
func (s *Session) Close() error { return s.finish() }

func (s *Session) shutDown() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.cancel()
	s.active.Wait()
	for _, t := range s.transports {
		t.CloseIdleConnections()
	}
	if len(s.remotes) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), revokeTimeout)
	defer cancel()
	var errs []error
	for _, r := range s.remotes {
		if r.lease != nil {
			errs = append(errs, r.lease.Close(ctx))
		}
	}
	return errors.Join(errs...)
}
