package vercel

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

const (
	// inputChunk is the most that Vercel's own client sends at once.
	inputChunk = 512 << 10
	maxRecord  = 16 << 20
)

type instance struct {
	driver     driver
	name, path string
	// The session ends no sooner than timeout, in milliseconds, after asked.
	asked   time.Time
	timeout atomic.Int64
}

func (i *instance) ID() string { return i.name }

func (i *instance) post(path string, body any) rest.Request {
	return i.driver.request(http.MethodPost, i.path+path, nil, body)
}

// Extend asks for the difference, since Vercel adds to what is left. It would
// refuse less than a second, and all of a request that went past the plan's bound.
func (i *instance) Extend(ctx context.Context, lifetime time.Duration) error {
	missing := min(time.Since(i.asked)+lifetime, i.driver.longest).Milliseconds() - i.timeout.Load()
	if missing < 1000 {
		return nil
	}
	var reply struct{ Session struct{ Timeout int64 } }
	_, err := i.driver.api.Do(ctx, i.post("/extend-timeout", map[string]int64{"duration": missing}), &reply)
	if err == nil {
		i.timeout.Store(reply.Session.Timeout)
	}
	return err
}

func (i *instance) Upload(ctx context.Context, path string, content []byte) error {
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(zipper)
	err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o644, Size: int64(len(content))})
	if err == nil {
		_, err = archive.Write(content)
	}
	if err = errors.Join(err, archive.Close(), zipper.Close()); err != nil {
		return err
	}
	r := i.post("/fs/write", nil)
	r.Header, r.Body, r.Repeatable = http.Header{"Content-Type": {"application/gzip"}, "X-Cwd": {"/"}}, packed.Bytes(), true
	_, err = i.driver.api.Do(ctx, r, nil)
	return err
}

// Exec starts the command and follows it in one call, whose first record names it.
func (i *instance) Exec(ctx context.Context, args []string) (io.ReadCloser, error) {
	response, err := i.driver.api.Open(ctx, i.post("/cmd", map[string]any{ //nolint:bodyclose // the command closes it
		"command": args[0], "args": args[1:], "env": struct{}{}, "sudo": true, "attachStdin": true, "wait": true, "logs": true,
	}))
	if err != nil {
		return nil, err
	}
	c := &command{Closer: response.Body, instance: i, records: bufio.NewScanner(response.Body)}
	c.records.Buffer(nil, maxRecord)
	first, err := c.next()
	if err == nil && first.Command.ID == "" {
		err = fmt.Errorf("%w: Vercel did not name the command", sandboxes.ErrUnavailable)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.path = "/cmd/" + url.PathEscape(first.Command.ID)
	return c, nil
}

// A command is the output and the input of one that is running.
type command struct {
	io.Closer
	instance *instance
	path     string
	records  *bufio.Scanner
	unread   strings.Reader
	sent     int
}

// A record is one line of the reply: the command, some output, or an error.
type record struct {
	Command struct{ ID string }
	Stream  string
	Data    any
}

func (c *command) next() (r record, err error) {
	switch {
	case !c.records.Scan():
		return r, fmt.Errorf("%w: Vercel's stream ended before the command", sandboxes.ErrUnavailable)
	case json.Unmarshal(c.records.Bytes(), &r) != nil:
		return r, fmt.Errorf("%w: Vercel's stream is not JSON", sandboxes.ErrUnavailable)
	case r.Stream == "error":
		fields, _ := r.Data.(map[string]any)
		if fields["code"] == "sandbox_stopped" {
			return r, provider.ErrGone
		}
		return r, fmt.Errorf("%w: Vercel's stream failed with %.60q", sandboxes.ErrUnavailable, fields["code"])
	}
	return r, nil
}

func (c *command) Read(p []byte) (int, error) {
	for c.unread.Len() == 0 {
		r, err := c.next()
		if err != nil {
			return 0, err
		}
		if r.Command.ID != "" {
			return 0, io.EOF
		}
		if text, ok := r.Data.(string); ok && r.Stream == "stdout" {
			c.unread.Reset(text)
		}
	}
	return c.unread.Read(p)
}

// Send gives each piece its offset, so that one sent twice is written once.
func (c *command) Send(ctx context.Context, lines []byte) error {
	api := c.instance.driver.api
	api.Classify = nil // here 404 is about the command
	for piece := range slices.Chunk(lines, inputChunk) {
		r := c.instance.post(c.path+"/stdin", map[string]any{"data": piece, "offset": c.sent})
		r.Repeatable = true
		if _, err := api.Do(ctx, r, nil); err != nil {
			return err
		}
		c.sent += len(piece)
	}
	return nil
}
