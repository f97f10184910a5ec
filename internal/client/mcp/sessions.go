package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	mainSession = "main"
	maxNames    = 1000
)

var sessionName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

type inSession struct {
	Session string `json:"session,omitempty" jsonschema:"Which sandbox to use. The default is main. A new name opens an empty one."`
}

func (in inSession) name() string { return cmp.Or(in.Session, mainSession) }

type closeInput struct {
	Session string `json:"session,omitempty" jsonschema:"The session to end. The default is main."`
}

type forkInput struct {
	From string `json:"from,omitempty" jsonschema:"The session to copy. The default is main."`
	To   string `json:"to" jsonschema:"A name for the copy, of letters, digits, - and _."`
}

func (s *server) addSessionTools() {
	addTool(s, "list_sessions", readsOnly, "List your sessions, with the state of each and when it ends.", s.listSessions)
	addTool(s, "fork_session", changesSandbox, "Copy a session under a new name, to try something without risk to the first. "+
		"Files are always copied; the reply says whether variables were.", s.fork)
	addTool(s, "close_session", destroys,
		"End a session, and delete its files and variables. The next call with its name begins an empty one.", s.closeSession)
}

// caller returns what sends turns to one of the model's sessions.
func (s *server) caller(in inSession) (foreground.Caller, error) {
	name := in.name()
	if !sessionName.MatchString(name) {
		return foreground.Caller{}, errors.New(`a session's name is 1 to 64 letters, digits, "-" and "_"`)
	}
	defaults := proto.CloneOf(s.Defaults)
	if name != mainSession || defaults.Session == "" {
		defaults.Session = s.prefix + name
		if err := s.use(defaults.Session); err != nil {
			return foreground.Caller{}, err
		}
	}
	return foreground.Caller{Client: s.Client, Defaults: defaults, Held: func(held *sluice.Result) bool {
		if !s.Shared { // Nobody can approve it.
			_, _ = s.Client.Cancel(s.serving, held.Id)
		}
		return s.Shared
	}}, nil
}

// use remembers a session, to close it when the client leaves.
func (s *server) use(session string) error {
	if _, known := s.used.LoadOrStore(session, true); !known && s.named.Add(1) > maxNames {
		s.used.Delete(session)
		return fmt.Errorf("you have used %d names of sessions: use one of them again", maxNames)
	}
	return nil
}

func (s *server) listSessions(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
	sessions, err := s.Client.Sessions(ctx)
	if err != nil {
		return nil, unreachable(err)
	}
	var lines []string
	for _, session := range sessions {
		name, own := strings.CutPrefix(session.Name, s.prefix)
		if session.Name == s.Defaults.Session {
			name, own = mainSession, true
		}
		if own {
			line := name + ": " + strings.ToLower(strings.TrimPrefix(session.State.String(), "STATE_"))
			if session.ExpiresAt != nil && session.Cause == "" {
				line += fmt.Sprintf(", ends in %s", time.Until(session.ExpiresAt.AsTime()).Round(time.Minute))
			}
			lines = append(lines, line)
		}
	}
	return say("%s", cmp.Or(strings.Join(lines, "\n"), "you have no sessions yet: run_code opens one"))
}

func (s *server) fork(ctx context.Context, in forkInput) (*mcp.CallToolResult, error) {
	from, fromErr := s.caller(inSession{in.From})
	to, toErr := s.caller(inSession{in.To})
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	sessions, err := s.Client.Sessions(ctx)
	exists := func(c foreground.Caller) bool {
		return slices.ContainsFunc(sessions, func(session *sluicev1.Session) bool { return session.Name == c.Defaults.Session })
	}
	switch {
	case err != nil:
		return nil, unreachable(err)
	case !exists(from):
		return nil, fmt.Errorf("you have no session %s to copy: see list_sessions", cmp.Or(in.From, mainSession))
	case exists(to):
		return nil, fmt.Errorf("the session %s exists already: choose another name, or close it", cmp.Or(in.To, mainSession))
	}
	snapshot := s.prefix + foreground.NewName()
	if _, err := from.Must(ctx, &sluice.Request{Snapshot: snapshot}); err != nil {
		return nil, err
	}
	defer s.Client.Discard(context.WithoutCancel(ctx), snapshot) //nolint:errcheck // At worst it expires.
	result, err := to.Must(ctx, &sluice.Request{Resume: snapshot})
	if err != nil {
		return nil, err
	}
	s.checkouts.replace(inSession{in.To}, inSession{in.From}, func(map[string]*sluicev1.Repo) {})
	if result.StateLost {
		return say("the session %s has a copy of the files, but no variables or processes: define those again", in.To)
	}
	return say("the session %s has a copy of the files, variables and processes", in.To)
}

func (s *server) closeSession(ctx context.Context, in closeInput) (*mcp.CallToolResult, error) {
	caller, err := s.caller(inSession(in))
	if err != nil {
		return nil, err
	}
	_, err = s.Client.CloseSession(ctx, caller.Defaults.Session)
	if refusal, ok := errors.AsType[*sluice.Refusal](err); ok && refusal.Status == sluicev1.Status_STATUS_NOT_FOUND {
		return nil, fmt.Errorf("you have no session %s: see list_sessions", cmp.Or(in.Session, mainSession))
	} else if err != nil {
		return nil, err
	}
	s.checkouts.replace(inSession(in), inSession(in), func(repos map[string]*sluicev1.Repo) { clear(repos) })
	return say("closed %s", cmp.Or(in.Session, mainSession))
}

// closeAll leaves nothing behind for a model that has gone. What it misses expires.
func (s *server) closeAll() {
	s.stop()
	ctx, stop := context.WithTimeout(context.Background(), 10*time.Second)
	defer stop()
	var closing sync.WaitGroup
	for session := range s.used.Range {
		closing.Go(func() { _, _ = s.Client.CloseSession(ctx, session.(string)) })
	}
	for id := range s.held.Range {
		closing.Go(func() { _, _ = s.Client.Cancel(ctx, id.(string)) })
	}
	for _, p := range s.processes.list() { // The user's own session stays open, but nobody could stop these later.
		if !p.hasEnded() {
			closing.Go(func() { _, _ = s.Client.Cancel(ctx, p.execution) })
		}
	}
	closing.Wait()
}
