package callout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Imports maps the subjects on which the admission role asks the servers to those of the system account.
var Imports = map[string]string{
	accountsSubject:    "$SYS.REQ.SERVER.PING.ACCOUNTZ",
	statisticsSubject:  "$SYS.REQ.SERVER.PING.STATSZ",
	connectionsSubject: "$SYS.REQ.SERVER.PING.CONNZ",
	kickSubject("*"):   "$SYS.REQ.SERVER.*.KICK",
}

const (
	accountsSubject    = "sluice.tokens.accounts"
	statisticsSubject  = "sluice.tokens.servers"
	connectionsSubject = "sluice.tokens.connections"

	// AnswerTime is how long a server has to answer.
	AnswerTime = 10 * time.Second
	// sweepInterval bounds how long a connection outlasts its token if it was being admitted, or its server was cut
	// off, at the moment of revocation.
	sweepInterval = 30 * time.Second
	// maxConnections is above a server's default limit of connections.
	maxConnections = 1 << 17
)

func kickSubject(server string) string { return "sluice.tokens.kick." + server }

// A reply is the envelope of a server's answer.
type reply struct {
	Data  any
	Error *struct{ Description string }
	// Statsz takes the place of Data in the answer on statisticsSubject.
	Statsz any
}

func decode(msg *nats.Msg, into any) error {
	answer := reply{Data: into, Statsz: into}
	if err := json.Unmarshal(msg.Data, &answer); err != nil || answer.Error == nil {
		return err
	}
	return errors.New(answer.Error.Description)
}

// ask returns the first server's answer.
func ask(ctx context.Context, conn *nats.Conn, subject string, request []byte, into any) error {
	ctx, cancel := context.WithTimeout(ctx, AnswerTime)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, subject, request)
	if err != nil {
		return err
	}
	return decode(msg, into)
}

// Tenants lists the tenants whose tokens the servers can admit.
func (s *Service) Tenants(ctx context.Context) (tenants []string, err error) {
	var all struct{ Accounts []string }
	if err := ask(ctx, s.Conn, accountsSubject, nil, &all); err != nil {
		return nil, fmt.Errorf("the NATS servers are not set up for keys: "+
			"run `sluice cluster renew`, and restart each with its files (%w)", err)
	}
	for _, account := range all.Accounts {
		if tenant, ok := strings.CutPrefix(account, accountPrefix); ok {
			tenants = append(tenants, tenant)
		}
	}
	slices.Sort(tenants)
	return tenants, nil
}

// Sweep closes, on every server that can be reached, the connections whose tokens have ended.
func (s *Service) Sweep(ctx context.Context) error {
	var statistics struct {
		Servers int `json:"active_servers"`
	}
	if err := ask(ctx, s.Conn, statisticsSubject, nil, &statistics); err != nil {
		return err
	}
	answers, err := s.Conn.SubscribeSync(s.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // It fails only if the connection is closed.
	request := fmt.Appendf(nil, `{"auth": true, "limit": %d}`, maxConnections)
	if err := s.Conn.PublishRequest(connectionsSubject, answers.Subject, request); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, AnswerTime)
	defer cancel()
	for range max(statistics.Servers, 1) {
		msg, err := answers.NextMsgWithContext(waiting)
		if err != nil {
			return fmt.Errorf("a NATS server does not answer: %w", err)
		}
		if err := s.sweepServer(ctx, msg); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) sweepServer(ctx context.Context, msg *nats.Msg) error {
	var server struct {
		ID          string `json:"server_id"`
		Connections []struct {
			ID      uint64 `json:"cid"`
			Login   string `json:"authorized_user"`
			Account string `json:"account"`
		}
	}
	if err := decode(msg, &server); err != nil {
		return err
	}
	byLogin := map[string][]uint64{}
	for _, connection := range server.Connections {
		if strings.HasPrefix(connection.Account, accountPrefix) {
			byLogin[connection.Login] = append(byLogin[connection.Login], connection.ID)
		}
	}
	for login, connections := range byLogin {
		for _, verifier := range s.Verifiers {
			ended, err := verifier.Ended(ctx, login)
			if err == nil && ended {
				err = s.kick(ctx, server.ID, connections)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) kick(ctx context.Context, server string, connections []uint64) error {
	for _, id := range connections {
		ctx, cancel := context.WithTimeout(ctx, AnswerTime)
		// The only fault that the answer can report is that the connection has closed already.
		_, err := s.Conn.RequestWithContext(ctx, kickSubject(server), fmt.Appendf(nil, `{"cid": %d}`, id))
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// Watch sweeps until the context ends, whenever wanted says that there may be something to find.
func (s *Service) Watch(ctx context.Context, wanted func(context.Context) bool) {
	for tick := time.Tick(sweepInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if !wanted(ctx) {
			continue
		}
		if err := s.Sweep(ctx); err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot look for connections of revoked keys", "error", err)
		}
	}
}
