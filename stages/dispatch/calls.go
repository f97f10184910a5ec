package dispatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/spool"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// Limits on what a result lists. The audit log has every call.
const (
	maxListedCalls   = 100
	maxListedReasons = 20
)

var errUnrecorded = errors.New("an audit record could not be written")

// calls connects the egress gateway to policy, DLP and the audit log.
type calls struct {
	ctx     context.Context
	halt    func(error)
	journal *pipeline.Journal
	policy  *policy.Policy
	dlp     *release.Client
	origin  policy.Origin
	claims  policy.Claims
	grant   *sluicev1.Grant
	worker  string

	mu sync.Mutex
	// cutRoute closes a session's route, which halting its turn leaves open.
	cutRoute          func()
	listed            []*sluicev1.Call
	reasons, warnings []*sluicev1.Reason
	uninspected       bool
}

func newCalls(ctx context.Context, r *run, halt func(error)) *calls {
	result := r.x.Result
	return &calls{
		ctx:     context.WithoutCancel(ctx),
		halt:    halt,
		journal: r.Store.Journal,
		policy:  r.policy,
		dlp:     r.dlp,
		worker:  r.x.Actor,
		origin:  policy.OriginOf(r.x.Entry),
		claims:  policy.NewClaims(result.Id, result.User, result.Labels),
		grant:   result.Grant,
	}
}

func (c *calls) cutWith(cut func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cutRoute = cut
}

func (c *calls) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cutRoute != nil {
		c.cutRoute()
	}
}

func (c *calls) execution() egress.Execution {
	grant := egress.Grant{
		Secrets:        c.grant.Secrets,
		Packages:       c.grant.Packages,
		MaxBytes:       c.grant.EgressBytes,
		MaxConnections: int(c.grant.Connections),
	}
	for _, host := range c.grant.Hosts {
		grant.Hosts = append(grant.Hosts, egress.Host{Pattern: host.Host, Inspect: host.Inspect})
	}
	for _, repo := range c.grant.Repositories {
		grant.Repositories = append(grant.Repositories, egress.Repository{
			URL:         repo.Url,
			PushBranch:  repo.Push,
			PullRequest: repo.PullRequest,
			Prefix:      strings.HasSuffix(repo.Url, "/"),
		})
	}
	return egress.Execution{
		Tenant: c.origin.Tenant, ID: c.claims.ID, Grant: grant, Inspect: c.inspect, Locate: c.locate, Sift: c.dlp.Sift,
		Announce: c.announce, Record: c.record,
		Metered: c.dlp.Metered,
		Judge: func(ctx context.Context, call access.Call) ([]string, error) {
			return c.policy.Egress(ctx, c.origin, c.claims, call)
		},
		OnSecret: func(class, value string) {
			if err := c.dlp.Known.Add(class, value); err != nil {
				c.cut()
				c.halt(deny("secret", "a secret of class %s cannot be masked, so it is not used: %v", class, err))
			}
		},
	}
}

func (c *calls) inspect(ctx context.Context, destination, path string, content io.Reader) (verdict egress.Verdict, err error) {
	body, err := spool.New(content)
	if err != nil {
		return verdict, err
	}
	defer body.Close()
	place := destination
	if path != "" {
		place = c.dlp.Text(ctx, path)
	}
	found, err := c.dlp.Inspect(ctx, destination, place, body)
	verdict.Refused = len(found.Objections()) > 0
	for _, detection := range found.Found {
		verdict.Findings = append(verdict.Findings, egress.Finding{
			Class: release.Name(detection), Action: detection.Action, Count: int(detection.Count),
		})
	}
	return verdict, err
}

func (c *calls) locate(ctx context.Context, path string, text []byte) ([]scan.Finding, func([]scan.Finding), error) {
	survey, err := c.dlp.Survey(ctx, egress.ToGitPush, path, text)
	if err != nil {
		return nil, nil, err
	}
	return survey.Findings, survey.Report, nil
}

// announce writes the audit record that stands for a call if the worker dies before the call ends.
func (c *calls) announce(record egress.Record) error {
	return c.write(&sluicev1.Note{
		Kind: "call-start", Tenant: c.origin.Tenant, Id: c.claims.ID, Actor: c.worker, Details: details(record.ID, c.scanned(record)),
	})
}

