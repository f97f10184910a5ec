package store

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// retryFor outlasts an election, and a move of the connection to another node.
	retryFor = 40 * time.Second
	// attemptTime bounds one try, since a request that meets a change of leader is never answered.
	attemptTime = 4 * time.Second
)

// Clustered reports whether a connection is to a node of a cluster.
func Clustered(conn *nats.Conn) bool { return conn.ConnectedClusterName() != "" }

// JetStream returns JetStream as the store uses it. On a cluster its reads and writes
// wait out an election, so that callers see what one server would show them.
func JetStream(conn *nats.Conn) (jetstream.JetStream, error) {
	if !conn.IsConnected() { // Whether it is a cluster cannot be told.
		return nil, nats.ErrDisconnected
	}
	js, err := jetstream.New(conn)
	if err != nil || !Clustered(conn) {
		return js, err
	}
	return retryingJetStream{js}, nil
}

// Unavailable reports whether an error says only that no leader could be reached.
func Unavailable(err error) bool {
	const noLeader, noPeers, noResources = 10008, 10005, 10023
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusTooManyRequests || api.ErrorCode == noLeader || api.ErrorCode == noPeers || api.ErrorCode == noResources
	}
	for _, cause := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected, nats.ErrReconnectBufExceeded, jetstream.ErrNoStreamResponse,
	} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

// undecided reports whether a write was refused because a rival, or its own earlier
// try, is still being replicated. That one may yet fail.
func undecided(err error) bool {
	const duplicateInFlight = 10158
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant || api.ErrorCode == duplicateInFlight)
}

func retry[T any](ctx context.Context, try func(context.Context) (T, error)) (T, error) {
	for began, pause := time.Now(), 5*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, attemptTime)
		value, err := try(bounded)
		cancel()
		if err == nil || (!Unavailable(err) && !undecided(err)) || time.Since(began) > retryFor {
			return value, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return value, err
		}
	}
}

type retryingJetStream struct{ jetstream.JetStream }

// Publish can meet its own earlier try: a compare-and-set then reports a conflict,
// and any other write is stored twice unless it has a message id.
func (p retryingJetStream) Publish(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return retry(ctx, func(ctx context.Context) (*jetstream.PubAck, error) {
		return p.JetStream.Publish(ctx, subject, data, options...)
	})
}

func (p retryingJetStream) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	return retry(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := p.JetStream.Stream(ctx, name)
		if err != nil {
			return nil, err
		}
		// With no leader a replica answers, from what it has.
		if group := stream.CachedInfo().Cluster; group != nil && group.Leader == "" {
			return nil, jetstream.ErrNoStreamResponse
		}
		return patientStream{stream}, nil
	})
}

func (p retryingJetStream) KeyValue(ctx context.Context, name string) (jetstream.KeyValue, error) {
	bucket, err := retry(ctx, func(ctx context.Context) (jetstream.KeyValue, error) { return p.JetStream.KeyValue(ctx, name) })
	return patientBucket{bucket}, err
}

type patientStream struct{ jetstream.Stream }

func (p patientStream) GetMsg(ctx context.Context, seq uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return p.Stream.GetMsg(ctx, seq, options...)
	})
}

func (p patientStream) GetLastMsgForSubject(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return p.Stream.GetLastMsgForSubject(ctx, subject)
	})
}

// A patientBucket does not repeat Create or Update, whose callers would take their own write for a rival's.
type patientBucket struct{ jetstream.KeyValue }

func (p patientBucket) Get(ctx context.Context, key string) (jetstream.KeyValueEntry, error) {
	return retry(ctx, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return p.KeyValue.Get(ctx, key) })
}

func (p patientBucket) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return retry(ctx, func(ctx context.Context) (uint64, error) { return p.KeyValue.Put(ctx, key, value) })
}
