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

	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
	"github.com/sluice-run/sluice/internal/scan/mask"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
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
	key   []byte
	cores *fair.Slots
}

// Start answers scan requests until stop is called, which waits for those in hand.
func Start(ctx context.Context, config Config) (stop func(), err error) {
	key, err := config.Store.FingerprintKey(ctx)
	if err != nil {
		return nil, err
	}
	s := &stage{config, key, fair.Cores()}
	// Each run has few requests out at once, so dispatch's slots bound how many wait here.
	service, err := rpc.Serve(config.Store.Conn, pipeline.ScanSubject, "dlp", func(msg *nats.Msg) {
		s.answer(context.WithoutCancel(ctx), msg)
	})
	if err != nil {
		return nil, err
	}
	return service.Wait, nil
}

func (s *stage) answer(ctx context.Context, msg *nats.Msg) {
	defer beat(msg)()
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
	if request.Start != nil {
		return s.publish(ctx, request, new(innerv1.ScanResponse))
	}
	compiled, err := s.Policies.Get(ctx, request.PolicyRevision)
	if err != nil {
		return nil, temporary{err}
	}
	cpu, err := s.inTurn(ctx, request.Tenant, func() (err error) {
		response, err = s.examine(ctx, compiled, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	response.CpuNanos = cpu.Nanoseconds()
	if request.Event == nil || len(response.Released) == 0 {
		return response, nil
	}
	return s.publish(ctx, request, response)
}

// publish stores the event of a request, and notes in the response where the next goes.
func (s *stage) publish(
	ctx context.Context, request *innerv1.ScanRequest, response *innerv1.ScanResponse,
) (_ *innerv1.ScanResponse, err error) {
	events, tenant, id := s.Store.Events, request.Tenant, request.Id
	switch {
	case request.Start != nil:
		response.Event, err = events.AppendStart(ctx, tenant, id, request.Event, request.Start.Pid)
	case request.Transcript:
		response.Event, err = events.AppendInput(ctx, tenant, id, request.Event, response.Released)
	default:
		response.Event, err = events.Append(ctx, tenant, id, request.Destination, request.Event, response.Released)
	}
	if err != nil && !errors.Is(err, store.ErrSuperseded) {
		err = temporary{err}
	}
	return response, err
}

// examine scans the request's data, and has policy decide on what it or dispatch has found.
func (s *stage) examine(
	ctx context.Context, compiled *policy.Policy, request *innerv1.ScanRequest,
) (response *innerv1.ScanResponse, err error) {
	origin := policy.Origin{
		Tenant: request.Tenant,
		Caller: policy.Caller{Name: request.Caller},
		Time:   time.Unix(0, request.AcceptedUnixNano),
	}
	decide := compiled.Release(ctx, origin, policy.NewClaims(request.Id, request.User, request.Labels), request.Destination, request.Place)
	if request.Transcript {
		decide = withoutBlocks(decide)
	}
	options := scan.Options{Key: s.key, Decide: decide, Whole: request.Whole, YAML: mask.YAML(request.Yaml)}
	if !request.Whole {
		options.Harmless = compiled.Harmless(ctx, request.Tenant, request.Destination)
	}
	switch {
	case len(request.Sift) > 0:
		response, err = sift(compiled.Scanner, request.Sift)
	case request.Survey:
		response, err = survey(compiled.Scanner, request, options)
	default:
		response, err = releaseSafe(compiled.Scanner, request, options)
	}
	if err != nil {
		return nil, err
	}
	for _, found := range request.Found {
		finding := scan.Finding{
			Class:      found.Class,
			Category:   found.Category,
			Reason:     found.Reason,
			Confidence: scan.Confidence(found.Confidence),
		}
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
		response.Blocked = response.Blocked || action == scan.Block && !request.Survey
	}
	return response, nil
}
