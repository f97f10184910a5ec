package sandboxtest

import (
	"io"
	"net"
	"os"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

const dial = `
import socket
def dial():
    return socket.create_connection(("127.0.0.1", 3128))
def drain(conn):
    return conn.makefile("rb").read()
`

// serving gives a sandbox a proxy that handles each connection and closes it.
func serving(handle func(net.Conn)) func(*sandboxes.Spec) {
	return func(s *sandboxes.Spec) {
		s.Egress = func(conn net.Conn) {
			defer conn.Close()
			handle(conn)
		}
	}
}

// echo answers only after the end of its input. The program notices any failure.
func echo(conn net.Conn) {
	data, _ := io.ReadAll(conn)
	_, _ = conn.Write(data)
}

var egressCases = cases{
	"refused without a proxy": func(c check) {
		c.prints(python(dial+`
try:
    print(len(drain(dial())))
except ConnectionError:
    print(0)`), "0\n")
	},
	"a large exchange with a half-close": func(c check) {
		c.start("python", serving(echo)).prints(python(dial+`
import random
data, conn = random.randbytes(4 << 20), dial()
conn.sendall(data)
conn.shutdown(socket.SHUT_WR)
print(drain(conn) == data)`), "True\n")
	},
	"many connections": func(c check) {
		c.start("python", serving(echo)).prints(python(dial+`
conns = [dial() for _ in range(300)]
for n, conn in enumerate(conns):
    conn.sendall(b"%d" % n)
    conn.shutdown(socket.SHUT_WR)
print([int(drain(conn)) for conn in conns] == list(range(300)))`), "True\n")
	},
	"a stalled connection holds up nothing else": func(c check) {
		ended := make(chan struct{})
		b := c.start("python", serving(func(conn net.Conn) {
			_, _ = io.Copy(conn, zeros{}) // until the program is gone
			close(ended)
		}))
		b.prints(python(dial+"import time\nconn = dial(); conn.recv(1); time.sleep(0.3); print('free')"), "free\n")
		select {
		case <-ended:
		case <-c.ctx.Done():
			c.Error("the connection outlived the program")
		}
	},
	"deadlines": func(c check) {
		c.start("python", serving(func(conn net.Conn) {
			_ = conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
			if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
				_, _ = io.WriteString(conn, "too slow")
			}
		})).prints(python(dial+"print(drain(dial()).decode())"), "too slow\n")
	},
}
