package e2bapi

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/process"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// Labels of the turns that this API takes.
	tagLabel     = "e2b.tag"
	contextLabel = "e2b.context"

	maxInputMessage = 1 << 20
	// killWait is how long the reply to a SIGKILL waits for the process to be gone.
	killWait = 5 * time.Second
)

// loginShell is what the SDKs put before a command.
var loginShell = []string{"/bin/bash", "-l", "-c"}

// processes serves a sandbox's commands and terminals, each of which is a concurrent turn.
type processes struct{}

// inHome returns the absolute form of a path that is relative to a user's home folder.
func inHome(user, name string) string {
	folder := home
	if user == "root" {
		folder = "/root"
	}
	if name == "~" || strings.HasPrefix(name, "~/") {
		return path.Join(folder, name[1:])
	}
	return within(folder, name)
}

func within(folder, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(folder, name)
}

func (s *sandbox) checkRoot() error {
	if s.user != defaultUser && !s.session.Root {
		return httpauth.Errorf(connect.CodePermissionDenied,
			"this sandbox can act only as %q: policy, or its back end (%s), does not allow root", defaultUser, s.session.Backend)
	}
	return nil
}

// command returns the turn that runs an argument list as the call's user.
func (s *sandbox) command(args []string) *sluice.Request {
	r := &sluice.Request{Concurrent: true, Command: args}
	script, wrapped := scriptOf(args)
	switch {
	case s.user != defaultUser:
		r.Command = slices.Concat([]string{"sudo", "-E", "-H", "-u", s.user, "--"}, args)
	// Code has its line ends normalised. An argument keeps them, and is analysed as the shell program that it is too.
	case wrapped && strings.TrimSpace(script) != "" && !strings.Contains(script, "\r"):
		r.Command, r.Language, r.Code = nil, "bash", script
	}
	return r
}

// scriptOf returns the command that an SDK has wrapped in a login shell.
func scriptOf(args []string) (script string, wrapped bool) {
	if len(args) == len(loginShell)+1 && slices.Equal(args[:len(loginShell)], loginShell) {
		return args[len(loginShell)], true
	}
	return "", false
}

func (processes) Start(ctx context.Context, start *process.StartRequest, stream *connect.ServerStream[process.StartResponse]) error {
	s, config := sandboxOf(ctx), start.GetProcess()
	if err := s.checkRoot(); err != nil {
		return err
	}
	args, cwd := append([]string{config.GetCmd()}, config.GetArgs()...), inHome(defaultUser, config.GetCwd())
	var repo *sluicev1.Repo
	if script, wrapped := scriptOf(args); wrapped {
		var err error
		if args[len(loginShell)], repo, err = s.prepareGit(ctx, script, cwd); err != nil {
			return explain(err)
		}
	}
	r := s.command(args)
	r.Cwd, r.Env, r.Repo = cwd, config.GetEnvs(), repo
	r.StdinOpen = start.Pty == nil && valueOr(start.Stdin, true)
	if size := start.Pty.GetSize(); start.Pty != nil {
		r.Terminal = &sluicev1.Terminal{Rows: int32(cmp.Or(size.GetRows(), 24)), Cols: int32(cmp.Or(size.GetCols(), 80))}
	}
	if start.Tag != nil {
		r.Labels = map[string]string{tagLabel: *start.Tag}
	}
	r.Timeout = s.timeoutOf(0)
	if deadline, ok := ctx.Deadline(); ok { // The SDK's timeout ends the process, whether or not anyone is listening.
		r.Timeout = s.timeoutOf(time.Until(deadline).Round(time.Millisecond))
	}
	out := &relay{terminal: r.Terminal != nil, write: func(e *process.ProcessEvent) error {
		return stream.Send(&process.StartResponse{Event: e})
	}}
	return out.follow(ctx, s.keepAlive, func() (*sluice.Result, error) { return s.Client.Stream(ctx, s.turn(r), out.event) })
}

func (processes) Connect(ctx context.Context, r *process.ConnectRequest, stream *connect.ServerStream[process.ConnectResponse]) error {
	s := sandboxOf(ctx)
	p, err := s.find(ctx, r.Process)
	if err != nil {
		return err
	}
	out := &relay{terminal: p.Terminal != nil, write: func(e *process.ProcessEvent) error {
		return stream.Send(&process.ConnectResponse{Event: e})
	}}
	if err := out.start(p.Pid); err != nil {
		return err
	}
	return out.follow(ctx, s.keepAlive, func() (*sluice.Result, error) { return s.Client.Follow(ctx, p.Id, out.event) })
}

