package access

import (
	"net/http"
	"strings"
)

// hopByHop lists the headers that describe one connection (RFC 9110, section 7.6.1).
// Alt-Svc is here too, since it would send a client around the proxy.
var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Alt-Svc",
}

// DropHopByHop removes the headers that a proxy must not forward, including those that Connection names.
func DropHopByHop(header http.Header) {
	for _, list := range header.Values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		header.Del(name)
	}
}
