package e2bapi

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	defaultUser = "user"
	home        = "/home/user"
	// defaultTimeout is in seconds.
	defaultTimeout = 300
	// envdVersion tells the SDKs which features they may use.
	envdVersion = "0.6.4"
)

// The names of a sandbox's annotations, or how they begin.
const (
	settingsAnnotation = "e2b"
	networkAnnotation  = "e2b.network"
	keyAnnotation      = "e2b.key."
	contextAnnotation  = "e2b.context."
	cellsAnnotation    = "e2b.cells."
)

// settings are what a sandbox was created with that its session does not show.
type settings struct {
	Template string `json:"template"`
	// Timeout is in seconds, and is what it gets again when traffic resumes it.
	Timeout    int64  `json:"timeout"`
	OnTimeout  string `json:"on_timeout"`
	AutoResume bool   `json:"auto_resume,omitempty"`
	// Private says that its ports are served only to a holder of its token.
	Private bool          `json:"private,omitempty"`
	Volumes []volumeMount `json:"volumes,omitempty"`
}

// A sandbox is a session that this API has created, as one request sees it.
//
// It is running for as long as its deadline is ahead, even if Sluice has paused its session to make room.
type sandbox struct {
	*caller
	settings
	session *sluicev1.Session
	// user is whom a call on its processes or files acts as, and keepAlive how long a stream of that call may be silent.
	user      string
	keepAlive time.Duration
}

// asSandbox returns nil unless a session is a sandbox that has not ended.
func (c *caller) asSandbox(session *sluicev1.Session) *sandbox {
	s := &sandbox{caller: c, session: session, user: defaultUser}
	switch {
	case session.State != sluicev1.State_STATE_OPEN && session.State != sluicev1.State_STATE_PAUSED:
	case !isID(c.Tenant, session.Name) || json.Unmarshal([]byte(session.Annotations[settingsAnnotation]), &s.settings) != nil:
	case s.paused() && session.Deadline != nil && !sluicev1.Pauses(session.OnDeadline):
	default:
		return s
	}
	return nil
}

func (c *caller) sandbox(ctx context.Context, id string) (*sandbox, error) {
	if isID(c.Tenant, id) {
		session, err := c.Client.Session(ctx, id)
		if err != nil && !hasStatus(err, sluicev1.Status_STATUS_NOT_FOUND) {
			return nil, err
		}
		if err == nil {
			if s := c.asSandbox(session); s != nil {
				return s, nil
			}
		}
	}
	return nil, notFound("there is no sandbox %s: it may have been killed, or reached its timeout", suggest.Quote(id))
}

// withSandbox gives a handler the sandbox that the request's path names.
func withSandbox(handle func(*sandbox, http.ResponseWriter, *http.Request) error) func(*caller, http.ResponseWriter, *http.Request) error {
	return func(c *caller, w http.ResponseWriter, r *http.Request) error {
		s, err := c.sandbox(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		err = handle(s, w, r)
		if sessionEnded(err) {
			return notFound("%v", err)
		}
		return err
	}
}

func (s *sandbox) id() string { return s.session.Name }

func (s *sandbox) paused() bool {
	return s.session.Deadline == nil || !time.Now().Before(s.session.Deadline.AsTime())
}

// turn makes a request a turn of the sandbox. It will not open a new session in the place of one that has just ended.
func (s *sandbox) turn(r *sluice.Request) *sluice.Request {
	r.Session, r.Existing = s.id(), true
	if r.Timeout == nil {
		r.Timeout = durationpb.New(time.Second) // It has no program, and any policy allows that long.
	}
	return r
}

// timeoutOf returns a turn's timeout, cut to what policy allows. Zero asks for all of that.
func (s *sandbox) timeoutOf(wanted time.Duration) *durationpb.Duration {
	most := s.session.MaxTimeout.AsDuration()
	return durationpb.New(max(min(cmp.Or(wanted, most), most), time.Millisecond))
}

// change takes a turn that runs no code.
func (s *sandbox) change(ctx context.Context, r *sluice.Request) error {
	result, err := s.run(ctx, s.turn(r))
	if err == nil && result.StateLost {
		err = s.forgetCells(ctx)
	}
	return err
}

// forgetCells starts the count of each context again, since their interpreters are gone.
func (s *sandbox) forgetCells(ctx context.Context) error {
	cleared := map[string]string{}
	for name := range s.session.Annotations {
		if strings.HasPrefix(name, cellsAnnotation) {
			cleared[name] = ""
			delete(s.session.Annotations, name)
		}
	}
	if len(cleared) == 0 {
		return nil
	}
	_, err := s.run(ctx, s.turn(&sluice.Request{Annotations: cleared}))
	return err
}

// withTimeout gives a request the deadline of a sandbox that is to run for some seconds more.
func (s *settings) withTimeout(r *sluice.Request, seconds int64) (*sluice.Request, error) {
	const year = 366 * 24 * 60 * 60
	if seconds < 0 || seconds > year {
		return nil, invalid("timeout is %d seconds, and must be from 0 to a year", seconds)
	}
	r.Deadline, r.OnDeadline = durationpb.New(time.Duration(seconds)*time.Second), s.OnTimeout
	if seconds > 0 {
		r.Extend = r.Deadline
	}
	return r, nil
}

// keepLong has a request keep the session for as long as policy allows, as suits one that may be paused.
func (s *sandbox) keepLong(r *sluice.Request) *sluice.Request {
	// Policy counts from when the request is accepted, which is a little later.
	const margin = time.Minute
	if left := time.Until(s.session.MaxExpiresAt.AsTime()) - margin; left > max(r.Extend.AsDuration(), time.Second) {
		r.Extend = durationpb.New(left.Truncate(time.Second))
	}
	return r
}

// runFor sets how much longer the sandbox runs, along with whatever else a request changes.
func (s *sandbox) runFor(ctx context.Context, seconds int64, r *sluice.Request) error {
	r, err := s.withTimeout(r, seconds)
	if err != nil {
		return err
	}
	if sluicev1.Pauses(s.OnTimeout) {
		s.keepLong(r)
	}
	return s.change(ctx, r)
}

// wake readies the sandbox for traffic, or says that it is not running.
func (s *sandbox) wake(ctx context.Context) error {
	switch {
	case s.paused() && s.AutoResume:
		return s.runFor(ctx, max(s.Timeout, defaultTimeout), new(sluice.Request))
	case s.paused():
		return notRunning()
	case s.session.State == sluicev1.State_STATE_PAUSED:
		return s.change(ctx, new(sluice.Request))
	}
	return nil
}

func (s *sandbox) health(w http.ResponseWriter, _ *http.Request) error {
	if s.paused() {
		return notRunning()
	}
	return noContent(w, nil)
}

// keyRecord returns the annotation by which a signed URL, or a visitor to a port, is served under the caller's key.
func (c *caller) keyRecord(id string) (name, sealed string) {
	return keyAnnotation + letters(c.seals.derive("name", id, c.key), 12), c.seals.seal(forRecord, id, c.key)
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // It is given only plain structs.
	return string(text)
}
