package httpauth

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// ErrToken is the answer to an API key that does not admit its holder.
var ErrToken = errors.New("the API key is wrong, has expired or was revoked")

// TokenOf returns the API key in a request's X-API-Key header, or else its bearer token, or "".
func TokenOf(r *http.Request) string {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	return cmp.Or(r.Header.Get("X-API-Key"), strings.TrimSpace(bearer))
}

// OpenToken returns a new connection for the holder of a token, which is the caller's to close. Tokens are too long
// to guess, so wrong ones are not slowed down.
func (a *Authenticator) OpenToken(r *http.Request, token string) (*nats.Conn, error) {
	if len(token) > maxLogin {
		return nil, connect.NewError(connect.CodeUnauthenticated, ErrToken)
	}
	// A connection that a server has closed learns why only by trying again, so it does that soon.
	const wait = 100 * time.Millisecond
	conn, err := a.Connect("", "", append(optionsFor(a.clientOf(r)), sluice.APIKey(token),
		nats.ReconnectWait(wait), nats.ReconnectJitter(wait, wait), nats.MaxReconnects(int(time.Minute/wait)))...)
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, connect.NewError(connect.CodeUnauthenticated, ErrToken)
	}
	if err != nil {
		return nil, a.unavailable(err)
	}
	return conn, nil
}
