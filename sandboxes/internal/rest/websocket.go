package rest

import (
	"context"
	"net/http"

	"github.com/coder/websocket"
)

// Dial opens a WebSocket, with the retries and errors of any other call. The
// context bounds the opening only.
func (c Client) Dial(ctx context.Context, r Request) (conn *websocket.Conn, err error) {
	_, err = c.retry(ctx, r, func(request *http.Request) (response *http.Response, err error) { //nolint:bodyclose // the connection is the body
		conn, response, err = websocket.Dial(ctx, request.URL.String(), &websocket.DialOptions{
			HTTPClient: client, HTTPHeader: request.Header,
		})
		switch {
		case err == nil:
			return &http.Response{StatusCode: http.StatusOK}, nil
		case response != nil && response.Body != nil && response.StatusCode >= 300:
			return response, nil
		}
		return nil, err
	})
	return conn, err
}
