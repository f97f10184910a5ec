// Package dlp is the last gate: it scans what comes out of a sandbox, has Rego
// decide on each finding, and publishes the part that is safe.
//
// It holds no state. Dispatch sends the bytes not yet released with the cursor
// of the reply before, so any replica can answer any request, and raw output
// never reaches a disk. It imports no other stage.
package dlp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Config is what the stage works with.
type Config struct {
	Store    *store.Store
	Policies *policy.Cache
	// Observe, if set, is told of each request and its answer.
	Observe func(request *innerv1.ScanRequest, response *innerv1.ScanResponse, began time.Time)
	Log     *slog.Logger
}

type stage struct {
	Config
	key []byte
}

// Start answers scan requests until stop is called, which waits for those in hand.
func Start(ctx context.Context, config Config) (stop func(), err error) {
	key, err := config.Store.FingerprintKey(ctx)
	if err != nil {
		return nil, err
	}
	s := &stage{config, key}
	// Each run has few requests out at once, so dispatch's slots bound the work here.
	service, err := rpc.Serve(config.Store.Conn, pipeline.ScanSubject, "dlp", func(msg *nats.Msg) { s.answer(context.WithoutCancel(ctx), msg) })
	if err != nil {
		return nil, err
	}
	return service.Wait, nil
}

func (s *stage) answer(ctx context.Context, msg *nats.Msg) {
	request, began := new(innerv1.ScanRequest), time.Now()
	err := proto.Unmarshal(msg.Data, request)
	var response *innerv1.ScanResponse
	if err == nil {
		response, err = s.release(ctx, request)
	}
	if err != nil {
		s.Log.Warn("nothing was released", "tenant", request.Tenant, "id", request.Id, "error", err)
		response = &innerv1.ScanResponse{Error: err.Error(), Temporary: errors.As(err, new(temporary))}
	}
	if s.Observe != nil {
		s.Observe(request, response, began)
	}
	data, err := proto.Marshal(response)
	if err == nil {
		err = msg.Respond(data)
	}
	if err != nil {
		s.Log.Warn("cannot answer a scan request", "tenant", request.Tenant, "id", request.Id, "error", err)
	}
}

// temporary marks a fault of the store, which another try may not meet.
type temporary struct{ error }

func (s *stage) release(ctx context.Context, request *innerv1.ScanRequest) (response *innerv1.ScanResponse, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The value of a panic could hold raw output.
			err = fmt.Errorf("the scanner failed with a %T", cause)
		}
	}()
	compiled, err := s.Policies.Get(ctx, request.PolicyRevision)
	if err != nil {
		return nil, temporary{err}
	}
	origin := policy.Origin{Tenant: request.Tenant, Caller: policy.Caller{Name: request.Caller}, Time: time.Unix(0, request.AcceptedUnixNano)}
	decide := compiled.Release(ctx, origin, policy.NewClaims(request.Id, request.User, request.Labels), request.Destination)
	step, afresh, err := advance(compiled.Scanner, request, scan.Options{Key: s.key, Decide: decide})
	if err != nil {
		return nil, err
	}
	response = &innerv1.ScanResponse{Released: step.Out, Consumed: int64(step.Consumed), Cursor: step.Cursor, Blocked: step.Blocked, Event: request.Event, Afresh: afresh}
	for _, finding := range step.Findings {
		if finding.Category != scan.Marker {
			response.Detections = detections.Add(response.Detections, &sluicev1.Detection{
				Class: finding.Class, Category: finding.Category, Action: string(finding.Action), Count: 1, Fingerprints: []string{finding.Fingerprint},
			})
		}
	}
	for _, found := range request.Found {
		finding := scan.Finding{Class: found.Class, Category: found.Category, Reason: found.Reason}
		if len(found.Fingerprints) > 0 {
			finding.Fingerprint = found.Fingerprints[0]
		}
		action, err := decide(finding)
		if err != nil {
			return nil, err
		}
		if action == scan.Allow && found.Class != policy.Opaque {
			action = scan.Redact // A secret that Sluice holds has been masked already.
		}
		found.Action = string(action)
		response.Detections = detections.Add(response.Detections, found)
		response.Blocked = response.Blocked || action == scan.Block
	}
	if request.Event != nil && len(step.Out) > 0 {
		response.Event, err = s.Store.Events.Append(ctx, request.Tenant, request.Id, request.Destination, request.Event, step.Out)
		if err != nil && !errors.Is(err, store.ErrSuperseded) {
			err = temporary{err}
		}
	}
	return response, err
}

// advance scans the next part of a stream.
//
// A session's stream runs on from turn to turn, so the end of one turn's output
// could hide a secret at the start of the next, as "x" hides "AKIA…" in
// "xAKIA…". Such a turn's output is therefore scanned by itself as well.
func advance(scanner *scan.Scanner, request *innerv1.ScanRequest, options scan.Options) (step scan.Step, afresh *innerv1.ScanPlace, err error) {
	if request.Final && request.Lasting {
		step, err = scanner.Flush(request.Cursor, request.Data, options)
	} else {
		step, err = scanner.Step(request.Cursor, request.Data, request.Final, options)
	}
	if err != nil || request.Afresh == nil {
		return step, nil, err
	}
	pending := append(request.Afresh.Pending, step.Out...)
	second, err := scanner.Step(request.Afresh.Cursor, pending, request.Final || step.Blocked, options)
	step.Out, step.Blocked = second.Out, step.Blocked || second.Blocked
	for _, finding := range second.Findings {
		if finding.Action != scan.Allow { // The first scan has reported those.
			step.Findings = append(step.Findings, finding)
		}
	}
	return step, &innerv1.ScanPlace{Cursor: second.Cursor, Pending: pending[second.Consumed:]}, err
}
