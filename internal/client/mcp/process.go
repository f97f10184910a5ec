package mcp

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// maxProcesses is how many are remembered. Beyond it, the oldest that has ended is forgotten.
	maxProcesses = 100
	// quiet is how long output must pause before it is taken to be complete.
	quiet = 300 * time.Millisecond
)

// A process is a concurrent turn, whose output is kept until the model reads it.
type process struct {
	// id is short, for the model. It is valid only for this client.
	id, execution, command string
	stop                   func()

	mu sync.Mutex
	// changed is closed and replaced when any of the fields below changes.
	changed chan struct{}
	unread  unread
	started bool
	held    *sluice.Result
	// ended says that result or err is set.
	ended  bool
	result *sluice.Result
	err    error
}

type processes struct {
	mu    sync.Mutex
	all   []*process
	count int
}

// start runs a request until it ends, is stopped, or ctx ends.
func (ps *processes) start(ctx context.Context, caller foreground.Caller, request *sluice.Request) (*process, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.all) == maxProcesses {
		oldest := slices.IndexFunc(ps.all, (*process).hasEnded)
		if oldest < 0 {
			return nil, fmt.Errorf("you have %d background processes: stop one first", maxProcesses)
		}
		ps.all = slices.Delete(ps.all, oldest, oldest+1)
	}
	ps.count++
	request.Id = foreground.NewName()
	ctx, stop := context.WithCancel(ctx)
	p := &process{
		id: "p" + strconv.Itoa(ps.count), execution: request.Id, command: fmt.Sprintf("%.200s", request.Code),
		stop: stop, changed: make(chan struct{}),
	}
	ps.all = append(ps.all, p)
	waitForApproval := caller.Held
	caller.Held = func(held *sluice.Result) bool {
		if !waitForApproval(held) {
			return false
		}
		p.update(func() { p.held = held })
		return true
	}
	go func() {
		defer stop()
		result, err := caller.Do(ctx, request, func(event *sluice.Event) error {
			p.update(func() {
				p.started = true
				p.unread.add(event.Data)
			})
			return nil
		})
		p.update(func() { p.ended, p.result, p.err = true, result, err })
	}()
	return p, nil
}

func (ps *processes) list() []*process {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Clone(ps.all)
}

func (ps *processes) find(id string) (*process, error) {
	for _, p := range ps.list() {
		if p.id == id {
			return p, nil
		}
	}
	return nil, fmt.Errorf("you have no process %q: see list_processes", id)
}

func (p *process) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *process) hasEnded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

// await reports whether the process ended, or ready held, before a deadline. It calls ready with the lock held.
func (p *process) await(ctx context.Context, deadline time.Time, ready func() bool) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for ctx.Err() == nil {
		p.mu.Lock()
		done, changed := p.ended || ready(), p.changed
		p.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// awaitOutput waits for what the model asked for or, by default, for some output and a pause after it.
func (p *process) awaitOutput(ctx context.Context, wait patient) (found bool) {
	deadline := time.Now().Add(wait.limit)
	if wait.until != nil {
		return p.await(ctx, deadline, func() bool { return wait.until.MatchString(p.unread.String()) })
	}
	seen := 0
	grew := func() bool {
		before := seen
		seen = p.unread.size()
		return seen != before
	}
	for more := p.await(ctx, deadline, grew); more && !p.hasEnded() && time.Now().Before(deadline); {
		more = p.await(ctx, time.Now().Add(quiet), grew)
	}
	return true
}

func (p *process) state() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.ended && p.err != nil:
		return "unknown"
	case p.ended:
		return p.result.Status.Name()
	case p.started:
		return "running"
	case p.held != nil:
		return "held"
	}
	return "waiting to start"
}

// report waits, and then gives the process's state and the output that the model has not seen.
func (p *process) report(ctx context.Context, wait patient) (*mcp.CallToolResult, error) {
	found := p.awaitOutput(ctx, wait)
	if err := ctx.Err(); err != nil { // Nobody would see the output, so it stays unread.
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	output := p.unread.take(p.ended)
	text := "status: running"
	switch {
	case p.ended && p.err != nil:
		text = "status: unknown\nreason: " + unreachable(p.err).Error()
	case p.ended && p.result.Status == sluicev1.Status_STATUS_HELD:
		text = verdict(p.result) + noApprover
	case p.ended:
		text = verdict(&sluice.Result{
			Status: p.result.Status, ExitCode: p.result.ExitCode, Reasons: p.result.Reasons, Warnings: p.result.Warnings,
			RetryAfter: p.result.RetryAfter, Previews: p.result.Previews,
		})
	case !p.started && p.held != nil:
		text = verdict(p.held) + "\nnote: a person must approve it first. Tell the user, and call read_output to wait"
	case !p.started:
		text = "status: waiting to start"
	}
	if classes := maskedIn(output); len(classes) > 0 {
		text += "\n" + masked(classes)
	}
	if !found {
		text += "\nnote: no output matched until in time"
	}
	if strings.TrimSpace(output) == "" {
		text += "\nnote: there is no new output"
	} else {
		text += "\n[output]\n" + strings.TrimSuffix(output, "\n")
	}
	reply, _ := say("id: %s\n%s", p.id, text)
	reply.IsError = p.ended && p.result.GetStatus() != sluicev1.Status_STATUS_SUCCEEDED
	return reply, nil
}

var markerPattern = regexp.MustCompile(`\[REDACTED:([a-z0-9._-]{1,64})\]`)

// maskedIn lists the classes of the markers in live output, of which a result tells only at the end.
func maskedIn(text string) (classes []string) {
	for _, match := range markerPattern.FindAllStringSubmatch(text, 20) {
		classes = append(classes, match[1])
	}
	return classes
}
