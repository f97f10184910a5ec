// Package callout admits clients that log in to NATS with a token, such as an API key. The NATS servers ask about each
// login that their configuration does not know (an auth callout), and any admission process answers.
package callout

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/proto/wire"
)

const (
	// RequestSubject is where the servers ask.
	RequestSubject = "$SYS.REQ.USER.AUTH"
	// ReplySubjects is where they are answered.
	ReplySubjects = "$SYS._INBOX.>"
	// Timeout is how long a server waits for an answer. It is less than a client waits for the server, so that a wrong
	// password is reported as one even when no admission process runs.
	Timeout = 4 * time.Second

	accountPrefix = "TOKENS_"
)

// An Identity is whom a token stands for. It is always a tenant's client.
type Identity struct {
	Tenant string
	// Login is the caller's name, and may go on with "+" and what tells this token from the caller's others.
	Login string
	// Expires, if set, is when the servers end its connections.
	Expires time.Time
}

// A Verifier knows one kind of token.
type Verifier interface {
	// Verify returns [ErrUnknown] for a token that it has not issued, and [ErrEnded] for one that is no longer valid.
	Verify(ctx context.Context, token string) (Identity, error)
	// Ended reports whether a login is one of its own whose token is no longer valid.
	Ended(ctx context.Context, login string) (bool, error)
}

// The errors of [Verifier.Verify].
var (
	ErrUnknown = errors.New("the login is not known")
	ErrEnded   = errors.New("the token has expired or was revoked")
)

// Account names the NATS account that a tenant's tokens are put in.
func Account(tenant string) string { return accountPrefix + tenant }

// issuer signs the answers, as NATS requires. It is no secret, and an answer does not rest on it: each must repeat a
// random key from its request, which only the admission role may hear, on a subject that only that role may send to.
var issuer, _ = nkeys.FromRawSeed(nkeys.PrefixByteAccount, make([]byte, 32)) // The prefix and the length are right.

// Issuer returns the public key that the servers' configuration names.
func Issuer() string {
	public, _ := issuer.PublicKey() // A key from a seed has one.
	return public
}

// A Service answers the servers, and closes the connections of tokens that have ended.
type Service struct {
	// Conn is the admission role's.
	Conn *nats.Conn
	// Verifiers are tried in order.
	Verifiers []Verifier
	// OpenTenant, if set, is where a token that nobody knows is admitted as anonymous.
	OpenTenant string
	Log        *slog.Logger
}

// Start answers until stop is called.
func (s *Service) Start() (stop func(), err error) {
	service, err := rpc.Serve(s.Conn, RequestSubject, "callout", func(msg *nats.Msg) {
		answer, err := s.answer(msg.Data)
		if err == nil {
			err = msg.Respond([]byte(answer))
		}
		if err != nil {
			s.Log.Warn("cannot tell NATS whether to admit a login", "error", err)
		}
	})
	if err != nil {
		return nil, err
	}
	return service.Wait, nil
}

func (s *Service) answer(data []byte) (string, error) {
	request, err := jwt.DecodeAuthorizationRequestClaims(string(data))
	if err != nil {
		return "", err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	token := request.ConnectOptions.Token
	identity, err := s.verify(token)
	if err == nil {
		response.Jwt, err = userOf(identity, token, request.UserNkey).Encode(issuer)
	}
	if err != nil {
		response.Error = err.Error()
	}
	return response.Encode(issuer)
}

func (s *Service) verify(token string) (Identity, error) {
	if token == "" {
		return Identity{}, ErrUnknown
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	for _, verifier := range s.Verifiers {
		if identity, err := verifier.Verify(ctx, token); !errors.Is(err, ErrUnknown) {
			return identity, err
		}
	}
	if s.OpenTenant == "" {
		return Identity{}, ErrUnknown
	}
	return Identity{Tenant: s.OpenTenant, Login: rpc.Anonymous}, nil
}

// userOf lets a token send its tenant's requests and hear its events. Since a tenant's tokens share an account, none
// may hear requests, and each has an inbox of its own beside the usual one.
func userOf(identity Identity, token, userKey string) *jwt.UserClaims {
	user := jwt.NewUserClaims(userKey)
	user.Name = identity.Login
	user.Audience = Account(identity.Tenant)
	if !identity.Expires.IsZero() {
		user.Expires = identity.Expires.Unix()
	}
	user.Pub.Allow.Add(wire.Subject(identity.Tenant, "*"), wire.FileSubject(identity.Tenant, "*"), whoSubject)
	user.Sub.Allow.Add(wire.EventSubject(identity.Tenant, "*"), wire.TokenInbox(token)+".>", nats.InboxPrefix+">")
	return user
}

// whoSubject is where a server tells a connection who it is.
const whoSubject = "$SYS.REQ.USER.INFO"

// Who returns the identity under which a connection with a token was admitted, without its expiry.
func Who(ctx context.Context, conn *nats.Conn) (Identity, error) {
	var info struct{ User, Account string }
	if err := ask(ctx, conn, whoSubject, nil, &info); err != nil {
		return Identity{}, err
	}
	tenant, ok := strings.CutPrefix(info.Account, accountPrefix)
	if !ok {
		return Identity{}, ErrUnknown
	}
	return Identity{Tenant: tenant, Login: info.User}, nil
}
