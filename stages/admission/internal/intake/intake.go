// Package intake serves the subjects that clients use. It validates requests,
// accepts them into the journal, and reads results back out. It runs beside the
// admission stage, holds no state, and imports no stage.
package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/results"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

// Config is what the server works with.
type Config struct {
	Store    *store.Store
	Ledger   *audit.Ledger
	Sessions *sessions.Manager
	// Languages returns the languages of a template.
	Languages func(ctx context.Context, template string) ([]sandboxes.Language, error)
	// AdmitFileOperation has policy judge a file operation as a turn. It fills in the entry, or says why it is denied.
	AdmitFileOperation func(ctx context.Context, operation string, entry *sluicev1.Entry, turn *sluicev1.Request) ([]*sluicev1.Reason, error)
	// Admit asks the live policy about a request that will not run.
	Admit func(context.Context, *sluicev1.Entry, *sluicev1.Request) (policy.Admission, error)
	// MaxBacklog bounds each tenant's executions that have no final result.
	MaxBacklog int
	// MaxUploadMB bounds what each tenant uploads through this replica in a day.
	MaxUploadMB int
	// Kept is how long results are kept.
	Kept     time.Duration
	Observer Observer
	Log      *slog.Logger
}

// An Observer is told what becomes of requests. One replica's is told of each ending.
type Observer interface {
	Accepted(x *pipeline.Execution, header nats.Header)
	Refused(tenant, rule string)
	Ended(x *pipeline.Execution)
}

// A Server answers clients.
type Server struct {
	Config
	requests, endings *rpc.Service
	fileRequests      *rpc.Service
	// waking shares the turn that wakes a session between the file operations that need it.
	waking   singleflight.Group
	draining []*rpc.Service
	shares   shares
	named    namedObjects
	order    *order
	// open ends when those who wait for a result must be answered with what there is.
	open  context.Context
	close context.CancelFunc
}

// Start begins to answer.
func Start(config Config) (f *Server, err error) {
	f = &Server{Config: config, shares: shares{store: config.Store, log: config.Log, uploadBytes: config.MaxUploadMB << 20}}
	f.open, f.close = context.WithCancel(context.Background())
	if f.endings, err = rpc.Serve(f.Store.Conn, pipeline.SeenSubject(pipeline.StepDone, "*", "*"), "front", f.announceEnd); err != nil {
		return nil, err
	}
	if f.order, err = startOrder(f.Store.Conn); err != nil {
		return nil, err
	}
	if f.fileRequests, err = rpc.ServeInOrder(f.Store.Conn, wire.FileSubject("*", "*"), "front", nil, f.begin); err != nil {
		return nil, err
	}
	f.requests, err = rpc.ServeInOrder(f.Store.Conn, wire.Subject("*", "*"), "front", orderedSubjects(), f.begin)
	return f, err
}

// Stop takes no new requests. The work in hand can still be awaited, read, reached and canceled.
func (f *Server) Stop() {
	for _, operation := range []string{"get", "replay", "download", "cancel", "input", "signal", "resize"} {
		if !f.Store.Conn.IsConnected() {
			break
		}
		if service, _ := rpc.ServeInOrder(f.Store.Conn, wire.Subject("*", operation), "front", nil, f.begin); service != nil {
			f.draining = append(f.draining, service)
		}
	}
	f.requests.Stop()
	f.fileRequests.Stop()
}

// Close answers everyone who is still waiting.
func (f *Server) Close() {
	f.close()
	var waiting sync.WaitGroup
	for _, service := range append(f.draining, f.requests, f.fileRequests, f.endings) {
		waiting.Go(service.Wait)
	}
	waiting.Wait()
	f.order.close()
	f.shares.flush()
}

// A call is one message from a client. Its tenant comes from the subject, which
// is the only one that the client's account imports.
type call struct {
	context.Context
	tenant, caller string
	share          *share
	format         wire.Format
	msg            *nats.Msg
	// place is nil unless the call names a session or a running execution.
	place *place
	// release lets go of the call's body, its share of memory and its place in a session's line.
	release func()
}

// read decodes the call's body.
func (c call) read(m proto.Message) error {
	if len(c.msg.Data) > request.MaxBytes {
		return invalid(fmt.Errorf("the request is %d bytes, and the limit is %d: send large files with `upload`",
			len(c.msg.Data), request.MaxBytes))
	}
	return invalid(c.format.Unmarshal(c.msg.Data, m))
}

func refuse(status sluicev1.Status, rule, format string, args ...any) error {
	return refusal.New(status, pipeline.StepAdmission, rule, format, args...)
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return refuse(sluicev1.Status_STATUS_INVALID, "invalid", "%v", err)
}

type operation func(*Server, call) (proto.Message, error)

