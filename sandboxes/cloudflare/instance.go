package cloudflare

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

const (
	// maxOutput ends a stream, so that another is started. The Worker keeps all of
	// a command's output in memory, of which it has 128 MB.
	maxOutput = 16 << 20
	// settleTime is how long a call may take once nobody is waiting for it.
	settleTime = 20 * time.Second
	// ifMarked runs a command only in the instance that was created.
	ifMarked = `if [ -e ` + marker + ` ]; then echo here; exec "$@"; else echo lost; fi`
)

type instance struct {
	driver   *driver
	id       string
	mayExist atomic.Bool
	// Each call holds calls for reading until the bridge has answered it.
	calls   sync.RWMutex
	retired bool
}

func (i *instance) ID() string { return i.id }

func (i *instance) retire() {
	i.calls.Lock()
	defer i.calls.Unlock()
	i.retired = true
}

// open makes a call that outlives its context until the bridge has answered, so
// that [driver.Delete] comes after it. The caller closes the reply.
func (i *instance) open(ctx context.Context, r rest.Request) (io.ReadCloser, error) {
	i.calls.RLock()
	defer i.calls.RUnlock()
	if i.retired {
		return nil, provider.ErrGone
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	settle := context.AfterFunc(ctx, func() { time.AfterFunc(settleTime, cancel) })
	r.Path = "/sandbox/" + i.id + r.Path
	response, err := i.driver.api.Open(lasting, r) //nolint:bodyclose // the caller does
	if settle(); err != nil {
		cancel()
		return nil, err
	}
	stop := context.AfterFunc(ctx, cancel)
	return reply{response.Body, func() { stop(); cancel() }}, nil
}

type reply struct {
	io.ReadCloser
	release func()
}

func (r reply) Close() error {
	defer r.release()
	return r.ReadCloser.Close()
}

func (i *instance) Upload(ctx context.Context, path string, content []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	body, err := i.open(ctx, rest.Request{
		Method: http.MethodPut, Path: "/file" + path, Body: content, Header: http.Header{"Content-Type": {"application/octet-stream"}},
	})
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, body, 1<<10) // so that the connection is used again
	return body.Close()
}

func (i *instance) Exec(ctx context.Context, args []string) (io.ReadCloser, error) {
	argv := append([]string{"sh", "-c", ifMarked, "sh"}, args...)
	body, err := i.open(ctx, rest.Request{Method: http.MethodPost, Path: "/exec", JSON: map[string]any{"argv": argv}})
	if err != nil {
		return nil, err
	}
	out := &output{Closer: body, lines: bufio.NewScanner(body)}
	out.lines.Buffer(nil, 4<<20)
	var first [len("here\n")]byte
	switch _, err = io.ReadFull(out, first[:]); string(first[:]) {
	case "here\n":
		return out, nil
	case "lost\n":
		return nil, errors.Join(provider.ErrGone, out.Close())
	}
	if !errors.Is(err, sandboxes.ErrUnavailable) {
		err = fmt.Errorf("%w: the Worker's container did not run sh", sandboxes.ErrUnavailable)
	}
	return nil, errors.Join(err, out.Close())
}

// An output reads standard output from the bridge's server-sent events.
type output struct {
	io.Closer
	lines  *bufio.Scanner
	event  string
	unread []byte
	total  int
}

func (o *output) Read(p []byte) (n int, err error) {
	for len(o.unread) == 0 {
		if o.total > maxOutput || o.event == "exit" {
			return 0, io.EOF
		}
		if !o.lines.Scan() || o.event == "error" {
			return 0, fmt.Errorf("%w: the Worker's stream ended before the command", sandboxes.ErrUnavailable)
		}
		switch field, value, _ := bytes.Cut(o.lines.Bytes(), []byte(": ")); {
		case string(field) == "event":
			o.event = string(value)
		case string(field) == "data" && o.event == "stdout":
			if o.unread, err = base64.StdEncoding.AppendDecode(nil, value); err != nil {
				return 0, fmt.Errorf("%w: the Worker's stream is not base64", sandboxes.ErrUnavailable)
			}
			o.total += len(o.unread)
		}
	}
	n = copy(p, o.unread)
	o.unread = o.unread[n:]
	return n, nil
}
