package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/attach"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// A run is one attempt at one execution.
type run struct {
	Config
	x       *pipeline.Execution
	request *sluicev1.Request
	policy  *policy.Policy
	began   time.Time

	dlp   *release.Client
	calls *calls
	// gateway is the run's state in the egress gateway.
	gateway *egress.Session
	box     sandboxes.Sandbox
	// volumes are the session's, in a turn. Otherwise mounts are what the sandbox needs for them.
	volumes *attach.Set
	mounts  attach.Mounts
	// meter is nil if the program is all that will run.
	meter *meter
	// exit is nil until the program has run.
	exit    *sandboxes.Exit
	outcome sandboxes.Outcome
	// live is the session that the run is a turn of, or nil.
	live *liveSession
	// letPass is set for a concurrent turn, and lets the next turn start.
	letPass func()
	// overlapped says that another turn may have run beside this one.
	overlapped bool
}

// sideTimeout bounds the work before the program, and again the work after it.
const sideTimeout = 10 * time.Minute

var errCanceled = errors.New("canceled by the caller")

func (r *run) execute(worker context.Context, key []byte) error {
	// Halting cancels ctx, which stops the program. Scanning and recording use the worker's context, and go on.
	ctx, halt := context.WithCancelCause(worker)
	defer halt(nil)
	retrying := r.x.Step == pipeline.StepRunning
	r.x.Attempt++
	r.dlp = release.NewClient(r.Store.Conn, r.x.Entry, known.NewSet(key), r.DLPTimeout, halt)
	r.calls = newCalls(worker, r, halt)

	if err := r.start(ctx); err != nil {
		if worker.Err() != nil || (retrying && len(r.x.Backends) == 1) {
			return err
		}
		r.x.Attempt--
		r.Log.Warn("a sandbox did not start", "tenant", r.x.Tenant, "id", r.x.ID(), "error", err)
		safeToShow := r.gateway == nil // The gateway's own errors name nothing of the operator's.
		return r.Health.NotStarted(r.x, err, safeToShow)
	}
	defer r.gateway.Close()

	unwatch, err := r.claim(ctx, halt)
	if err != nil {
		return err
	}
	defer unwatch()
	r.guardDisk(ctx, halt)

	err = r.work(ctx, worker)
	_ = r.gateway.Close() // It records its own failures, and every call has been recorded once it returns.
	return r.finish(context.WithoutCancel(worker), cmp.Or(context.Cause(ctx), err))
}

// work is all that happens in the sandbox.
func (r *run) work(ctx, worker context.Context) error {
	err := r.Store.Space.Await(ctx, r.x.Tenant, store.ForWork, 0) // A turn of an open session has been in no queue.
	if err == nil && r.live != nil {
		err = r.setTerms(ctx)
	}
	if err == nil {
		err = r.prepare(ctx)
	}
	r.x.Result.Timings.DispatchMs = pipeline.Milliseconds(time.Since(r.began))
	if err == nil {
		err = r.program(ctx, worker)
	}
	if err == nil {
		err = r.show(ctx)
	}
	if err == nil && !r.exit.OutOfMemory {
		err = r.collect(ctx)
	}
	if err == nil && r.request.Measure {
		err = r.measure(ctx)
	}
	return r.commitVolumes(ctx, err)
}

// start opens the gateway and gets a sandbox. No code has run if it fails.
func (r *run) start(ctx context.Context) (err error) {
	grant := r.x.Result.Grant
	if r.gateway, err = r.Gateway.Open(ctx, r.calls.execution()); err != nil {
		return err
	}
	starting, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	spec := specOf(r.request, grant, r.gateway.Serve, grant.Timeout.AsDuration()+2*sideTimeout, r.Backend.Info())
	spec.Mounts = r.mounts.List
	if r.box, err = r.Health.Start(starting, r.Backend, spec); err != nil {
		return errors.Join(err, r.gateway.Close())
	}
	if r.request.Repo != nil || len(r.request.Packages) > 0 {
		r.meter = newMeter(r.box)
	}
	return nil
}

// specOf describes the sandbox of a request, which may be needed for as long as lifetime.
func specOf(
	request *sluicev1.Request, grant *sluicev1.Grant, egress func(net.Conn), lifetime time.Duration, backend sandboxes.Info,
) sandboxes.Spec {
	spec := sandboxes.Spec{Template: request.Template, Egress: egress, Lifetime: min(lifetime, cmp.Or(backend.MaxLifetime, lifetime))}
	spec.Limits, spec.Root, spec.Login = limitsOf(grant, backend), grant.Root, request.Login
	if len(request.Command) == 0 { // A turn with no code can name the language that will follow.
		spec.Language, spec.Cells = request.Language, request.Language != "" && request.Code == ""
	}
	return spec
}

func limitsOf(grant *sluicev1.Grant, backend sandboxes.Info) sandboxes.Limits {
	return backend.FitDisk(sandboxes.Limits{
		MemoryMB:  int(grant.MemoryMb),
		CPUs:      grant.Cpus,
		Processes: int(grant.Processes),
		DiskMB:    int(grant.DiskMb),
		AllowSoft: grant.SoftLimits,
	})
}

