package preview

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/testutil/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T) *nats.Conn {
	t.Helper()
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	must(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.Timeout(time.Minute))
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// pair returns both ends of a tunnel.
func pair(t *testing.T, conn *nats.Conn) (front, worker net.Conn) {
	t.Helper()
	token := NewToken()
	listener, err := Listen(t.Context(), conn, token)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	front, err = dial(t.Context(), conn, ID(token))
	must(t, err)
	worker, err = listener.Accept()
	must(t, err)
	return front, worker
}

func TestATunnelHoldsAWriterBackAndLosesNothing(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		front, worker := pair(t, connect(t))
		sent := make([]byte, 3<<20)
		_, _ = rand.Read(sent)
		must(t, worker.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := worker.Write(sent)
		if err == nil || n > (window+1)*frameSize {
			t.Fatalf("%d bytes were taken with nobody reading: %v", n, err)
		}
		must(t, worker.SetWriteDeadline(time.Time{}))
		go func() {
			_, _ = worker.Write(sent[n:])
			_ = worker.Close()
		}()
		if got, err := io.ReadAll(front); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%d of %d bytes arrived: %v", len(got), len(sent), err)
		}
	})
}

func TestALostFrameEndsATunnel(t *testing.T) {
	conn := connect(t)
	end, err := newTunnel(t.Context(), conn, "own", "peer")
	must(t, err)
	must(t, errors.Join(conn.Publish("own", frame(frameData, 0, []byte("first"))),
		conn.Publish("own", frame(frameData, 2, []byte("third")))))
	if got, err := io.ReadAll(end.near); string(got) != "first" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := dial(t.Context(), conn, ID(NewToken())); !errors.Is(err, errGone) {
		t.Errorf("with no listener: %v", err)
	}
}

func TestTheFormOfABase(t *testing.T) {
	for _, base := range []Base{"https://*.preview.example.net", "https://*.preview.example.net:8443/"} {
		url := base.URL("token")
		if base.Check() != nil || !base.Claims("token.preview.example.net") ||
			base.Claims("preview.example.net") || base.Claims("notpreview.example.net") ||
			!strings.HasPrefix(url, "https://token.preview.example.net") || strings.Count(url, "/") != 3 {
			t.Errorf("%s gives %s, %v", base, url, base.Check())
		}
	}
	for _, base := range []Base{
		"*.example.net", "https://example.net", "https://*", "https://*-a.example.net", "https://a.*.example.net", "https://*.Example.net",
		"https://*.example.net/previews", "https://*.example.net?a", "https://me@*.example.net", "ftp://*.example.net",
		"https://*.example.net.",
	} {
		if base.Check() == nil {
			t.Errorf("%s was accepted", base)
		}
	}
}
