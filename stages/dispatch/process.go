package dispatch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

const (
	// maxSignals bounds the signals of one execution, and so their audit records.
	maxSignals = 1000
	// maxListedCommand is how much of an argument list `processes` shows.
	maxListedCommand = 4 << 10
)

// A process is a run's program, as clients reach it while it runs.
type process struct {
	run *run
	// ctx ends with the program.
	ctx    context.Context
	end    context.CancelFunc
	output *release.Output
	// input is nil unless standard input stays open.
	input   *liveInput
	signals atomic.Int32
	// shown is what a listing says of the program, but for what must be scanned first. It does not change once the
	// program has started.
	shown *sluicev1.Process
	// scanned holds the rest, or nil until a scan has succeeded. A listing takes it out while it scans.
	scanned chan *sluicev1.Process

	// These are set once the program has started.
	handle sandboxes.Process
	sub    *nats.Subscription
	window atomic.Pointer[sluicev1.Terminal]
}

// attach has a command run where and how the request says, and makes it reachable once it has started. Close the process
// when the command has ended.
func (r *run) attach(ctx, worker context.Context, command *sandboxes.Command, output *release.Output) *process {
	asked, result := r.request, r.x.Result
	p := &process{run: r, output: output, shown: &sluicev1.Process{
		Id: result.Id, Turn: result.Turn, Language: asked.Language, Shell: asked.Shell, Concurrent: asked.Concurrent,
		StdinOpen: asked.StdinOpen, Caller: result.Caller, Labels: result.Labels,
	}}
	p.ctx, p.end = context.WithCancel(ctx)
	p.scanned = make(chan *sluicev1.Process, 1)
	p.scanned <- nil
	command.Dir, command.Concurrent, command.Shell, command.Started = asked.Cwd, asked.Concurrent, asked.Shell, p.started
	if size := asked.Terminal; size != nil {
		command.Terminal = &sandboxes.WindowSize{Rows: int(size.Rows), Cols: int(size.Cols)}
		p.window.Store(size)
		output.OnTerminal(int(size.Cols))
	}
	if asked.StdinOpen {
		p.input = newLiveInput(p, output.NewTranscript(worker))
		if command.Stdin == nil {
			command.Stdin = p.input
		} else {
			command.Stdin = io.MultiReader(command.Stdin, p.input)
		}
	}
	return p
}

func (p *process) started(handle sandboxes.Process) {
	r := p.run
	p.handle = handle
	p.shown.Pid, p.shown.StartedAt = int32(handle.PID()), timestamppb.Now()
	var err error
	// Intake sends a connection's calls one at a time, so they keep their order in goroutines of their own.
	p.sub, err = r.Store.Conn.Subscribe(control.Subject(r.x.Tenant, p.shown.Id, "*"), func(msg *nats.Msg) { go p.answer(msg) })
	if err != nil {
		r.calls.halt(err)
	}
	if h := r.live; h != nil {
		h.mu.Lock()
		h.processes[p] = true
		h.mu.Unlock()
	}
	if r.request.Concurrent || r.request.StdinOpen {
		p.output.Start(p.shown.Pid)
	}
	if r.letPass != nil {
		r.letPass()
	}
}

// close makes the program unreachable, and finishes the record of its input.
func (p *process) close() error {
	p.end()
	if p.sub != nil {
		_ = p.sub.Drain() // Calls that have arrived are told of the end. It fails only if the connection is closed.
	}
	if h := p.run.live; h != nil {
		h.mu.Lock()
		delete(h.processes, p)
		h.mu.Unlock()
	}
	if p.input == nil {
		return nil
	}
	return p.input.finish()
}

func (p *process) answer(msg *nats.Msg) {
	defer rpc.Recover(new(error))
	ctx, cancel := context.WithTimeout(p.ctx, control.Patience)
	defer cancel()
	err := p.serve(ctx, msg)
	refused, isRefusal := errors.AsType[*refusal.Error](err)
	switch {
	case err == nil || isRefusal:
	case errors.Is(err, sandboxes.ErrEnded) || p.ctx.Err() != nil:
		refused = control.Ended()
	case errors.Is(err, errUnrecorded):
		refused = control.Refuse(sluicev1.Status_STATUS_ERROR, "audit", "an audit record could not be written, so nothing was sent")
	default: // The error may quote the sandbox.
		refused = control.Refuse(sluicev1.Status_STATUS_ERROR, "no-answer", "the sandbox did not confirm this, and may not have acted on it")
	}
	reply := new(sluicev1.ControlResponse)
	if refused != nil {
		reply.Status, reply.Reasons = refused.Status, []*sluicev1.Reason{refused.Reason()}
	}
	respond(msg, reply)
}

func respond(msg *nats.Msg, reply proto.Message) {
	if data, err := proto.Marshal(reply); err == nil {
		_ = msg.Respond(data) // Intake tells the client if it gets no answer.
	}
}

