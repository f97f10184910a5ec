package egress

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice-run/sluice/sandboxes"
)

// What follows is for a sandbox in which several executions run at once, each with a session of its own. A program says
// which is its own by a name in its proxy settings. Any other program in the sandbox can read that name, so it keeps
// honest programs apart, and is no boundary.

const (
	// turnHeader carries the name where git calls the gateway directly, and not as a proxy.
	turnHeader = "Sluice-Turn"
	// nameWait is how long a connection may take to send its first request.
	nameWait = 30 * time.Second
)

// A budget bounds what all the sessions of one sandbox take of the worker.
type budget struct {
	connections atomic.Int64
	// bodies bounds the memory that request bodies take.
	bodies, pushing *semaphore.Weighted
}

func (g *Gateway) budgetBeside(other *Session) *budget {
	if other != nil {
		return other.budget
	}
	return &budget{bodies: semaphore.NewWeighted(bodiesAtOnce * g.maxBody), pushing: semaphore.NewWeighted(1)}
}

// proxyEnv returns the proxy's URL, and the other variables that give the session's name.
func (s *Session) proxyEnv() (url string, env []string) {
	name := s.exec.Name
	if name == "" {
		return proxyURL, nil
	}
	// Some clients send no user without a password. DLP knows this one for a placeholder.
	return "http://" + name + ":password@" + sandboxes.ProxyAddr,
		[]string{"GIT_CONFIG_PARAMETERS='http." + proxyURL + "/.extraheader=" + turnHeader + ": " + name + "'"}
}

// NameOf returns the [Execution.Name] that a connection's first request gives, if any, and the connection as if nothing had
// been read from it.
func NameOf(conn net.Conn) (name string, whole net.Conn) {
	var read bytes.Buffer
	_ = conn.SetReadDeadline(time.Now().Add(nameWait)) // A connection that has failed fails again when it is served.
	r, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(conn, maxHeaderBytes), &read)))
	_ = conn.SetReadDeadline(time.Time{})
	whole = replayed{conn, io.MultiReader(&read, conn)}
	if err != nil {
		return "", whole
	}
	r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
	if user, _, ok := r.BasicAuth(); ok {
		return user, whole
	}
	return r.Header.Get(turnHeader), whole
}

type replayed struct {
	net.Conn
	content io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.content.Read(p) }