// A relay passes an execution's events on as those of a process.
type relay struct {
	terminal bool

	mu      sync.Mutex
	write   func(*process.ProcessEvent) error
	started bool
}

// start sends the first event, once.
func (r *relay) start(pid int32) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		return nil
	}
	r.started = true
	return r.write(&process.ProcessEvent{Event: &process.ProcessEvent_Start{Start: &process.ProcessEvent_StartEvent{Pid: uint32(pid)}}})
}

// send sends any other event. A program that could not be started has only those, and no id.
func (r *relay) send(event *process.ProcessEvent) error {
	if err := r.start(0); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.write(event)
}

func (r *relay) event(e *sluice.Event) error {
	data := new(process.ProcessEvent_DataEvent)
	switch {
	case e.Type == "start":
		return r.start(e.Pid)
	case e.Type != "output":
		return nil
	case r.terminal:
		data.Output = &process.ProcessEvent_DataEvent_Pty{Pty: e.Data}
	case e.Stream == "stderr":
		data.Output = &process.ProcessEvent_DataEvent_Stderr{Stderr: e.Data}
	default:
		data.Output = &process.ProcessEvent_DataEvent_Stdout{Stdout: e.Data}
	}
	return r.send(&process.ProcessEvent{Event: &process.ProcessEvent_Data{Data: data}})
}

// follow keeps the stream alive while wait runs, and then ends it as the result says.
func (r *relay) follow(ctx context.Context, keepAlive time.Duration, wait func() (*sluice.Result, error)) error {
	waiting, stop := context.WithCancel(ctx)
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for tick := time.Tick(keepAlive); waiting.Err() == nil; {
			select {
			case <-tick:
				r.ping()
			case <-waiting.Done():
			}
		}
	})
	result, err := wait()
	stop()
	pinging.Wait()
	if err != nil {
		return explain(err)
	}
	return r.end(result)
}

func (r *relay) ping() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		// If the caller has gone, the context ends.
		_ = r.write(&process.ProcessEvent{Event: &process.ProcessEvent_Keepalive{Keepalive: new(process.ProcessEvent_KeepAlive)}})
	}
}

func (r *relay) end(result *sluice.Result) error {
	end := &process.ProcessEvent_EndEvent{ExitCode: result.ExitCode, Exited: true}
	switch refused := refusalOf(result); {
	case doesNotParse(result): // The shell would have said so, and exited with 2.
		end.ExitCode = 2
		if err := r.event(&sluice.Event{Type: "output", Stream: "stderr", Data: []byte(sentences(result.Reasons) + "\n")}); err != nil {
			return err
		}
	case hasRule(refused, "cwd"):
		return invalid("%s", sentences(result.Reasons))
	case result.Status == sluicev1.Status_STATUS_OUT_OF_MEMORY:
		end.ExitCode, end.Exited = -1, false
	case refused != nil && result.Status != sluicev1.Status_STATUS_FAILED:
		return explain(refused)
	}
	end.Status = fmt.Sprintf("exit status %d", end.ExitCode)
	if notes := notesOf(result); notes != "" {
		end.Error = new(notes)
	} else if end.ExitCode != 0 {
		end.Error = new(end.Status)
	}
	return r.send(&process.ProcessEvent{Event: &process.ProcessEvent_End{End: end}})
}

// syntaxError matches the reason for which code is denied when an analyzer can say where it does not parse.
var syntaxError = regexp.MustCompile(`^[^:]*: line \d+, column \d+: `)

// doesNotParse reports whether code was denied for its syntax alone.
func doesNotParse(result *sluice.Result) bool {
	return result.Status == sluicev1.Status_STATUS_DENIED && len(result.Reasons) > 0 &&
		!slices.ContainsFunc(result.Reasons, func(r *sluicev1.Reason) bool {
			return r.Rule != "not-analyzed" || !syntaxError.MatchString(r.Message)
		})
}

// notesOf says what the gates refused or masked in an execution that ran, or "".
func notesOf(result *sluice.Result) string {
	reasons := slices.Clone(result.Reasons)
	for _, found := range result.Redactions {
		reasons = append(reasons, &sluicev1.Reason{Message: fmt.Sprintf("%d of %s masked in %s", found.Count, found.Class, found.Place)})
	}
	if len(reasons) == 0 {
		return ""
	}
	return "Sluice: " + sentences(reasons)
}

