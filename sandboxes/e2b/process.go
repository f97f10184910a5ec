package e2b

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// A stream of the Connect protocol is frames of a flag (1 byte), a length (4) and JSON.
const (
	frameHeader = 5
	maxFrame    = 4 << 20
	flagLast    = 2
)

// asRoot is Basic authentication as "root" with no password, which is how envd is told the user.
const asRoot = "Basic cm9vdDo="

// A process is a command's stream of events, read as its standard output.
type process struct {
	daemon *rest.Client
	events io.ReadCloser
	pid    uint32
	unread []byte
}

// Exec implements [provider.Instance]. It sends no Connect-Timeout-Ms, at which
// envd would kill the command.
func (i *instance) Exec(ctx context.Context, args []string) (io.ReadCloser, error) {
	start, err := json.Marshal(map[string]any{"process": map[string]any{"cmd": args[0], "args": args[1:], "cwd": "/"}, "stdin": true})
	if err != nil {
		return nil, err
	}
	p := &process{daemon: i.daemon.Load()}
	response, err := p.daemon.Open(ctx, rest.Request{ //nolint:bodyclose // the process closes it
		Method: http.MethodPost, Path: "/process.Process/Start",
		Header: http.Header{"Content-Type": {"application/connect+json"}, "Connect-Protocol-Version": {"1"}, "Authorization": {asRoot}},
		Body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...),
	})
	if err != nil {
		return nil, err
	}
	for p.events = response.Body; p.pid == 0; {
		if err := p.next(); err != nil {
			p.Close()
			return nil, fmt.Errorf("starting a command: %w", err)
		}
	}
	return p, nil
}

func (p *process) Read(buf []byte) (int, error) {
	for len(p.unread) == 0 {
		if err := p.next(); err != nil {
			return 0, err
		}
	}
	n := copy(buf, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// next takes in one event.
func (p *process) next() error {
	var header [frameHeader]byte
	if _, err := io.ReadFull(p.events, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return errors.New("envd sent a frame that is too large")
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(p.events, payload); err != nil {
		return err
	}
	var frame struct {
		Event struct {
			Start struct{ PID uint32 }
			Data  struct{ Stdout []byte }
		}
		Error *struct{ Code, Message string }
	}
	switch {
	case json.Unmarshal(payload, &frame) != nil:
		return errors.New("envd sent a malformed frame")
	case frame.Error != nil: // with HTTP's status long since given as 200
		return fmt.Errorf("envd answered %.40q: %.300q", frame.Error.Code, frame.Error.Message)
	case header[0]&flagLast != 0:
		return io.EOF
	case p.pid == 0:
		p.pid = frame.Event.Start.PID
	}
	p.unread = frame.Event.Data.Stdout
	return nil
}

// Send implements [provider.Sender].
func (p *process) Send(ctx context.Context, lines []byte) error {
	_, err := p.daemon.Do(ctx, rest.Request{
		Method: http.MethodPost, Path: "/process.Process/SendInput", Header: http.Header{"Connect-Protocol-Version": {"1"}},
		JSON: map[string]any{"process": map[string]any{"pid": p.pid}, "input": map[string]any{"stdin": lines}}, Repeatable: true,
	}, nil)
	return err
}

func (p *process) Close() error { return p.events.Close() }
