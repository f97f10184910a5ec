package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/apikeys"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/execution/lifecycle"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// runs returns the executions that a target selects, newest first.
func (s *Server) runs(ctx context.Context, target *adminv1.Target, status string) ([]audit.Run, error) {
	if err := s.Ledger.Sync(ctx); err != nil {
		return nil, err
	}
	return s.Ledger.Runs(ctx, audit.Filter{Tenant: target.Tenant, ID: target.Id, User: target.User, Outcome: status}, 0, math.MaxInt)
}

// one returns the execution that a target names by id.
func (s *Server) one(ctx context.Context, target *adminv1.Target) (audit.Run, error) {
	if err := request.CheckName("id", target.Id); err != nil {
		return audit.Run{}, err
	}
	runs, err := s.runs(ctx, target, "")
	if err != nil {
		return audit.Run{}, err
	}
	if len(runs) == 0 {
		return audit.Run{}, fmt.Errorf("execution %s: %w", target.Id, store.ErrNotFound)
	}
	for _, run := range runs {
		if run.Tenant != runs[0].Tenant {
			return run, fmt.Errorf("tenants %s and %s both have an execution %s: name one with --tenant",
				run.Tenant, runs[0].Tenant, run.ID)
		}
	}
	return runs[0], nil
}

func heldOf(x *pipeline.Execution) *adminv1.Held {
	held := &adminv1.Held{
		Tenant: x.Tenant, Id: x.ID(), Caller: x.Result.Caller, User: x.Result.User, Expires: x.Result.Hold.GetExpiresAt(),
	}
	for _, reason := range x.Result.Hold.GetReasons() {
		held.Reasons = append(held.Reasons, reason.Message)
	}
	return held
}

func (s *Server) announceHeld(msg *nats.Msg) {
	x, err := pipeline.DecodeSeen(msg)
	if err == nil {
		err = s.Store.Conn.Publish(adminapi.HeldSubject(x.Tenant), encode(heldOf(x)))
	}
	if err != nil {
		s.Log.Warn("cannot announce a held execution", "error", err)
	}
}

func (s *Server) approvals(ctx context.Context, _ string, target *adminv1.Target) (*adminv1.HeldList, error) {
	const most = 500
	runs, err := s.runs(ctx, target, sluicev1.Status_STATUS_HELD.Name())
	var waiting []*adminv1.Held
	for i := len(runs) - 1; i >= 0 && len(waiting) < most && err == nil; i-- {
		var x *pipeline.Execution
		if x, err = s.Store.Journal.Head(ctx, runs[i].Tenant, runs[i].ID); err == nil && x.Step == pipeline.StepHeld {
			waiting = append(waiting, heldOf(x))
		}
	}
	return &adminv1.HeldList{Held: waiting}, err
}

func notHeld(x *pipeline.Execution) error {
	return fmt.Errorf("execution %s is not waiting for approval: it is %s", x.ID(), x.Result.Status.Name())
}

// review shows an execution only while it is held, so an approver cannot read others.
func (s *Server) review(ctx context.Context, _ string, target *adminv1.Target) (*adminv1.Reviewed, error) {
	run, err := s.one(ctx, target)
	if err != nil {
		return nil, err
	}
	x, err := s.Store.Journal.Head(ctx, run.Tenant, run.ID)
	if err != nil {
		return nil, err
	}
	if x.Step != pipeline.StepHeld {
		return nil, notHeld(x)
	}
	held, err := s.Store.Journal.Request(ctx, x)
	if err != nil {
		return nil, err
	}
	return &adminv1.Reviewed{Held: heldOf(x), Request: held, Result: x.Result}, nil
}

func (s *Server) approve(ctx context.Context, actor string, target *adminv1.Target) (*adminv1.Held, error) {
	return s.decide(ctx, actor, target, func(x *pipeline.Execution) error {
		if actor == strings.TrimPrefix(x.Result.Caller, apikeys.CallerPrefix) || actor == x.Result.User {
			return fmt.Errorf("%s asked for this execution, so someone else must approve it", actor)
		}
		if time.Now().After(x.Result.Hold.ExpiresAt.AsTime()) {
			return errors.New("the time for approving it has passed")
		}
		x.Result.Hold.ApprovedBy = actor
		failover.Queue(x, "approval", s.Store.Workers.Backends())
		return nil
	})
}

func (s *Server) reject(ctx context.Context, actor string, target *adminv1.Target) (*adminv1.Held, error) {
	return s.decide(ctx, actor, target, func(x *pipeline.Execution) error {
		x.Result.Hold.RejectedBy = actor
		reason := pipeline.Reason("approval", "rejected", "%s rejected the execution", actor)
		if comment := x.Result.Hold.Comment; comment != "" {
			reason.Message += ": " + comment
		}
		x.Finish("approval", sluicev1.Status_STATUS_DENIED, reason)
		return nil
	})
}

func (s *Server) decide(
	ctx context.Context, actor string, target *adminv1.Target, decision func(*pipeline.Execution) error,
) (*adminv1.Held, error) {
	run, err := s.one(ctx, target)
	if err != nil {
		return nil, err
	}
	var refused error
	x, err := s.Store.Journal.Update(ctx, run.Tenant, run.ID, func(x *pipeline.Execution) bool {
		if x.Step != pipeline.StepHeld {
			refused = notHeld(x)
			return false
		}
		x.Actor = actor
		x.Result.Hold.Comment = fmt.Sprintf("%.1000s", target.Comment)
		refused = decision(x)
		return refused == nil
	})
	if err != nil {
		return nil, err
	}
	return heldOf(x), refused
}

// halt cancels all of a tenant's work, oldest first, so that what is running stops first.
func (s *Server) halt(ctx context.Context, actor string, target *adminv1.Target) (*adminv1.Count, error) {
	count := new(adminv1.Count)
	if err := request.CheckName("tenant", target.Tenant); err != nil {
		return count, err
	}
	note := &sluicev1.Note{Kind: "halt", Tenant: target.Tenant, Actor: actor, Details: map[string]string{"comment": target.Comment}}
	if err := errors.Join(s.Store.Journal.Note(ctx, note), s.Ledger.Sync(ctx)); err != nil {
		return count, err
	}
	// End the sessions first, or canceling a turn would start the next one. End them again afterwards, for any
	// that opened meanwhile.
	manager := &sessions.Manager{Store: s.Store}
	runs := s.Ledger.Unfinished()
	fault := manager.Halt(ctx, target.Tenant, actor)
	for _, run := range runs {
		if run.Tenant != target.Tenant {
			continue
		}
		if _, err := lifecycle.Cancel(ctx, s.Store.Journal, run.Tenant, run.ID, actor); err != nil && !errors.Is(err, store.ErrNotFound) {
			fault = cmp.Or(fault, err)
		} else {
			count.Executions++
		}
	}
	return count, cmp.Or(fault, manager.Halt(ctx, target.Tenant, actor))
}
