package daytona

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// An instance is reached through its toolbox.
type instance struct {
	driver  driver
	id      string
	toolbox rest.Client
}

func (i instance) ID() string { return i.id }

func (i instance) Extend(ctx context.Context, lifetime time.Duration) error {
	return i.driver.call(ctx, http.MethodPost, i.id, fmt.Sprintf("/ttl/%d", minutes(lifetime)), nil)
}

func (i instance) Pause(ctx context.Context) error { return i.change(ctx, "/pause", "paused") }

func (i instance) Resume(ctx context.Context, lifetime time.Duration) error {
	if err := i.change(ctx, "/start", "started"); err != nil {
		return err
	}
	return i.Extend(ctx, lifetime)
}

// change takes a conflict to mean that an earlier try is under way, or done.
func (i instance) change(ctx context.Context, action, state string) error {
	if err := i.driver.call(ctx, http.MethodPost, i.id, action, nil); err != nil && rest.Status(err) != http.StatusConflict {
		return err
	}
	_, err := i.driver.await(ctx, record{ID: i.id}, state)
	return err
}

func (i instance) Upload(ctx context.Context, path string, content []byte) error {
	return i.post(ctx, rest.Request{
		Path: "/files/upload-v2", Query: url.Values{"path": {path}}, Repeatable: true,
		Header: http.Header{"Content-Type": {"application/octet-stream"}}, Body: content,
	}, nil)
}

// Exec gives each command a session, since a session runs one at a time. It is
// never deleted: that would kill all that the command started.
func (i instance) Exec(ctx context.Context, args []string) (io.ReadCloser, error) {
	session := rand.Text()
	err := i.post(ctx, rest.Request{Path: "/process/session", JSON: map[string]string{"sessionId": session}, Repeatable: true}, nil)
	if err != nil && rest.Status(err) != http.StatusConflict {
		return nil, err
	}
	var started struct{ CmdID string }
	path := "/process/session/" + session
	body := map[string]any{"command": shellLine(args), "runAsync": true, "suppressInputEcho": true}
	if err := i.post(ctx, rest.Request{Path: path + "/exec", JSON: body}, &started); err != nil {
		return nil, err
	}
	path += "/command/" + url.PathEscape(started.CmdID)
	conn, err := i.toolbox.Dial(ctx, rest.Request{
		Method: http.MethodGet, Path: path + "/logs", Query: url.Values{"follow": {"true"}},
		Header: http.Header{"X-Daytona-Split-Output": {"true"}},
	})
	if err != nil {
		return nil, i.explain(ctx, err)
	}
	conn.SetReadLimit(-1) // a message is streamed, and never held whole
	return &command{instance: i, path: path, ctx: ctx, conn: conn, message: http.NoBody}, nil
}

func (i instance) post(ctx context.Context, r rest.Request, reply any) error {
	r.Method = http.MethodPost
	_, err := i.toolbox.Do(ctx, r, reply)
	return i.explain(ctx, err)
}

// explain asks the control plane about a refusal, since the toolbox's proxy has
// no one status for a missing instance.
func (i instance) explain(ctx context.Context, err error) error {
	if status := rest.Status(err); status != 0 && status != http.StatusTooManyRequests {
		if _, state := i.driver.get(ctx, i.id); errors.Is(state, provider.ErrGone) {
			return state
		}
	}
	return err
}

func shellLine(args []string) string {
	quoted := make([]string, len(args))
	for n, arg := range args {
		quoted[n] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// A command is the output and the input of one that is running.
type command struct {
	instance instance
	path     string
	ctx      context.Context
	conn     *websocket.Conn
	message  io.Reader
}

// Read drops the bytes 1 and 2, three of which say which stream a line is from.
// They can straddle messages, and no line that matters holds either.
func (c *command) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		n, err = c.message.Read(p)
		n = len(slices.DeleteFunc(p[:n], func(b byte) bool { return b == 1 || b == 2 }))
		if errors.Is(err, io.EOF) {
			c.message, err = http.NoBody, nil
			if n == 0 {
				err = c.next()
			}
		}
	}
	return n, err
}

func (c *command) next() error {
	_, message, err := c.conn.Reader(c.ctx)
	if err == nil {
		c.message = message
	} else if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
		return io.EOF
	}
	return err
}

func (c *command) Send(ctx context.Context, lines []byte) error {
	return c.instance.post(ctx, rest.Request{
		Path: c.path + "/input", JSON: map[string]string{"data": string(lines)}, Repeatable: true,
	}, nil)
}

func (c *command) Close() error { return c.conn.CloseNow() }
