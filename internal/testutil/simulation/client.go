package simulation

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// waitLimit ends a wait for a result that never comes. The fake clock would run on for ever.
const waitLimit = 30 * time.Minute

// Program returns a request for a program in the commands that a [Backend] knows.
func Program(code string) *sluice.Request {
	return &sluice.Request{Language: "bash", Code: code, Timeout: durationpb.New(20 * time.Minute)}
}

// Turn is [Program] in a session.
func Turn(session, code string) *sluice.Request {
	request := Program(code)
	request.Session = session
	return request
}

// Run sends a request, and requires a status such as "succeeded" or "held".
func (d *Deployment) Run(request *sluice.Request, status string) *sluice.Result {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), waitLimit)
	defer cancel()
	result, err := d.Client.Run(ctx, request)
	return d.require(result, err, status)
}

// Submit sends a request, and returns its id once it is accepted.
func (d *Deployment) Submit(request *sluice.Request) string {
	d.t.Helper()
	result, err := d.Client.Submit(d.t.Context(), request)
	return d.require(result, err, "accepted").Id
}

// Wait returns an execution's final result.
func (d *Deployment) Wait(id string) *sluice.Result {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), waitLimit)
	defer cancel()
	result, err := d.Client.Wait(ctx, id)
	d.check(err)
	return result
}

// Ends waits for an execution to end, and requires a status.
func (d *Deployment) Ends(id, status string) *sluice.Result {
	d.t.Helper()
	return d.require(d.Wait(id), nil, status)
}

// Is requires that an execution has a status now.
func (d *Deployment) Is(id, status string) *sluice.Result {
	d.t.Helper()
	result, err := d.Client.Get(d.t.Context(), id)
	return d.require(result, err, status)
}

func (d *Deployment) require(result *sluice.Result, err error, status string) *sluice.Result {
	d.t.Helper()
	if err != nil || result.Status.Name() != status {
		d.t.Fatalf("at %s: want %s, got %v, %v", time.Now().UTC().Format(time.TimeOnly), status, result, err)
	}
	return result
}

// Rule returns the rule of a result's first reason, or "".
func Rule(result *sluice.Result) string {
	if len(result.Reasons) == 0 {
		return ""
	}
	return result.Reasons[0].Rule
}

// Approve approves a held execution as the administrator.
func (d *Deployment) Approve(id string) {
	d.t.Helper()
	_, err := adminapi.New(d.Admin).Approve(d.t.Context(), &adminv1.Target{Id: id})
	d.check(err)
}

// Usage returns what all executions have used together.
func (d *Deployment) Usage() *adminv1.Total {
	d.t.Helper()
	usage, err := adminapi.New(d.Admin).GetUsage(d.t.Context(), new(adminv1.UsageQuery))
	if err != nil || len(usage.Totals) != 1 {
		d.t.Fatalf("usage: %v, %v", usage, err)
	}
	return usage.Totals[0]
}

// Notes returns the journal's notes of one kind, oldest first.
func (d *Deployment) Notes(kind string) []*sluicev1.Note {
	d.t.Helper()
	return storetest.Notes(d.t, d.Store, kind)
}
