package clustertest

import (
	"io"
	"net"
	"sync"
	"testing"
)

// A relay carries the routes that one node opens to another. While it is cut it
// passes no byte and closes nothing, as a network that drops packets would.
type relay struct {
	listener net.Listener
	mu       sync.Mutex
	// open is closed while bytes may pass.
	open chan struct{}
	cut  bool
}

func startRelay(tb testing.TB, target string) *relay {
	r := &relay{listener: listen(tb), open: make(chan struct{})}
	close(r.open)
	tb.Cleanup(func() { _ = r.listener.Close(); r.set(false) })
	go func() {
		for {
			from, err := r.listener.Accept()
			if err != nil {
				return
			}
			go r.carry(from, target)
		}
	}()
	return r
}

func (r *relay) set(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cut && !r.cut {
		r.open = make(chan struct{})
	} else if !cut && r.cut {
		close(r.open)
	}
	r.cut = cut
}

func (r *relay) await() {
	r.mu.Lock()
	open := r.open
	r.mu.Unlock()
	<-open
}

func (r *relay) carry(from net.Conn, target string) {
	defer from.Close()
	r.await()
	to, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer to.Close()
	ended := make(chan struct{}, 2)
	for _, ends := range [][2]net.Conn{{from, to}, {to, from}} {
		go func() {
			_, _ = io.Copy(gated{r, ends[0]}, ends[1])
			ended <- struct{}{}
		}()
	}
	<-ended
	r.await()
}

type gated struct {
	relay *relay
	to    io.Writer
}

func (g gated) Write(data []byte) (int, error) {
	g.relay.await()
	return g.to.Write(data)
}

func listen(tb testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	return listener
}
