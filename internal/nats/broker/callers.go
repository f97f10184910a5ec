package broker

import (
	"errors"
	"io"
	"net"
	"strings"

	"github.com/nats-io/nats.go"
)

// ErrUnchecked means that a server would take any name and password.
var ErrUnchecked = errors.New("the NATS server asks for no login, so a name and password prove nothing")

// ConnectAs connects from within this process with a caller's own login, or
// with none if the name is empty.
func (s *Server) ConnectAs(name, password string, options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append(options, nats.InProcessServer(buffered{s.nats}), nats.UserInfo(name, password), nats.NoReconnect())...)
}

// buffered gives an in-process connection a buffer each way. Without one, a server that writes "wrong password"
// and a client that writes PING wait for each other.
type buffered struct{ nats.InProcessConnProvider }

func (s buffered) InProcessConn() (net.Conn, error) {
	server, err := s.InProcessConnProvider.InProcessConn()
	if err != nil {
		return nil, err
	}
	client, middle := net.Pipe()
	go func() {
		_, _ = io.Copy(server, middle)
		_ = server.Close()
	}()
	go func() {
		_, _ = io.Copy(middle, server)
		_ = middle.Close()
	}()
	return client, nil
}

// ConnectAs connects with a caller's own login, or with none if the name is
// empty. It never lends the caller a login of this process.
func (r Remote) ConnectAs(name, password string, options ...nats.Option) (*nats.Conn, error) {
	servers := strings.Split(r.URL, ",")
	for i, server := range servers {
		address := Remote{URL: strings.TrimSpace(server)}.first()
		address.User = nil // A login in the URL would override the caller's.
		servers[i] = address.String()
	}
	if r.CAFile != "" {
		options = append(options, nats.RootCAs(r.CAFile))
	}
	conn, err := nats.Connect(strings.Join(servers, ","), append(options, nats.UserInfo(name, password))...)
	if err == nil && name != "" && !conn.AuthRequired() {
		conn.Close()
		return nil, ErrUnchecked
	}
	return conn, err
}
