package preview

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// The kinds of frame. Each is followed by its number, so that a lost one ends the tunnel.
const (
	frameData byte = iota
	frameCredit
	frameAlive
	frameEnd
	frameBusy
)

const (
	headerSize = 1 + 8
	frameSize  = 64 << 10
	// window is how many frames of data may be on their way, which bounds what a slow reader costs.
	window = 4
	// A tunnel ends if its peer sends nothing for `silence`, or if what a finished peer sent goes unread for
	// `lingering`.
	beat, silence, lingering = 5 * time.Second, 30 * time.Second, 2 * time.Minute
)

// A tunnel is one end of a byte stream over two NATS subjects.
type tunnel struct {
	conn *nats.Conn
	peer string
	// near is the user's end of a pipe, and far is the tunnel's.
	near, far net.Conn
	life      context.Context
	stop      context.CancelFunc
	// answer receives the kind of the peer's first frame, or frameEnd if nobody is there.
	answer   chan byte
	credit   chan struct{}
	incoming chan []byte
	deadline atomic.Int64

	sending sync.Mutex
	sent    uint64
	// received is used only by the subscription's goroutine.
	received uint64
	// ended is closed when the peer has sent its last frame.
	ended chan struct{}
}

// newTunnel starts one that lasts no longer than ctx.
func newTunnel(ctx context.Context, conn *nats.Conn, own, peer string) (*tunnel, error) {
	t := &tunnel{
		conn: conn, peer: peer, answer: make(chan byte, 1), credit: make(chan struct{}, window),
		incoming: make(chan []byte, window), ended: make(chan struct{}),
	}
	t.near, t.far = net.Pipe()
	t.life, t.stop = context.WithCancel(ctx)
	t.expect(silence)
	sub, err := conn.Subscribe(own, t.receive)
	if err != nil {
		t.stop()
		return nil, err
	}
	context.AfterFunc(t.life, func() {
		t.send(frameEnd, nil)
		_ = sub.Unsubscribe() // It fails only if the connection has closed.
		_ = t.far.Close()
	})
	go t.pump()
	go t.deliver()
	go t.watch()
	return t, nil
}

func (t *tunnel) expect(within time.Duration) { t.deadline.Store(time.Now().Add(within).UnixNano()) }

func frame(kind byte, number uint64, data []byte) []byte {
	return append(binary.BigEndian.AppendUint64(append(make([]byte, 0, headerSize+len(data)), kind), number), data...)
}

func (t *tunnel) send(kind byte, data []byte) {
	t.sending.Lock()
	defer t.sending.Unlock()
	if t.conn.Publish(t.peer, frame(kind, t.sent, data)) != nil {
		t.stop()
	}
	t.sent++
}

func (t *tunnel) receive(msg *nats.Msg) {
	select {
	case <-t.ended:
		return
	default:
	}
	kind := frameEnd
	inOrder := len(msg.Data) >= headerSize && binary.BigEndian.Uint64(msg.Data[1:]) == t.received
	if inOrder {
		kind = msg.Data[0]
	}
	t.received++
	if t.received == 1 {
		t.answer <- kind
	}
	t.expect(silence)
	switch kind {
	case frameAlive:
	case frameCredit:
		select {
		case <-t.credit:
		default:
		}
	case frameData:
		select {
		case t.incoming <- msg.Data[headerSize:]:
		default: // The peer has overrun the window.
			t.stop()
		}
	default:
		t.expect(lingering)
		close(t.ended)
		close(t.incoming)
	}
}

// pump sends what the user writes, and discards it once the peer has gone.
func (t *tunnel) pump() {
	defer t.stop()
	for buffer := make([]byte, frameSize); ; {
		n, err := t.far.Read(buffer)
		if err != nil {
			return
		}
		select {
		case t.credit <- struct{}{}:
			t.send(frameData, buffer[:n])
		case <-t.ended:
		case <-t.life.Done():
			return
		}
	}
}

// deliver hands the user what the peer sent.
func (t *tunnel) deliver() {
	for {
		select {
		case data, more := <-t.incoming:
			if !more {
				t.stop()
				return
			}
			if _, err := t.far.Write(data); err != nil {
				return // The user has closed its end. The pump may still have its last bytes.
			}
			t.send(frameCredit, nil)
		case <-t.life.Done():
			return
		}
	}
}

func (t *tunnel) watch() {
	for tick := time.Tick(beat); ; {
		select {
		case now := <-tick:
			if now.UnixNano() > t.deadline.Load() {
				t.stop()
			}
			t.send(frameAlive, nil)
		case <-t.life.Done():
			return
		}
	}
}
