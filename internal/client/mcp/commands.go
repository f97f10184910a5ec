package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// mainShell is the shell that run_command keeps in each session.
const mainShell = "mcp"

type commandInput struct {
	Command string `json:"command" jsonschema:"Bash."`
	Cwd     string `json:"cwd,omitempty" jsonschema:"The folder to run in, from /workspace."`
	inSession
	needs
	Repository string `json:"repository,omitempty" jsonschema:"The folder of a checkout, if the command fetches from its git host."`
}

type startInput struct {
	commandInput
	Terminal bool `json:"terminal,omitempty" jsonschema:"Give it a terminal, for a program that prompts or prints only on one."`
	awaiting
}

// awaiting says how long a call waits for a process.
type awaiting struct {
	Until string `json:"until,omitempty" jsonschema:"A regular expression: wait until the new output matches it, or the process ends."`
	Wait  int32  `json:"wait_seconds,omitempty" jsonschema:"The longest to wait, up to 50: by default 5, or 50 with until."`
}

type ofProcess struct {
	ID string `json:"id" jsonschema:"The id that start_process gave."`
}

type outputInput struct {
	ofProcess
	awaiting
}

type sendInput struct {
	ofProcess
	Text  string `json:"text,omitempty" jsonschema:"What to type. End a line with a newline."`
	Close bool   `json:"close,omitempty" jsonschema:"End its input after the text."`
	awaiting
}

type stopInput struct {
	ofProcess
	Signal string `json:"signal,omitempty" jsonschema:"Only send this signal, such as SIGINT, which the program may handle."`
}

func (s *server) addCommandTools() {
	addTool(s, "run_command", reachesOut, "Run a command in the session's lasting bash shell, and wait for it: cd, variables and "+
		"functions stay for the next call. It gets no input, and 60 seconds by default. For a server, a long job or a program "+
		"that prompts, use start_process. Long output is cut in the middle.", s.runCommand)
	addTool(s, "start_process", reachesOut, "Start a command in the background, and return its id and first output. Other calls do "+
		"not wait for it. It starts in /workspace or cwd, without run_command's directory and variables, and by default is "+
		"stopped after an hour.", s.startProcess)
	addTool(s, "read_output", readsOnly,
		"Return what a background process has printed since you last looked, and whether it has ended. It waits for some output.",
		s.readOutput)
	addTool(s, "send_input", reachesOut,
		"Type into a background process, as to answer a prompt, and return what it prints next.", s.sendInput)
	addTool(s, "stop_process", changesSandbox, "Stop a background process, and return the rest of its output.", s.stopProcess)
	addTool(s, "list_processes", readsOnly, "List your background processes, with the id and state of each.", s.listProcesses)
}

func (s *server) commandRequest(in commandInput) (request *sluice.Request, err error) {
	if strings.TrimSpace(in.Command) == "" {
		return nil, errors.New("command is empty: give the command to run")
	}
	request = in.request("bash", in.Command)
	request.Cwd = in.Cwd
	if in.Repository != "" {
		request.Repo, err = s.checkouts.find(in.inSession, in.Repository)
	}
	return request, err
}

func (s *server) runCommand(ctx context.Context, in commandInput) (*mcp.CallToolResult, error) {
	request, err := s.commandRequest(in)
	if err != nil {
		return nil, err
	}
	request.Shell = mainShell
	return s.turn(ctx, in.inSession, request)
}

func (s *server) startProcess(ctx context.Context, in startInput) (*mcp.CallToolResult, error) {
	request, requestErr := s.commandRequest(in.commandInput)
	caller, callerErr := s.caller(in.inSession)
	wait, waitErr := in.parse()
	if err := cmp.Or(requestErr, callerErr, waitErr); err != nil {
		return nil, err
	}
	request.Concurrent, request.StdinOpen = true, true
	if in.Terminal {
		request.Terminal = &sluicev1.Terminal{Rows: 50, Cols: 200}
	}
	p, err := s.processes.start(s.serving, caller, request)
	if err != nil {
		return nil, err
	}
	p.await(ctx, time.Now().Add(longestWait), func() bool { return p.started || p.held != nil })
	return p.report(ctx, wait)
}

func (s *server) readOutput(ctx context.Context, in outputInput) (*mcp.CallToolResult, error) {
	p, findErr := s.processes.find(in.ID)
	wait, waitErr := in.parse()
	if err := cmp.Or(findErr, waitErr); err != nil {
		return nil, err
	}
	return p.report(ctx, wait)
}

func (s *server) sendInput(ctx context.Context, in sendInput) (*mcp.CallToolResult, error) {
	p, findErr := s.processes.find(in.ID)
	wait, waitErr := in.parse()
	err := cmp.Or(findErr, waitErr)
	if err == nil && in.Text == "" && !in.Close {
		err = errors.New("text is empty: to press Enter, send a newline")
	}
	sending, stop := context.WithTimeout(ctx, longestWait) // A program may never read its input.
	defer stop()
	if err == nil && in.Text != "" {
		err = s.Client.Input(sending, p.execution, []byte(in.Text))
	}
	if err == nil && in.Close {
		err = s.Client.CloseInput(sending, p.execution)
	}
	if err != nil {
		return nil, err
	}
	return p.report(ctx, wait)
}

func (s *server) stopProcess(ctx context.Context, in stopInput) (*mcp.CallToolResult, error) {
	p, err := s.processes.find(in.ID)
	if err != nil {
		return nil, err
	}
	patience := usualWait
	if in.Signal == "" {
		patience = longestWait
		p.stop()
	} else if err := s.Client.Signal(ctx, p.execution, in.Signal); err != nil {
		return nil, err
	}
	p.await(ctx, time.Now().Add(patience), func() bool { return false })
	reply, err := p.report(ctx, patient{})
	if err == nil {
		reply.IsError = false // That it did not succeed is what was asked for.
	}
	return reply, err
}

func (s *server) listProcesses(context.Context, struct{}) (*mcp.CallToolResult, error) {
	var lines []string
	for _, p := range s.processes.list() {
		command, _, _ := strings.Cut(p.command, "\n")
		lines = append(lines, fmt.Sprintf("%s: %s: %.100s", p.id, p.state(), command))
	}
	return say("%s", cmp.Or(strings.Join(lines, "\n"), "you have no background processes: start_process starts one"))
}

const (
	usualWait = 5 * time.Second
	// longestWait is under the minute after which many clients give up on a call.
	longestWait = 50 * time.Second
)

// patient is a checked [awaiting].
type patient struct {
	limit time.Duration
	until *regexp.Regexp
}

func (a awaiting) parse() (wait patient, err error) {
	wait.limit = usualWait
	if a.Until != "" {
		wait.limit = longestWait
		if wait.until, err = regexp.Compile("(?m)" + a.Until); err != nil {
			return wait, fmt.Errorf("until is not a regular expression: %w", err)
		}
	}
	if a.Wait > 0 {
		wait.limit = min(time.Duration(a.Wait)*time.Second, longestWait)
	}
	return wait, nil
}
