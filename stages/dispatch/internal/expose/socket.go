package expose

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/coder/websocket"
)

// socket relays a WebSocket. Each side has a connection of its own, uncompressed,
// so the program's messages are scanned whole however it frames them.
func (x *exchange) socket(ctx context.Context) error {
	header := x.inward()
	offered := strings.FieldsFunc(strings.Join(x.r.Header.Values("Sec-Websocket-Protocol"), ","),
		func(r rune) bool { return r == ',' || r == ' ' })
	for name := range header {
		if strings.HasPrefix(name, "Sec-Websocket-") {
			delete(header, name)
		}
	}
	client := &http.Client{
		Transport:     x.transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	dialing := &websocket.DialOptions{HTTPClient: client, HTTPHeader: header, Subprotocols: offered}
	program, response, err := websocket.Dial(ctx, x.origin()+x.r.URL.RequestURI(), dialing) //nolint:bodyclose // The library owns it.
	if err != nil && response != nil {
		return httpError{http.StatusBadGateway, fmt.Sprintf("the program answered %d, and did not open a WebSocket", response.StatusCode)}
	}
	if err != nil {
		return err
	}
	defer program.CloseNow() //nolint:errcheck // It may have closed already.
	if err := x.record("served", http.StatusSwitchingProtocols); err != nil {
		return err
	}
	// The origin is the program's to check. The subprotocol is one of the viewer's own words.
	options := &websocket.AcceptOptions{InsecureSkipVerify: true}
	if chosen := program.Subprotocol(); chosen != "" {
		options.Subprotocols = []string{chosen}
	}
	x.begun = true
	viewer, err := websocket.Accept(x.w, x.r, options)
	if err != nil {
		return nil //nolint:nilerr // The library has answered the viewer.
	}
	defer viewer.CloseNow() //nolint:errcheck // It may have closed already.
	program.SetReadLimit(maxMessage)
	viewer.SetReadLimit(maxMessage)
	go relayIn(x.judged, viewer, program)

	sent, err := x.relayOut(x.judged, program, viewer)
	code, reason := x.farewell(err)
	_ = x.record("ended", http.StatusSwitchingProtocols, "bytes", strconv.FormatInt(sent, 10), "close", strconv.Itoa(int(code)))
	_ = viewer.Close(code, reason)
	return nil
}

func relayIn(ctx context.Context, viewer, program *websocket.Conn) {
	for {
		kind, message, err := viewer.Read(ctx)
		if closed, ok := errors.AsType[websocket.CloseError](err); ok {
			_ = program.Close(closed.Code, closed.Reason)
		}
		if err != nil || program.Write(ctx, kind, message) != nil {
			_ = program.CloseNow()
			return
		}
	}
}

func (x *exchange) relayOut(ctx context.Context, program, viewer *websocket.Conn) (sent int64, err error) {
	for {
		kind, message, err := program.Read(ctx)
		if err != nil {
			return sent, err
		}
		safe, err := x.screen(ctx, bytes.NewReader(message))
		if err != nil {
			return sent, x.explain(err)
		}
		message, err = io.ReadAll(safe.Reader())
		if err = errors.Join(err, safe.Close()); err == nil {
			err = viewer.Write(ctx, kind, message)
		}
		if err != nil {
			return sent, err
		}
		sent += int64(len(message))
	}
}

// farewell says how to close the viewer's side.
func (x *exchange) farewell(cause error) (code websocket.StatusCode, reason string) {
	code = websocket.StatusBadGateway
	if closed, ok := errors.AsType[websocket.CloseError](cause); ok {
		var released strings.Builder
		code = closed.Code
		if x.dlp.Copy(x.life, destination, &released, strings.NewReader(closed.Reason)) == nil {
			reason = released.String()
		}
	} else if why, ok := errors.AsType[httpError](cause); ok {
		code, reason = websocket.StatusPolicyViolation, "Sluice: "+why.text
	} else if errors.Is(cause, websocket.ErrMessageTooBig) {
		code = websocket.StatusMessageTooBig
		reason = fmt.Sprintf("Sluice: a message may be at most %d MiB", maxMessage>>20)
	}
	const longest = 123 // What a close frame has room for.
	return code, strings.ToValidUTF8(reason[:min(len(reason), longest)], "")
}