var operations = map[string]operation{
	"run": (*Server).run, "submit": (*Server).submit, "get": (*Server).get, "cancel": (*Server).cancel,
	"list": (*Server).list, "replay": (*Server).replay, "upload": (*Server).upload, "download": (*Server).download,
	"close": (*Server).closeSession, "sessions": (*Server).listSessions, "snapshots": (*Server).listSnapshots, "discard": (*Server).discard,
	"inventory": (*Server).listObjects, "delete": (*Server).deleteObject,
	"volumes": (*Server).listVolumes, "drop": (*Server).dropVolume,
	"input": (*Server).input, "signal": (*Server).signal, "resize": (*Server).resize, "processes": (*Server).listProcesses,
}

// begin gives a call its place among the turns of its session, if it names one.
func (f *Server) begin(msg *nats.Msg) (answer func()) {
	here := msg.Sub.Queue != ""
	p := f.order.join(msg, here)
	if !here {
		return nil
	}
	return func() { f.answer(msg, p) }
}

func (f *Server) answer(msg *nats.Msg, p *place) {
	c := call{Context: context.Background(), format: wire.FormatOf(contentType(msg.Header)), msg: msg, place: p}
	reply, err := f.serve(c)
	if err != nil {
		reply = f.refusalOf(reply, err, msg.Subject)
	}
	if msg.Reply == "" {
		return
	}
	var data []byte
	fits := func() bool {
		data, err = c.format.Marshal(reply)
		return int64(len(data)) < f.Store.Conn.MaxPayload()-store.Headroom
	}
	if result, ok := reply.(*sluicev1.Result); !fits() && ok {
		results.Fit(result, fits)
	}
	if err == nil {
		err = msg.RespondMsg(&nats.Msg{Data: data, Header: nats.Header{"Content-Type": {string(c.format)}}})
	}
	if err != nil {
		f.Log.Warn("cannot reply", "subject", msg.Subject, "error", err)
	}
}

func (f *Server) serve(c call) (reply proto.Message, err error) {
	defer rpc.Recover(&err)
	defer f.order.leave(c.place)
	tokens := strings.SplitN(c.msg.Subject, ".", 4)
	c.tenant = tokens[2]
	serve := operations[tokens[3]]
	if serve == nil {
		return nil, invalid(fmt.Errorf("there is no operation %s: %s",
			suggest.Quote(tokens[3]), suggest.Hint(tokens[3], slices.Sorted(maps.Keys(operations)))))
	}
	if c.caller, err = rpc.Caller(c.msg); err != nil {
		return nil, invalid(err)
	}
	if err := request.CheckName("the tenant", c.tenant); err != nil {
		return nil, invalid(err)
	}
	c.share = f.shares.of(c.tenant)
	leaveShare, ok := c.share.enter(tokens[3], len(c.msg.Data))
	if !ok {
		return f.busy(c, tokens[3], fmt.Sprintf("unanswered calls already hold %d MB", largeCallBytes>>20))
	}
	c.release = sync.OnceFunc(func() {
		c.msg.Data = nil
		leaveShare()
		f.order.leave(c.place)
	})
	defer c.release()
	c.place.await()
	return serve(f, c)
}

// refusalOf words an error for the client. An operation that is answered with a
// result returns an empty one beside its error.
func (f *Server) refusalOf(reply proto.Message, err error, subject string) proto.Message {
	refused := refusal.New(sluicev1.Status_STATUS_NOT_FOUND, pipeline.StepAdmission, "not-found",
		"nothing of that name is stored for this tenant; it may have expired")
	if errors.Is(err, rpc.ErrPanic) {
		refused = refusal.New(sluicev1.Status_STATUS_ERROR, pipeline.StepAdmission, "internal", "%v", err)
	} else if !errors.As(err, &refused) && !errors.Is(err, store.ErrNotFound) {
		f.Log.Error("cannot serve a request", "subject", subject, "error", err)
		refused = refusal.New(sluicev1.Status_STATUS_ERROR, pipeline.StepAdmission, "unavailable",
			"Sluice cannot reach its storage: send the same request again, with the same id")
	}
	var retryAfter *durationpb.Duration
	if refused.RetryAfter > 0 {
		retryAfter = durationpb.New(refused.RetryAfter)
	}
	if result, ok := reply.(*sluicev1.Result); ok {
		result.RetryAfter = cmp.Or(result.RetryAfter, retryAfter)
		result.Status = refused.Status
		result.ExitCode = -1
		result.Reasons = []*sluicev1.Reason{refused.Reason()}
		return result
	}
	return &sluicev1.Refusal{Status: refused.Status, Reasons: []*sluicev1.Reason{refused.Reason()}, RetryAfter: retryAfter}
}

func contentType(header nats.Header) string {
	for name, values := range header {
		if strings.EqualFold(name, "Content-Type") && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}
