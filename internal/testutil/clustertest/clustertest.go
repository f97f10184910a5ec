// Package clustertest runs what `sluice cluster init` writes: three stock
// nats-server processes on loopback, which a test can kill, freeze and cut off.
package clustertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/cluster"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A Cluster is three nodes. It stops when the test ends.
type Cluster struct {
	// Dir is the cluster's folder, and Remote reaches it under any built-in role.
	Dir    string
	Remote broker.Remote
	Nodes  []*Node
	tb     testing.TB
}

// A Node is one nats-server. Its methods may be called from any goroutine.
type Node struct {
	cluster.Node
	// Dir holds its configuration, its log as nats.log, and its streams under data.
	Dir    string
	tb     testing.TB
	args   []string
	relays []*relay

	mu      sync.Mutex
	process *exec.Cmd
	exited  chan struct{}
}

// Start starts a cluster with the tenant "default" and further logins. It does not wait for an election.
func Start(tb testing.TB, logins ...broker.Login) *Cluster {
	tb.Helper()
	c := New(tb, logins...)
	for _, node := range c.Nodes {
		node.Start()
	}
	return c
}

// New writes a cluster's folder, and starts no node.
func New(tb testing.TB, logins ...broker.Login) *Cluster {
	tb.Helper()
	c := &Cluster{Dir: tb.TempDir(), tb: tb}
	var addresses []string
	for range 3 {
		addresses = append(addresses, fmt.Sprintf("127.0.0.1:%d:%d", FreePort(), FreePort()))
	}
	nodes, err := cluster.ParseNodes(addresses, nil)
	check(tb, err)
	check(tb, cluster.Create(c.Dir, nodes, append(logins, broker.Login{Name: broker.DefaultTenant, Tenant: broker.DefaultTenant})))
	folder, err := cluster.Open(c.Dir)
	check(tb, err)
	defer folder.Close()
	c.Remote = folder.Remote()
	for _, node := range nodes {
		c.Nodes = append(c.Nodes, &Node{Node: node, Dir: folder.NodeDir(node), tb: tb})
	}
	// Nodes tell each other where they listen. They name a dead end, so that no route avoids the relays.
	deadEnd := startRelay(tb, "")
	deadEnd.set(true) // It stays silent, since a node that is refused tries again at once.
	for _, from := range c.Nodes {
		var routes []string
		for _, to := range c.Nodes {
			if to != from {
				r := startRelay(tb, fmt.Sprint("127.0.0.1:", to.RoutePort))
				from.relays, to.relays = append(from.relays, r), append(to.relays, r)
				routes = append(routes, "nats-route://"+r.listener.Addr().String())
			}
		}
		from.args = []string{
			"-c", "nats.conf", "--log", "nats.log", "--routes", strings.Join(routes, ","), "--cluster_advertise",
			deadEnd.listener.Addr().String(),
		}
		tb.Cleanup(from.stop)
	}
	return c
}

var given sync.Map

// FreePort returns an unused port of loopback, below those that the system gives to
// outgoing connections, so that none takes it while its server is down.
func FreePort() int {
	for {
		port := 10_000 + rand.IntN(20_000)
		if _, taken := given.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}

// Flags returns the flags with which a `sluice` command reaches the cluster as a stage or the administrator.
func (c *Cluster) Flags() []string {
	return []string{"--server", c.Remote.URL, "--ca", c.Remote.CAFile, "--credentials", c.Remote.Credentials}
}

// As returns how to reach the cluster as a tenant's user or a named operator.
func (c *Cluster) As(login string) broker.Remote {
	remote := c.Remote
	remote.Credentials = filepath.Join(c.Dir, "users", login+".login")
	return remote
}

// Leader returns the node that leads a stream, or nil if none can be seen to now.
func (c *Cluster) Leader(stream string) *Node {
	conn, err := c.Remote.Connect(broker.Admission, nats.NoReconnect())
	if err != nil {
		return nil
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	js, _ := jetstream.New(conn) // Only an option can be wrong.
	found, err := js.Stream(ctx, stream)
	for _, node := range c.Nodes {
		if err == nil && found.CachedInfo().Cluster != nil && found.CachedInfo().Cluster.Leader == node.Name {
			return node
		}
	}
	return nil
}

// Start starts the node unless it is running, and returns when it listens.
func (n *Node) Start() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		return
	}
	process := exec.Command(testenv.Tool(n.tb, "nats-server"), n.args...)
	process.Dir, process.SysProcAttr = n.Dir, withParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()         // The parent that the node dies with is a thread.
		defer runtime.UnlockOSThread() // Ending it would kill whatever else it has started.
		defer close(exited)
		started <- process.Start()
		_ = process.Wait()
	}()
	if err := <-started; err != nil {
		n.tb.Errorf("starting %s: %v", n.Name, err)
		return
	}
	n.process, n.exited = process, exited
	for giveUp := time.Now().Add(2 * time.Minute); time.Now().Before(giveUp); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", n.Port)); err == nil {
			_ = conn.Close()
			return
		}
	}
	n.tb.Errorf("%s does not listen", n.Name)
}

// Kill ends the node with SIGKILL. Its data stays for the next [Node.Start].
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Process.Kill()
		<-n.exited
		n.process = nil
	}
}

// Freeze stops the process until [Node.Thaw].
func (n *Node) Freeze() { n.signal(syscall.SIGSTOP) }

// Thaw undoes [Node.Freeze].
func (n *Node) Thaw() { n.signal(syscall.SIGCONT) }

func (n *Node) signal(signal syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Process.Signal(signal)
	}
}

// Partition cuts the node off from the others until [Node.Heal]. Clients still reach it.
func (n *Node) Partition() { n.cut(true) }

// Heal joins the node to both others again.
func (n *Node) Heal() { n.cut(false) }

func (n *Node) cut(cut bool) {
	for _, r := range n.relays {
		r.set(cut)
	}
}

func (n *Node) stop() {
	n.Kill()
	if log, _ := os.ReadFile(filepath.Join(n.Dir, "nats.log")); n.tb.Failed() {
		n.tb.Logf("the end of the log of %s:\n%s", n.Name, log[max(len(log)-2500, 0):])
	}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