func (p *process) serve(ctx context.Context, msg *nats.Msg) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	caller := msg.Header.Get(control.CallerHeader)
	switch msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:] {
	case control.Input:
		r := new(sluicev1.InputRequest)
		if err := proto.Unmarshal(msg.Data, r); err != nil {
			return err
		}
		return p.write(ctx, caller, r)
	case control.Signal:
		r := new(sluicev1.SignalRequest)
		if err := proto.Unmarshal(msg.Data, r); err != nil {
			return err
		}
		return p.signal(ctx, caller, r.Signal)
	default:
		r := new(sluicev1.ResizeRequest)
		if err := proto.Unmarshal(msg.Data, r); err != nil {
			return err
		}
		return p.resize(ctx, r.Rows, r.Cols)
	}
}

func (p *process) write(ctx context.Context, caller string, r *sluicev1.InputRequest) error {
	switch {
	case p.input == nil:
		return control.Refuse(sluicev1.Status_STATUS_INVALID, "not-open", "the execution was not started with stdin_open or a terminal")
	case caller != p.shown.Caller: // Whoever types has all that policy gave the caller.
		return control.Refuse(sluicev1.Status_STATUS_DENIED, "caller", "only %s, who started the execution, may send it input", p.shown.Caller)
	}
	return p.input.write(ctx, request.Input(r), r.Close)
}

func (p *process) signal(ctx context.Context, caller, given string) error {
	name, number, err := request.Signal(given)
	if err != nil {
		return err
	}
	if p.signals.Add(1) > maxSignals {
		return control.Refuse(sluicev1.Status_STATUS_DENIED, "too-many-signals",
			"the execution has been sent %d signals, which is the limit: `cancel` still ends it", maxSignals)
	}
	if err := p.note(ctx, control.Signal, caller, "sent", map[string]string{"signal": name}); err != nil {
		return err
	}
	// The signal may end the program, and so ctx, before the sandbox has confirmed it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), control.Patience)
	defer cancel()
	return p.handle.Signal(ctx, number)
}

func (p *process) resize(ctx context.Context, rows, cols int32) error {
	if p.window.Load() == nil {
		return control.Refuse(sluicev1.Status_STATUS_INVALID, "no-terminal", "the execution was not started with a terminal")
	}
	p.window.Store(&sluicev1.Terminal{Rows: rows, Cols: cols})
	p.output.Resize(int(cols))
	return p.handle.Resize(ctx, sandboxes.WindowSize{Rows: int(rows), Cols: int(cols)})
}

func (p *process) note(ctx context.Context, kind, actor, outcome string, details map[string]string) error {
	note := &sluicev1.Note{Kind: kind, Tenant: p.run.calls.origin.Tenant, Id: p.shown.Id, Actor: actor, Outcome: outcome, Details: details}
	if err := p.run.Store.Journal.Note(ctx, note); err != nil {
		return errors.Join(errUnrecorded, err)
	}
	return nil
}

// onList answers `processes`. Scanning takes a while, and the subscription serves all tenants.
func (m *SessionManager) onList(msg *nats.Msg) {
	go func() {
		defer rpc.Recover(new(error))
		list := new(sluicev1.ProcessesResponse)
		if h := m.find(string(msg.Data)); h != nil {
			list.Processes = h.list()
		}
		respond(msg, list)
	}()
}

// scan returns what a listing shows of the request. While DLP gives no decision that is withheld, and the program goes on.
func (p *process) scan(ctx context.Context) *sluicev1.Process {
	scanned := <-p.scanned
	defer func() { p.scanned <- scanned }()
	if scanned != nil {
		return scanned
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	asked, dlp := p.run.request, p.run.dlp.Aside(fail)
	mask := func(texts ...string) []string { return dlp.Arguments(ctx, texts, maxListedCommand) }
	shown := &sluicev1.Process{
		Command: mask(slices.Concat(asked.Command, asked.Args)...),
		Cwd:     strings.Join(mask(asked.Cwd), ""), Code: strings.Join(mask(asked.Code), ""),
	}
	if ctx.Err() == nil {
		scanned = shown
	}
	return shown
}

// list describes the turns whose programs are running, oldest first.
func (h *liveSession) list() (list []*sluicev1.Process) {
	h.mu.Lock()
	running := slices.Collect(maps.Keys(h.processes))
	h.mu.Unlock()
	ctx, cancel := context.WithTimeout(h.life, control.Patience)
	defer cancel()
	for _, p := range running {
		shown := proto.CloneOf(p.shown)
		proto.Merge(shown, p.scan(ctx))
		shown.Terminal = p.window.Load()
		if p.ctx.Err() == nil {
			list = append(list, shown)
		}
	}
	slices.SortFunc(list, func(a, b *sluicev1.Process) int {
		return cmp.Or(a.StartedAt.AsTime().Compare(b.StartedAt.AsTime()), cmp.Compare(a.Turn, b.Turn))
	})
	return list
}