// claim makes this the only worker that may start the code. The entry is also
// the audit record of the start: if it cannot be written, nothing runs.
func (r *run) claim(ctx context.Context, halt func(error)) (unwatch func(), err error) {
	x, info := r.x, r.Backend.Info()
	tenant, id, attempt := x.Tenant, x.ID(), x.Attempt
	notice := func(head *pipeline.Execution) {
		switch {
		case head.Attempt > attempt || head.Done():
			halt(pipeline.ErrConflict)
		case head.Step == pipeline.StepCanceling:
			halt(errCanceled)
		}
	}
	if unwatch, err = r.Store.Journal.Watch("*", tenant, id, notice); err != nil {
		return nil, err
	}
	x.Result.Backend, x.Result.SoftLimits = info.Name, info.SoftLimits
	x.Result.Attempts = append(x.Result.Attempts, &sluicev1.Attempt{Backend: info.Name, Outcome: "started"})
	x.Advance("started", pipeline.StepRunning)
	if err := r.Store.Journal.Commit(ctx, x); err != nil {
		unwatch()
		return nil, err
	}
	x.Result.Usage = cmp.Or(x.Result.Usage, new(sluicev1.Usage))
	go r.pollHead(ctx, tenant, id, notice)
	return unwatch, nil
}

// pollHead reads an execution until ctx ends, in case the connection was down when the journal announced a change.
func (r *run) pollHead(ctx context.Context, tenant, id string, notice func(*pipeline.Execution)) {
	for tick := time.Tick(5 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			if head, err := r.Store.Journal.Head(ctx, tenant, id); err == nil {
				notice(head)
			}
		}
	}
}

// prepare fills the working directory and installs packages.
func (r *run) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	files := r.gateway.Files()
	if r.live != nil {
		files = r.live.network.files(r.gateway)
	}
	for _, file := range files {
		if r.live != nil && bytes.Equal(r.live.network.written[file.Path], file.Content) {
			continue
		}
		if err := r.box.WriteFile(ctx, file.Path, 0o644, bytes.NewReader(file.Content)); err != nil {
			return err
		}
		if r.live != nil {
			r.live.network.written[file.Path] = file.Content
		}
	}
	if err := r.checkOut(ctx); err != nil {
		return err
	}
	if err := r.attachVolumes(ctx); err != nil {
		return err
	}
	// Packages come before the files, which no installer can then read or change.
	if err := r.install(ctx); err != nil {
		return err
	}
	return r.writeFiles(ctx)
}

// withState calls use with what earlier turns have left with the worker. Outside a session it does nothing.
func (r *run) withState(use func(*innerv1.SessionState)) {
	if r.live != nil {
		r.live.withState(use)
	}
}

// streams returns where the session's output stands, if the run carries that on. A concurrent turn has streams of its own.
func (r *run) streams() (at *innerv1.SessionState) {
	if !r.request.Concurrent {
		r.withState(func(state *innerv1.SessionState) {
			at = proto.CloneOf(&innerv1.SessionState{Stdout: state.Stdout, Stderr: state.Stderr})
		})
	}
	return at
}

func hasProgram(request *sluicev1.Request) bool {
	return request.Code != "" || len(request.Command) > 0
}

// program runs the code, and streams its output through DLP.
func (r *run) program(ctx, worker context.Context) error {
	result := r.x.Result
	if !hasProgram(r.request) && !r.request.Restart {
		r.exit = new(sandboxes.Exit)
		return nil
	}
	streams := r.streams()
	if streams != nil {
		defer r.withState(func(state *innerv1.SessionState) { state.Stdout, state.Stderr = streams.Stdout, streams.Stderr })
	}
	output := r.dlp.NewOutput(worker, result.Grant.OutputBytes, streams)
	stored := &storedOutput{ctx: ctx, run: r}
	command := sandboxes.Command{
		Args: slices.Concat(r.request.Command, r.request.Args), Env: r.gateway.Env(),
		Stdout: stored.to(output.Stdout()), Stderr: stored.to(output.Stderr()), Timeout: result.Grant.Timeout.AsDuration(),
	}
	command.Kernel, command.Restart = r.request.Kernel, r.request.Restart
	command.SkippedStdout, command.SkippedStderr = output.Skipped()
	if r.request.Code != "" || r.request.Restart {
		command.Language, command.Code = r.request.Language, []byte(r.request.Code)
	}
	for name, value := range r.request.Env {
		command.Env = append(command.Env, name+"="+value)
	}
	if stdin := append([]byte(r.request.Stdin), r.request.StdinBase64...); len(stdin) > 0 {
		command.Stdin = bytes.NewReader(stdin)
	}
	began, launch := time.Now(), r.box.Run
	if r.live != nil || r.request.Rich {
		launch = r.cell
	}
	process := r.attach(ctx, worker, &command, output)
	exit, err := launch(ctx, command)
	if errors.Is(err, fs.ErrNotExist) && r.request.Cwd != "" {
		err = refusal.New(sluicev1.Status_STATUS_FAILED, stage, "cwd", "the code did not start, because cwd names no folder in the sandbox")
	}
	r.exit, result.Timings.RunMs = &exit, pipeline.Milliseconds(time.Since(began))
	unrecorded := process.close()
	return cmp.Or(output.Close(err == nil && !exit.TimedOut && !exit.OutOfMemory, result), err, unrecorded)
}

func (r *run) clear() {
	defer r.volumes.Close()
	if r.box == nil {
		return
	}
	if err := r.box.Close(); err != nil {
		r.Log.Error("cannot destroy a sandbox", "error", err)
	}
}
