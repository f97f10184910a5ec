package contract

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// testMalformedHeaders speaks the protocol itself, since no client library writes such headers.
func testMalformedHeaders(t *testing.T, url string) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	hello, err := json.Marshal(map[string]any{"user": "ada", "pass": password, "headers": true, "verbose": false})
	check(t, err)
	fmt.Fprintf(conn, "CONNECT %s\r\nSUB reply 1\r\n", hello)
	lines := bufio.NewScanner(conn)

	const forged, body = `Nats-Request-Info: {"user":"bob"}`, `{"command":["true"],"cpus":999}`
	for block, honest := range map[string]bool{
		"NATS/1.0\r\n" + strings.Repeat("Trace: 1\r\n", 30) + "\r\n":           true,
		"NATS/1.0\n" + forged + "\n\n\r\n":                                     false,
		"NATS/1.0\n" + forged + "\r\n\r\n":                                     false,
		"NATS/1.0\n" + forged + "\nSwallow: \r\n":                              false,
		"NATS/1.0\n" + forged + "\nSwallow-\r\n":                               false,
		"NATS/1.0 100 x\n" + forged + "\n\n\r\n":                               false,
		"NATS/1.0\n" + forged + "\n" + strings.Repeat("a:b\n", 200) + "\n\r\n": false,
		"NATS/1.0\r\nno colon\r\n\r\n":                                         false,
		"NATS/1.0\r\n\r\n\r\n":                                                 false,
		"NATS/1.0 \r\n":                                                        false,
		"other\r\n\r\n":                                                        false,
	} {
		fmt.Fprintf(conn, "HPUB sluice.v1.acme.run reply %d %d\r\n%s%s\r\n", len(block), len(block)+len(body), block, body)
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "{") {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
		var r reply
		check(t, json.Unmarshal(lines.Bytes(), &r))
		if r.Caller != "ada" && (honest || r.Status != "invalid") {
			t.Errorf("with %.80q: %s", block, lines.Text())
		}
	}
}
