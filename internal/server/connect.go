package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// A NATS node that is cut off from the others keeps its clients, and for a while believes that it leads. So
// a stage moves to another node once it has seen no leader with a majority for ten seconds. A slow election
// can cause a needless move.

// open connects under a stage's role, and waits until the streams exist and have leaders.
func (s *Server) open(ctx context.Context, stage string) (*store.Store, error) {
	conn, err := s.connect(ctx, stage)
	if err != nil {
		return nil, err
	}
	s.onClose(func() { _ = conn.FlushTimeout(time.Second); conn.Close() })
	if err := store.CheckServer(conn.ConnectedServerVersion(), conn.MaxPayload()); err != nil && conn.IsConnected() {
		return nil, fmt.Errorf("%s will not do: %w", s.Remote, err)
	}
	if s.embedded == nil && !conn.AuthRequired() {
		s.Log.Warn("the NATS server has no accounts, so any client of it can read and change everything", "stage", stage)
	}
	clustered := store.Clustered(conn)
	if clustered {
		s.background(func(ctx context.Context) { s.avoidIsolation(ctx, stage, conn) })
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case err := <-s.violations:
			cancel(fmt.Errorf("this login may not act as the %s stage: give --credentials with that stage's login; "+
				"after an upgrade, run `sluice cluster renew`: %w", stage, err))
		case <-ctx.Done():
		}
	}()
	for said := ""; ; time.Sleep(200 * time.Millisecond) {
		st, err := s.tryOpen(ctx, stage, conn)
		var awaited string
		switch {
		case err == nil:
			s.onClose(st.Close)
			s.monitor.stores = append(s.monitor.stores, st)
			return st, nil
		case ctx.Err() != nil:
		case errors.Is(err, jetstream.ErrStreamNotFound),
			errors.Is(err, jetstream.ErrBucketNotFound), errors.Is(err, jetstream.ErrKeyNotFound):
			awaited = "waiting for an admission stage to create the streams"
		case clustered && store.Unavailable(err):
			awaited = "waiting for the NATS cluster to have its nodes and leaders"
		}
		if awaited == "" {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		if said != awaited {
			said = awaited
			s.Log.Info(awaited, "cause", err)
		}
	}
}

// connect waits for a server that is not up yet, so that processes can start in any order.
func (s *Server) connect(ctx context.Context, stage string) (*nats.Conn, error) {
	options := []nats.Option{
		nats.Name("sluice " + stage), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(), nats.ErrorHandler(s.natsError),
	}
	if s.embedded != nil {
		return s.embedded.Connect(stage, options...)
	}
	options = append(options, nats.PingInterval(3*time.Second), nats.MaxPingsOutstanding(3),
		nats.ReconnectJitter(100*time.Millisecond, 250*time.Millisecond),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			s.Log.Info("connected to NATS again", "stage", stage, "node", conn.ConnectedServerName())
		}))
	for try := 0; ; try++ {
		conn, err := s.Remote.Connect(stage, options...)
		if !broker.Unreachable(err) {
			return conn, err
		}
		if try%60 == 0 {
			s.Log.Warn("waiting for NATS", "cause", err)
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (s *Server) tryOpen(ctx context.Context, stage string, conn *nats.Conn) (*store.Store, error) {
	if stage == broker.Admission && s.embedded == nil {
		err := store.Create(ctx, conn, store.Layout{Replicas: s.Config.NATS.Replicas})
		if errors.Is(err, nats.ErrNoResponders) {
			err = fmt.Errorf("%w (the NATS server needs JetStream)", err)
		}
		if err != nil {
			return nil, err
		}
	}
	st, err := store.Open(ctx, conn)
	if err == nil && (stage == broker.Dispatch || stage == broker.DLP) {
		if _, err = st.FingerprintKey(ctx); err != nil { // This key is created last, so once it exists all the streams do.
			st.Close()
		}
	}
	return st, err
}

// avoidIsolation moves a connection to another node when its own cannot reach the
// journal's leader. A node that is cut off from the others still answers pings.
func (s *Server) avoidIsolation(ctx context.Context, stage string, conn *nats.Conn) {
	const interval, tolerated = 2 * time.Second, 10 * time.Second
	js, _ := jetstream.New(conn) // Only an option can be wrong.
	for tick, reached := time.Tick(interval), time.Now(); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		bounded, cancel := context.WithTimeout(ctx, interval)
		journal, err := js.Stream(bounded, pipeline.JournalStream)
		cancel()
		switch {
		case err == nil && hasQuorum(journal.CachedInfo().Cluster), err != nil && !store.Unavailable(err), !conn.IsConnected():
			reached = time.Now()
		case time.Since(reached) > tolerated:
			s.Log.Warn("this NATS node reaches no leader; trying another", "stage", stage, "node", conn.ConnectedServerName())
			_, reached = conn.ForceReconnect(), time.Now()
		}
	}
}

// hasQuorum reports whether a stream has a leader that hears from a majority. A leader that is cut off takes long
// to step down.
func hasQuorum(group *jetstream.ClusterInfo) bool {
	if group == nil {
		return true
	}
	heard := 1
	for _, peer := range group.Replicas {
		if peer.Active < 4*time.Second && !peer.Offline {
			heard++
		}
	}
	return group.Leader != "" && 2*heard > len(group.Replicas)+1
}

// checkExposure refuses to offer the API and the console to the network when nobody could log in to them.
func (s *Server) checkExposure(admission *store.Store) error {
	host, _, err := net.SplitHostPort(s.HTTP)
	switch {
	case err != nil || broker.IsLoopback(host):
	case s.embedded != nil && !s.Config.HasUsers() && len(s.Config.Operators) == 0:
		return fmt.Errorf("--http %s is open to the network, and there are no logins: "+
			"listen on 127.0.0.1, or add users under `tenants` in the configuration", s.HTTP)
	case s.embedded == nil && admission != nil && !admission.Conn.AuthRequired():
		return fmt.Errorf("--http %s is open to the network, and %s asks for no login: "+
			"listen on 127.0.0.1, or set it up with `sluice cluster init`", s.HTTP, s.Remote)
	}
	return nil
}

func (s *Server) natsError(_ *nats.Conn, _ *nats.Subscription, err error) {
	s.Log.Warn("NATS reported an error", "error", err)
	if errors.Is(err, nats.ErrPermissionViolation) {
		select {
		case s.violations <- err:
		default:
		}
	}
}
