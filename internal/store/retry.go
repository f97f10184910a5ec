package store

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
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

// JetStream returns JetStream as the store uses it: a read or write whose reply is lost
// is sent again. On a cluster they also wait out an election, so that callers see what
// one server would show them.
func JetStream(conn *nats.Conn) (jetstream.JetStream, error) { return newRetrying(conn) }

func newRetrying(conn *nats.Conn) (retryingJetStream, error) {
	if !conn.IsConnected() { // Whether it is a cluster cannot be told.
		return retryingJetStream{}, nats.ErrDisconnected
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return retryingJetStream{}, err
	}
	r := retryingJetStream{JetStream: js, writes: new(writeWatch), established: new(atomic.Bool)}
	if Clustered(conn) {
		r.transient = func(err error) bool { return Unavailable(err) || undecided(err) }
		return r, nil
	}
	// While a single server is down, nothing can take its place, so callers are told at once.
	r.transient = func(err error) bool {
		return conn.IsConnected() && (errors.Is(err, context.DeadlineExceeded) || r.established.Load() && reopening(err))
	}
	return r, nil
}

// reopening reports whether an error is one that a stream gives while the embedded server opens it again.
func reopening(err error) bool {
	return errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) ||
		errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrBucketNotFound)
}

// Unavailable reports whether an error says only that no leader could be reached.
func Unavailable(err error) bool {
	const noLeader, noPeers, noResources = 10008, 10005, 10023
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusTooManyRequests || api.ErrorCode == noLeader ||
			api.ErrorCode == noPeers || api.ErrorCode == noResources
	}
	for _, cause := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, jetstream.ErrNoStreamResponse,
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

// retry calls try until it succeeds, fails with an error that is not transient, or runs out of time.
func retry[T any](ctx context.Context, transient func(error) bool, try func(context.Context) (T, error)) (T, error) {
	for began, pause := time.Now(), 5*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, attemptTime)
		value, err := try(bounded)
		cancel()
		if err == nil || !transient(err) || time.Since(began) > retryFor {
			return value, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return value, err
		}
	}
}

// A retryingJetStream repeats requests, so a write can meet its own earlier try. A
// compare-and-swap then reports a conflict, and its caller must check whose write is
// stored. Any other write is stored twice unless it has a message id.
type retryingJetStream struct {
	jetstream.JetStream
	transient func(error) bool
	writes    *writeWatch
	// established is set once the streams are known to exist, so that one that is missing will be back.
	established *atomic.Bool
}

func (r retryingJetStream) Publish(
	ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt,
) (*jetstream.PubAck, error) {
	return r.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: data}, options...)
}

func (r retryingJetStream) PublishMsg(ctx context.Context, msg *nats.Msg, options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return retry(ctx, r.transient, watched(ctx, r.writes, msg.Subject, func(ctx context.Context) (*jetstream.PubAck, error) {
		return r.JetStream.PublishMsg(ctx, msg, options...)
	}))
}

func (r retryingJetStream) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := r.JetStream.Stream(ctx, name)
		if err != nil {
			return nil, err
		}
		// With no leader a replica answers, from what it has.
		if group := stream.CachedInfo().Cluster; group != nil && group.Leader == "" && Clustered(r.Conn()) {
			return nil, jetstream.ErrNoStreamResponse
		}
		return retryingStream{stream, r.transient}, nil
	})
}

func (r retryingJetStream) KeyValue(ctx context.Context, name string) (jetstream.KeyValue, error) {
	bucket, err := retry(ctx, r.transient, func(ctx context.Context) (jetstream.KeyValue, error) { return r.JetStream.KeyValue(ctx, name) })
	return retryingBucket{bucket, r.transient}, err
}

type retryingStream struct {
	jetstream.Stream
	transient func(error) bool
}

func (r retryingStream) GetMsg(ctx context.Context, seq uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return r.Stream.GetMsg(ctx, seq, options...)
	})
}

func (r retryingStream) GetLastMsgForSubject(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return r.Stream.GetLastMsgForSubject(ctx, subject)
	})
}

// Purge also waits for room, since it has to write and is most wanted when the disk is full.
func (r retryingStream) Purge(ctx context.Context, options ...jetstream.StreamPurgeOpt) error {
	transient := func(err error) bool { return r.transient(err) || strings.Contains(err.Error(), syscall.ENOSPC.Error()) }
	_, err := retry(ctx, transient, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.Stream.Purge(ctx, options...) })
	return err
}

type retryingBucket struct {
	jetstream.KeyValue
	transient func(error) bool
}

func (r retryingBucket) Get(ctx context.Context, key string) (jetstream.KeyValueEntry, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return r.KeyValue.Get(ctx, key) })
}

func (r retryingBucket) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (uint64, error) { return r.KeyValue.Put(ctx, key, value) })
}

func (r retryingBucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return retry(ctx, r.transient, func(ctx context.Context) (uint64, error) { return r.KeyValue.Update(ctx, key, value, revision) })
}