func (c *calls) record(record egress.Record) {
	note := &sluicev1.Note{Kind: "call", Tenant: c.origin.Tenant, Id: c.claims.ID, Actor: c.worker, Outcome: "denied"}
	if event := record.Credential; event != nil {
		note.Kind, note.Outcome = "credential", event.Action
		note.Details = map[string]string{
			"repository":  event.Repository,
			"permissions": fmt.Sprint(event.Permissions),
			"expires":     event.Expires.UTC().Format(time.RFC3339),
		}
	} else {
		call := c.scanned(record)
		note.Details = details(record.ID, call)
		if call.Allowed {
			note.Outcome = "allowed"
		}
		c.list(call, record)
	}
	_ = c.write(note) // It has halted the execution.
}

// write adds a note to the audit log, or else halts the execution.
func (c *calls) write(note *sluicev1.Note) error {
	err := c.journal.Note(c.ctx, note)
	if err != nil {
		c.cut()
		c.halt(errors.Join(errUnrecorded, err))
	}
	return err
}

// scanned returns a call with every string that the sandbox chose passed through DLP.
func (c *calls) scanned(record egress.Record) *sluicev1.Call {
	text := func(chosen string) string { return c.dlp.Text(c.ctx, chosen) }
	call := &sluicev1.Call{
		Kind: record.Call.Kind, Host: text(record.Call.Host), Port: int32(record.Call.Port), Method: text(record.Call.Method),
		Path: text(record.Call.Path), Repository: text(record.Call.Repository), Allowed: record.Allowed, Reason: text(record.Reason),
		Status: int32(record.Status), BytesSent: record.BytesOut, BytesReceived: record.BytesIn, Uninspected: record.Uninspected,
	}
	if ref := record.Call.Ref; ref != (access.Ref{}) {
		call.Ref = &sluicev1.Ref{
			Name:   text(ref.Name),
			Old:    text(ref.Old),
			New:    text(ref.New),
			Force:  ref.Force,
			Delete: ref.Delete,
			Tag:    ref.Tag,
		}
	}
	return call
}

func details(id string, call *sluicev1.Call) map[string]string {
	all := map[string]string{}
	for key, value := range map[string]string{
		"call": id, "kind": call.Kind, "host": call.Host, "port": strconv.Itoa(int(call.Port)), "method": call.Method, "path": call.Path,
		"repository": call.Repository, "ref": call.Ref.GetName(), "old": call.Ref.GetOld(), "new": call.Ref.GetNew(),
		"reason": call.Reason, "status": strconv.Itoa(int(call.Status)), "uninspected": strconv.FormatBool(call.Uninspected),
		"bytes_sent": strconv.FormatInt(call.BytesSent, 10), "bytes_received": strconv.FormatInt(call.BytesReceived, 10),
	} {
		if value != "" && value != "0" && value != "false" {
			all[key] = value
		}
	}
	return all
}

func (c *calls) list(call *sluicev1.Call, record egress.Record) {
	warnings := make([]string, len(record.Warnings))
	for i, warning := range record.Warnings {
		warnings[i] = c.dlp.Text(c.ctx, warning)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.listed) < maxListedCalls {
		c.listed = append(c.listed, call)
	}
	c.uninspected = c.uninspected || (call.Allowed && call.Uninspected)
	c.reasons = addReason(c.reasons, record.Rule, call.Reason)
	for _, warning := range warnings {
		c.warnings = addReason(c.warnings, call.Kind, warning)
	}
}

// addReason lists a message once, however often a tool retries.
func addReason(list []*sluicev1.Reason, rule, message string) []*sluicev1.Reason {
	if message == "" || len(list) >= maxListedReasons ||
		slices.ContainsFunc(list, func(r *sluicev1.Reason) bool { return r.Message == message }) {
		return list
	}
	return append(list, &sluicev1.Reason{Stage: "egress", Rule: rule, Message: message})
}

func (c *calls) report(result *sluicev1.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result.Calls, result.UninspectedEgress = c.listed, c.uninspected
	result.Reasons = append(result.Reasons, c.reasons...)
	result.Warnings = append(result.Warnings, c.warnings...)
	c.listed, c.reasons, c.warnings, c.uninspected = nil, nil, nil, false
}

// inherit takes over the calls that ended after the turn before had its result.
func (c *calls) inherit(before *calls) {
	if before == nil {
		return
	}
	late := new(sluicev1.Result)
	before.report(late)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = append(late.Calls, c.listed...)
	c.reasons = append(late.Reasons, c.reasons...)
	c.warnings = append(late.Warnings, c.warnings...)
	c.uninspected = c.uninspected || late.UninspectedEgress
}

// noteTunnel reports a tunnel that is still open, and so has no record yet.
func (c *calls) noteTunnel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uninspected = true
}
