package e2b

import (
	"errors"
	"net"
	"os"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// useOwnNameServer points this mount namespace at [serveNames], and lets that have its port.
func useOwnNameServer() error {
	file, err := os.CreateTemp("", "resolv.conf")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString("nameserver 127.0.0.1\n")
	return errors.Join(err, file.Close(), unix.Mount(file.Name(), "/etc/resolv.conf", "", unix.MS_BIND, ""),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0))
}

// serveNames is a wildcard DNS record for the tests' domain and for localhost. It knows no other name.
func serveNames() error {
	conn, err := net.ListenPacket("udp", "127.0.0.1:53")
	if err != nil {
		return err
	}
	go func() {
		for packet := make([]byte, 4096); ; {
			n, peer, err := conn.ReadFrom(packet)
			var query dnsmessage.Message
			if err == nil && query.Unpack(packet[:n]) == nil && len(query.Questions) == 1 {
				reply, _ := answer(query).Pack() // A resolver that gets nothing fails its test.
				_, _ = conn.WriteTo(reply, peer)
			}
		}
	}()
	return nil
}

func answer(query dnsmessage.Message) *dnsmessage.Message {
	question := query.Questions[0]
	reply := &dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, RecursionAvailable: true}, Questions: query.Questions}
	switch name := strings.ToLower(question.Name.String()); {
	case !strings.HasSuffix(name, "."+domain+".") && !strings.HasSuffix(name, ".localhost."):
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 60},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
		}}
	}
	return reply
}
