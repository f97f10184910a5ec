// Package release is dispatch's side of the DLP stage. Every byte and string
// that a sandbox chose goes through a [Client] before it is shown or stored.
//
// The secrets that the worker holds are masked here, by value, so that they are
// never in a NATS message. All else is decided by the DLP stage.
package release

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var (
	// ErrBlocked means that policy blocked something that was found.
	ErrBlocked = errors.New("blocked by policy")
	// ErrUnavailable means that the DLP stage gave no decision, so nothing was released.
	ErrUnavailable = errors.New("the DLP stage gave no decision")
)

// A Client serves one attempt of one execution. It is safe for concurrent use.
type Client struct {
	// Known holds the secret values that the worker has for the execution, or for its session.
	Known *known.Set

	conn    *nats.Conn
	entry   *sluicev1.Entry
	timeout time.Duration
	halt    func(error)
	// unpacker holds the one budget for all that the execution has opened.
	unpacker  *unpack.Unpacker
	allowance *allowance

	mu     sync.Mutex
	found  []*sluicev1.Detection
	waited time.Duration
	failed error
}

// readerStart is what a document reader may need to compile itself, the first time on a host.
const readerStart = 20 * time.Second

// NewClient returns a client that waits for a silent DLP stage for as long as timeout.
// It calls halt when the run must stop: at a block, or when the stage is gone.
func NewClient(conn *nats.Conn, entry *sluicev1.Entry, secrets *known.Set, timeout time.Duration, halt func(error)) *Client {
	allowance := newAllowance(entry.GetResult().GetGrant())
	return &Client{
		Known:     secrets,
		conn:      conn,
		entry:     proto.CloneOf(entry),
		timeout:   timeout,
		halt:      halt,
		unpacker:  unpack.New(unpack.Limits{Tenant: entry.Tenant, CPU: min(allowance.limit+readerStart, unpack.DefaultCPU)}),
		allowance: allowance,
	}
}

// Aside returns a client for a scan that is no part of the run. Its failures go to halt, and it spends none of the run's time.
func (c *Client) Aside(halt func(error)) *Client {
	return NewClient(c.conn, c.entry, c.Known, c.timeout, halt)
}

// Report adds what was found, and the time that it took, to a result.
func (c *Client) Report(result *sluicev1.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result.Timings.DlpMs = pipeline.Milliseconds(c.waited)
	for _, found := range c.found {
		if found.Action == string(scan.Allow) {
			result.Reported = append(result.Reported, found)
		} else {
			result.Redactions = append(result.Redactions, found)
		}
		if found.Action == string(scan.Block) {
			result.Reasons = append(result.Reasons, pipeline.Reason("dlp", found.Class,
				"%s holds data of class %s, which policy blocks: change the program so that it does not write this",
				found.Place, found.Class))
		}
	}
	warnUninspected(result)
	warnMadeUp(result)
	c.allowance.warn(result)
	c.found = nil // A session's background calls go on being scanned, and must not change the result.
}

// ask sends a request until a replica answers it, and notes what was found.
func (c *Client) ask(ctx context.Context, request *innerv1.ScanRequest) (*innerv1.ScanResponse, error) {
	if err := c.checkAllowance(ctx); err != nil {
		return nil, err
	}
	result := c.entry.Result
	request.Tenant = c.entry.Tenant
	request.Id = result.Id
	request.PolicyRevision = result.PolicyRevision
	request.Caller, request.User, request.Labels = result.Caller, result.User, result.Labels
	request.AcceptedUnixNano = result.AcceptedAt.AsTime().UnixNano()
	began := time.Now()
	response, err := c.roundTrip(ctx, request)
	c.allowance.spend(time.Duration(response.GetCpuNanos()))

	c.mu.Lock()
	defer c.mu.Unlock()
	c.waited += time.Since(began)
	if err != nil {
		if errors.Is(err, ErrUnavailable) {
			c.failed = err
			c.halt(err)
		}
		return nil, err
	}
	for _, found := range response.Detections {
		found.Destination, found.Place = request.Destination, request.Place
		if !request.Survey && !request.Transcript {
			c.found = detections.Add(c.found, found)
		}
	}
	if response.Blocked {
		c.halt(ErrBlocked)
	}
	return response, nil
}

func (c *Client) roundTrip(ctx context.Context, request *innerv1.ScanRequest) (*innerv1.ScanResponse, error) {
	c.mu.Lock()
	failed := c.failed
	c.mu.Unlock()
	if failed != nil { // Patience is spent once, not again for each string.
		return nil, failed
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	data, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	giveUp := time.Now().Add(c.timeout)
	for wait := c.timeout / 6; ; wait *= 2 {
		msg, err := c.request(ctx, data, min(wait, c.timeout), func() { giveUp = time.Now().Add(c.timeout) })
		response := new(innerv1.ScanResponse)
		if err == nil {
			err = proto.Unmarshal(msg.Data, response)
		}
		switch {
		case err == nil && response.Error == "":
			return response, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil && !response.Temporary:
			return nil, fmt.Errorf("%w: %s", ErrUnavailable, response.Error)
		case time.Now().After(giveUp):
			return nil, errors.Join(ErrUnavailable, err)
		}
		wait = min(wait, c.timeout)
		time.Sleep(50 * time.Millisecond)
	}
}

// request sends one request, and waits for its reply until the stage has been silent for so long. It calls alive
// at each heartbeat, which a stage sends while the request waits for its turn or is being scanned.
func (c *Client) request(ctx context.Context, data []byte, silence time.Duration, alive func()) (*nats.Msg, error) {
	replies, err := c.conn.SubscribeSync(c.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer replies.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.
	request := &nats.Msg{Subject: pipeline.ScanSubject, Reply: replies.Subject, Data: data, Header: nats.Header{}}
	request.Header.Set(pipeline.HeartbeatHeader, (silence / 5).String())
	if err := c.conn.PublishMsg(request); err != nil {
		return nil, err
	}
	for {
		try, cancel := context.WithTimeout(ctx, silence)
		msg, err := replies.NextMsgWithContext(try)
		cancel()
		if err != nil || msg.Header.Get(pipeline.HeartbeatHeader) == "" {
			return msg, err
		}
		alive()
	}
}

// judge has policy decide on what dispatch found by itself.
func (c *Client) judge(ctx context.Context, destination, place string, found ...*sluicev1.Detection) ([]*sluicev1.Detection, error) {
	if len(found) == 0 {
		return nil, nil
	}
	response, err := c.ask(ctx, &innerv1.ScanRequest{Destination: destination, Place: place, Final: true, Found: found})
	if err == nil && response.Blocked {
		err = ErrBlocked
	}
	return response.GetDetections(), err
}
