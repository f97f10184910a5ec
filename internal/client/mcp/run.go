package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// needs are what any call that runs a program may ask for.
type needs struct {
	Timeout  int32    `json:"timeout_seconds,omitempty" jsonschema:"Seconds before it is stopped."`
	Packages []string `json:"packages,omitempty" jsonschema:"Packages to install first, such as pip:pytest or npm:vite. Policy may refuse."`
	Network  []string `json:"network,omitempty" jsonschema:"Hosts that this call needs, such as api.example.com. There is no other network, and policy may refuse."`
}

func (n needs) request(language, code string) *sluice.Request {
	request := &sluice.Request{Language: language, Code: code, Packages: n.Packages, Network: n.Network}
	if n.Timeout != 0 {
		request.Timeout = durationpb.New(time.Duration(n.Timeout) * time.Second)
	}
	return request
}

type runInput struct {
	Code     string `json:"code" jsonschema:"The program, or the next cell of the session."`
	Language string `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or bash."`
	inSession
	needs
	OneOff bool    `json:"one_off,omitempty" jsonschema:"Run in a new, empty sandbox that is destroyed afterwards, and in no session."`
	Stdin  string  `json:"stdin,omitempty" jsonschema:"Standard input. Nobody can type more."`
	Expose []int32 `json:"expose,omitempty" jsonschema:"Ports of a server in the session to give the user a preview URL for. Policy may refuse."`
}

type waitInput struct {
	ID string `json:"id" jsonschema:"The id that the held call gave."`
}

func (s *server) addRunTools() {
	addTool(s, "run_code", reachesOut,
		`Run code in the sandbox. Returns its status, what it printed, the value of its last expression, and matplotlib charts as images.

Python and JavaScript variables stay from call to call. Each bash call is a new process; run_command has a lasting shell, and start_process runs servers. It gets 60 seconds by default. Long output is cut in the middle: write it to a file and use read_file.`, s.run)
	if s.Shared {
		addTool(s, "wait_for_approval", readsOnly,
			`Wait for a call whose status was "held", which means that a person must approve it. Returns its result, or "held" again after about a minute.`, s.wait)
	}
}

func (s *server) run(ctx context.Context, in runInput) (*mcp.CallToolResult, error) {
	caller, err := s.caller(in.inSession)
	switch {
	case err != nil:
		return nil, err
	case strings.TrimSpace(in.Code) == "":
		return nil, errors.New("code is empty: give the program to run")
	case in.OneOff && in.Session != "":
		return nil, errors.New("one_off runs in no session: leave out one of the two")
	}
	request := in.request(cmp.Or(in.Language, "python"), in.Code)
	request.Stdin, request.Expose = in.Stdin, in.Expose
	if in.OneOff {
		caller.Defaults.Session, request.Rich = "", true
	}
	result, err := s.send(ctx, caller, request)
	if err != nil {
		return nil, err
	}
	return s.reply(ctx, result), nil
}

// turn takes a turn in a session, and words its result.
func (s *server) turn(ctx context.Context, in inSession, request *sluice.Request) (*mcp.CallToolResult, error) {
	result, err := s.do(ctx, in, request)
	if err != nil {
		return nil, err
	}
	return s.reply(ctx, result), nil
}

// do takes a turn in a session.
func (s *server) do(ctx context.Context, in inSession, request *sluice.Request) (*sluice.Result, error) {
	caller, err := s.caller(in)
	if err != nil {
		return nil, err
	}
	return s.send(ctx, caller, request)
}

const noApprover = "\nnote: this needs a person's approval, which only a Sluice server can ask for, so it was not run. " +
	"Do it another way, or tell the user"

// send returns a final result, or one that is held and that somebody could approve.
func (s *server) send(ctx context.Context, caller foreground.Caller, request *sluice.Request) (*sluice.Result, error) {
	caller.Held = func(*sluice.Result) bool { return false }
	result, err := caller.Do(ctx, request, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	if result.Status == sluicev1.Status_STATUS_HELD && !s.Shared {
		_, err := s.Client.Cancel(ctx, result.Id)
		return nil, errors.Join(errors.New(verdict(result)+noApprover), err)
	}
	return result, nil
}

func (s *server) wait(ctx context.Context, in waitInput) (*mcp.CallToolResult, error) {
	if _, ok := s.held.Load(in.ID); !ok {
		return nil, fmt.Errorf("no call of yours was held with the id %q: give the id from that call's reply", in.ID)
	}
	waiting, stop := context.WithTimeout(ctx, longestWait)
	defer stop()
	result, err := s.Client.Wait(waiting, in.ID)
	if err != nil && waiting.Err() != nil {
		result, err = s.Client.Get(ctx, in.ID)
	}
	if err != nil {
		return nil, unreachable(err)
	}
	return s.reply(ctx, result), nil
}

func unreachable(err error) error {
	return fmt.Errorf("the Sluice service did not answer, which is no fault of your code: %w. Try once more, then tell the user", err)
}

// reply gives what Sluice says before anything that the program chose.
func (s *server) reply(ctx context.Context, result *sluice.Result) *mcp.CallToolResult {
	reply := &mcp.CallToolResult{IsError: result.Status.Final() && result.Status != sluicev1.Status_STATUS_SUCCEEDED}
	text := verdict(result)
	if !result.Status.Final() {
		s.held.Store(result.Id, true)
		text += fmt.Sprintf("\nnote: it has not finished, and later calls in its session run before it. "+
			"Tell the user, and call wait_for_approval with the id %q", result.Id)
	}
	text += streamSection("stdout", result.Stdout, result.StdoutTail) + streamSection("stderr", result.Stderr, result.StderrTail)
	// As a rule the traceback is on stderr too.
	if failure := result.Error; failure != nil && !strings.Contains(result.Stderr+result.StderrTail, failure.Name) {
		text += section("error", failure.Name+": "+failure.Message)
	}
	var shown string
	for _, display := range result.Displays {
		form := func(mediaType string) []byte {
			var content bytes.Buffer
			if err := s.Client.WriteDisplay(ctx, display, mediaType, &content); err != nil {
				if display.Objects[mediaType] != "" {
					text += fmt.Sprintf("\nnote: a display's %s could not be fetched: %v", mediaType, err)
				}
				return nil // As a rule it has no such form, or the form is among those withheld.
			}
			return content.Bytes()
		}
		words := string(form("text/plain"))
		for _, mediaType := range []string{"image/png", "image/jpeg"} {
			if data := form(mediaType); data != nil {
				image, err := imageOf(data)
				if len(reply.Content) == maxImages {
					err = fmt.Errorf("one call shows at most %d images", maxImages)
				}
				if err != nil {
					words += "\n(not shown: " + err.Error() + ")"
				} else {
					reply.Content = append(reply.Content, image)
				}
				break
			}
		}
		if display.Main {
			text += section("value", words)
		} else {
			shown += words + "\n"
		}
		for _, mediaType := range slices.Sorted(maps.Keys(display.Withheld)) {
			shown += fmt.Sprintf("(%s was withheld: %s)\n", mediaType, display.Withheld[mediaType])
		}
	}
	text += section("display", shown) + s.diffSection(ctx, result, 0)
	reply.Content = append([]mcp.Content{&mcp.TextContent{Text: text}}, reply.Content...)
	return reply
}
