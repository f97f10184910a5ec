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
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// approvalWait is under the minute after which many clients give up on a call.
const approvalWait = 50 * time.Second

type runInput struct {
	Code     string `json:"code" jsonschema:"The program, or the next cell of the session."`
	Language string `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or bash."`
	inSession
	OneOff   bool     `json:"one_off,omitempty" jsonschema:"Run in a new, empty sandbox that is destroyed afterwards, and in no session."`
	Stdin    string   `json:"stdin,omitempty" jsonschema:"Standard input. Nobody can type more."`
	Timeout  int32    `json:"timeout_seconds,omitempty" jsonschema:"Seconds before the code is interrupted; 60 unless the user has set another default."`
	Packages []string `json:"packages,omitempty" jsonschema:"pip or npm packages to install first. Policy may refuse."`
	Network  []string `json:"network,omitempty" jsonschema:"Hosts that this call needs, such as api.example.com. There is no other network, and policy may refuse."`
	Expose   []int32  `json:"expose,omitempty" jsonschema:"Ports of a server in the session to give the user a preview URL for. Policy may refuse."`
}

type waitInput struct {
	ID string `json:"id" jsonschema:"The id that run_code gave."`
}

func (s *server) addRunTools() {
	addTool(s, "run_code", reachesOut,
		`Run code in the sandbox. Returns its status, what it printed, the value of its last expression, and matplotlib charts as images.

Python and JavaScript variables stay from call to call. Each bash call is a new process in /workspace, so files stay but cd and export do not; use bash to list, search and move files. To keep a server running, start it in the background. Long output is cut in the middle: write it to a file and use read_file.`, s.run)
	if s.Shared {
		addTool(s, "wait_for_approval", readsOnly,
			`Wait for a run_code call whose status was "held", which means that a person must approve it. Returns its result, or "held" again after about a minute.`, s.wait)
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
	request := &sluice.Request{
		Language: cmp.Or(in.Language, "python"),
		Code:     in.Code,
		Stdin:    in.Stdin,
		Packages: in.Packages,
		Network:  in.Network,
		Expose:   in.Expose,
	}
	if in.OneOff {
		caller.Defaults.Session, request.Rich = "", true
	}
	if in.Timeout != 0 {
		request.Timeout = durationpb.New(time.Duration(in.Timeout) * time.Second)
	}
	caller.Held = func(*sluice.Result) bool { return false }
	result, err := caller.Do(ctx, request, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	if result.Status == sluicev1.Status_STATUS_HELD && !s.Shared {
		return nil, s.abandon(ctx, result)
	}
	return s.reply(ctx, result), nil
}

// abandon cancels a held run that nobody could approve.
func (s *server) abandon(ctx context.Context, held *sluice.Result) error {
	_, err := s.Client.Cancel(ctx, held.Id)
	return errors.Join(fmt.Errorf("%s\nnote: this needs a person's approval, which only a Sluice server can ask for, so it was not run. "+
		"Do it another way, or tell the user", verdict(held)), err)
}

func (s *server) wait(ctx context.Context, in waitInput) (*mcp.CallToolResult, error) {
	if _, ok := s.held.Load(in.ID); !ok {
		return nil, fmt.Errorf("no call of yours was held with the id %q: give the id from run_code's reply", in.ID)
	}
	waiting, stop := context.WithTimeout(ctx, approvalWait)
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
	reply.Content = append([]mcp.Content{&mcp.TextContent{Text: text + section("display", shown)}}, reply.Content...)
	return reply
}