// running returns the sandbox's commands and terminals.
func (s *sandbox) running(ctx context.Context) ([]*sluicev1.Process, error) {
	all, err := s.Client.Processes(ctx, s.id())
	return slices.DeleteFunc(all, func(p *sluicev1.Process) bool { return p.Labels[contextLabel] != "" }), explain(err)
}

func (s *sandbox) find(ctx context.Context, selector *process.ProcessSelector) (*sluicev1.Process, error) {
	all, err := s.running(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range all {
		if p.Pid != 0 && uint32(p.Pid) == selector.GetPid() || selector.GetTag() != "" && p.Labels[tagLabel] == selector.GetTag() {
			return p, nil
		}
	}
	return nil, notFound("no command or terminal of this sandbox is running with that pid or tag")
}

// control does something to the process that a selector names.
func control(ctx context.Context, selector *process.ProcessSelector, do func(client *sluice.Client, id string) error) error {
	s := sandboxOf(ctx)
	p, err := s.find(ctx, selector)
	if err != nil {
		return err
	}
	err = do(s.Client, p.Id)
	if hasRule(err, "ended") {
		return notFound("%v", err)
	}
	return explain(err)
}

func (processes) List(ctx context.Context, _ *process.ListRequest) (*process.ListResponse, error) {
	all, err := sandboxOf(ctx).running(ctx)
	list := new(process.ListResponse)
	for _, p := range all {
		args := p.Command
		if len(args) == 0 {
			args = append(slices.Clone(loginShell), p.Code)
		}
		info := &process.ProcessInfo{Pid: uint32(p.Pid), Config: &process.ProcessConfig{Cmd: args[0], Args: args[1:], Cwd: new(p.Cwd)}}
		if tag, ok := p.Labels[tagLabel]; ok {
			info.Tag = &tag
		}
		list.Processes = append(list.Processes, info)
	}
	return list, err
}

func write(ctx context.Context, client *sluice.Client, id string, input *process.ProcessInput) error {
	if data := append(input.GetStdin(), input.GetPty()...); len(data) > 0 {
		return client.Input(ctx, id, data)
	}
	return nil
}

func (processes) SendInput(ctx context.Context, r *process.SendInputRequest) (*process.SendInputResponse, error) {
	return new(process.SendInputResponse), control(ctx, r.Process, func(client *sluice.Client, id string) error {
		return write(ctx, client, id, r.Input)
	})
}

func (processes) StreamInput(
	ctx context.Context, stream *connect.ClientStream[process.StreamInputRequest],
) (*process.StreamInputResponse, error) {
	if !stream.Receive() || stream.Msg().GetStart() == nil {
		return nil, cmp.Or(stream.Err(), invalid("a stream of input begins by naming its process"))
	}
	return new(process.StreamInputResponse), control(ctx, stream.Msg().GetStart().Process, func(client *sluice.Client, id string) error {
		for stream.Receive() {
			if err := write(ctx, client, id, stream.Msg().GetData().GetInput()); err != nil {
				return err
			}
		}
		return stream.Err()
	})
}

func (processes) CloseStdin(ctx context.Context, r *process.CloseStdinRequest) (*process.CloseStdinResponse, error) {
	return new(process.CloseStdinResponse), control(ctx, r.Process, func(client *sluice.Client, id string) error {
		return client.CloseInput(ctx, id)
	})
}

func (processes) SendSignal(ctx context.Context, r *process.SendSignalRequest) (*process.SendSignalResponse, error) {
	return new(process.SendSignalResponse), control(ctx, r.Process, func(client *sluice.Client, id string) error {
		err := client.Signal(ctx, id, strings.TrimPrefix(r.Signal.String(), "SIGNAL_"))
		if err == nil && r.Signal == process.Signal_SIGNAL_SIGKILL {
			ctx, cancel := context.WithTimeout(ctx, killWait)
			defer cancel()
			_, _ = client.Wait(ctx, id) // It has been killed either way.
		}
		return err
	})
}

func (processes) Update(ctx context.Context, r *process.UpdateRequest) (*process.UpdateResponse, error) {
	return new(process.UpdateResponse), control(ctx, r.Process, func(client *sluice.Client, id string) error {
		return client.Resize(ctx, id, int32(r.Pty.GetSize().GetRows()), int32(r.Pty.GetSize().GetCols()))
	})
}
