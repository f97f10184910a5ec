package preview

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// maxTunnels bounds the connections to one preview, from all fronts together.
const maxTunnels = 64

var (
	errGone = errors.New("there is no such preview")
	errBusy = errors.New("the preview has too many connections")
)

type listener struct {
	life     context.Context
	stop     context.CancelFunc
	accepted chan net.Conn
}

// Listen takes the connections that fronts make to a preview. Closing the
// listener ends those too.
func Listen(ctx context.Context, conn *nats.Conn, token string) (net.Listener, error) {
	l, open := &listener{accepted: make(chan net.Conn)}, make(chan struct{}, maxTunnels)
	l.life, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	sub, err := conn.Subscribe(openPrefix+ID(token), func(msg *nats.Msg) {
		name, ok := strings.CutPrefix(msg.Reply, downPrefix)
		if !ok {
			return
		}
		select {
		case open <- struct{}{}:
		default:
			_ = msg.Respond(frame(frameBusy, 0, nil)) // If this reply is lost, the front times out.
			return
		}
		t, err := newTunnel(l.life, conn, upPrefix+name, msg.Reply)
		if err != nil {
			<-open
			return
		}
		context.AfterFunc(t.life, func() { <-open })
		t.send(frameAlive, nil)
		select {
		case l.accepted <- t.near:
		case <-l.life.Done():
		}
	})
	if err == nil {
		context.AfterFunc(l.life, func() { _ = sub.Unsubscribe() })
		err = conn.FlushTimeout(30 * time.Second) // The URL must work as soon as anyone has it.
	}
	if err != nil {
		l.stop()
		return nil, err
	}
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.life.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.stop()
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "nats", Name: "preview"} }

// dial connects to the preview of an [ID]. The connection lasts no longer than life.
func dial(life context.Context, conn *nats.Conn, id string) (net.Conn, error) {
	name := rand.Text()
	t, err := newTunnel(life, conn, downPrefix+name, upPrefix+name)
	if err != nil {
		return nil, err
	}
	// If nobody listens, NATS answers with an empty message, which reads as the end.
	if err = conn.PublishRequest(openPrefix+id, downPrefix+name, nil); err == nil {
		var answer byte
		select {
		case answer = <-t.answer:
		case <-t.life.Done():
			select {
			case answer = <-t.answer:
			default:
				return nil, errors.New("the worker did not answer")
			}
		}
		if err = map[byte]error{frameBusy: errBusy, frameEnd: errGone}[answer]; err == nil {
			return t.near, nil
		}
	}
	t.stop()
	return nil, err
}
