package natstest

import (
	"bytes"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
)

// A Link is the network between one process and a NATS server. It works until told otherwise.
type Link struct {
	tb     testing.TB
	server nats.InProcessConnProvider

	mu    sync.Mutex
	conns []net.Conn
	cut   bool
	drop  func(subject string) bool
}

// NewLink returns a link to a server.
func NewLink(tb testing.TB, server nats.InProcessConnProvider) *Link {
	return &Link{tb: tb, server: server}
}

// Connect returns a connection over the link. It reconnects for ever, and closes when the test ends.
func (l *Link) Connect() *nats.Conn {
	l.tb.Helper()
	conn, err := nats.Connect("", nats.InProcessServer(l), nats.MaxReconnects(-1))
	if err != nil {
		l.tb.Fatal(err)
	}
	l.tb.Cleanup(conn.Close)
	return conn
}

// InProcessConn implements [nats.InProcessConnProvider].
func (l *Link) InProcessConn() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		return nil, net.ErrClosed
	}
	conn, err := l.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	l.conns = append(l.conns, conn)
	return lossyConn{conn, l}, nil
}

// Cut breaks the link's connections, and refuses new ones until [Link.Restore].
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = true
	for _, conn := range l.conns {
		conn.Close()
	}
	l.conns = nil
}

// Restore lets the process connect again.
func (l *Link) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = false
}

// DropAcks loses each acknowledgement for which drop returns true. Calls of drop do not
// overlap, and nil loses none. There are two kinds of acknowledgement:
//
//   - The reply to a request, such as a write to a stream. The request is still carried
//     out, and drop gets its subject.
//   - A consumer's acknowledgement of a delivery, whose subject starts with "$JS.ACK.".
func (l *Link) DropAcks(drop func(subject string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop = drop
}

// DropNthAck loses the nth acknowledgement from now whose subject has one of some
// prefixes. The function that it returns gives that subject, or "" until then.
func (l *Link) DropNthAck(n int, prefixes ...string) (dropped func() string) {
	var found string
	l.DropAcks(func(subject string) bool {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(subject, prefix) }) {
			return false
		}
		n--
		if n == 0 {
			found = subject
		}
		return n == 0
	})
	return func() string {
		l.mu.Lock()
		defer l.mu.Unlock()
		return found
	}
}

// DropNextAck loses the next acknowledgement whose subject has a prefix. The test fails if none comes.
func (l *Link) DropNextAck(prefix string) {
	dropped := l.DropNthAck(1, prefix)
	l.tb.Cleanup(func() {
		if dropped() == "" {
			l.tb.Errorf("there was no acknowledgement of %s to drop", prefix)
		}
	})
}

func (l *Link) drops(subject string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.drop != nil && l.drop(subject)
}

// A lossyConn edits what a client sends. The client writes only whole protocol messages.
type lossyConn struct {
	net.Conn
	link *Link
}

func (c lossyConn) Write(p []byte) (int, error) {
	var out []byte
	for rest := p; len(rest) > 0; {
		line, _, _ := bytes.Cut(rest, []byte("\r\n"))
		subject, reply, size := parse(string(line))
		message := rest[:size]
		rest = rest[size:]
		isAck := strings.HasPrefix(subject, "$JS.ACK.")
		switch {
		case (reply == "" && !isAck) || !c.link.drops(subject):
			out = append(out, message...)
		case !isAck: // The reply goes to an inbox that nobody waits on.
			out = append(out, bytes.Replace(message, []byte(reply), []byte(reply+"-lost"), 1)...)
		}
	}
	if _, err := c.Conn.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// parse reads the first line of a protocol message, and returns the size of the whole message.
// The subjects are empty unless it is "PUB subject [reply] size" or "HPUB subject [reply] header-size size".
func parse(line string) (subject, reply string, size int) {
	const crlf = 2
	fields := strings.Fields(line)
	sizes := map[string]int{"PUB": 1, "HPUB": 2}[fields[0]]
	if sizes == 0 {
		return "", "", len(line) + crlf
	}
	if len(fields) == 3+sizes {
		reply = fields[2]
	}
	payload, _ := strconv.Atoi(fields[len(fields)-1])
	return fields[1], reply, len(line) + crlf + payload + crlf
}
