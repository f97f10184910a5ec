package egress_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

const api = "https://api.example.test"

func TestAnEmptyGrantReachesNothing(t *testing.T) {
	w := newWorld(t, `{}`)
	w.witness(api)
	r := w.open(egress.Grant{})
	w.has(r.get(api), "Forbidden")
	w.has(r.get("http://api.example.test/"), "403", "has no network")
	w.has(r.get("http://"+"127.0.0.1:3128/git/https/api.example.test/a/b.git/info/refs?service=git-upload-pack"),
		"403", "not among the repositories")
	w.untouched()
	if n := len(r.close()); n != 3 || r.session.Files() != nil {
		t.Errorf("got %d records and the files %v", n, r.session.Files())
	}
}

func TestAnAllowedHostIsDeniedOnAnotherPort(t *testing.T) {
	for _, grant := range []egress.Grant{inspected("api.example.test"), tunneled("api.example.test")} {
		w := newWorld(t, `{}`)
		w.witness(api)
		r := w.open(grant)
		w.has(r.get(api+":8443"), "Forbidden")
		w.has(r.get("http://api.example.test:8080"), "403")
		w.untouched()
		w.has(r.get(api), "200")
		r.refused(egress.RuleGrant, "api.example.test:8443")
	}
}

func TestADeniedNameIsNeverLookedUp(t *testing.T) {
	w := newWorld(t, `{}`)
	w.judge = func(access.Call) ([]string, error) { return []string{"not today"}, nil }
	r := w.open(egress.Grant{Hosts: []egress.Host{{Pattern: "*.a.test"}, {Pattern: "*.b.test", Inspect: true}}})
	for _, url := range []string{
		"https://data.c.test", "http://data.c.test", "https://data.a.test", "https://data.b.test", "http://data.a.test",
	} {
		w.lacks(r.get(url), "200")
	}
	w.untouched()
	r.refused(egress.RulePolicy, "not today")
}

func TestFaultsInPolicyOrScannerDeny(t *testing.T) {
	w := newWorld(t, `{}`)
	w.judge = func(access.Call) ([]string, error) { return nil, errors.New("inner detail") }
	w.lacks(w.open(tunneled("api.example.test")).get(api), "200")
	reply := w.open(inspected("api.example.test")).get(api)
	w.has(reply, "403", "could not decide")
	w.lacks(reply, "inner detail")

	w = newWorld(t, `{}`)
	w.scan = func([]byte) (egress.Verdict, error) { return egress.Verdict{}, errors.New("down") }
	w.has(w.open(inspected("api.example.test")).get(api), "403", "could not be scanned")
	w.untouched()
}

func TestHostsAreJudgedInOneForm(t *testing.T) {
	w := newWorld(t, `{}`)
	w.judge = func(call access.Call) ([]string, error) { return []string{"saw " + call.Host + "."}, nil }
	r := w.open(egress.Grant{Hosts: []egress.Host{{Pattern: "EXAMPLE.test"}, {Pattern: "bücher.test"}, {Pattern: "203.0.113.7"}}})
	for host, want := range map[string]string{
		"Example.Test.": "example.test", "XN--bcher-kva.test": "xn--bcher-kva.test", "[::ffff:203.0.113.7]": "203.0.113.7",
	} {
		w.has(r.raw("CONNECT "+host+":443 HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"), "saw "+want+".\n")
		w.has(r.raw("GET http://"+host+"/ HTTP/1.0\r\n\r\n"), "saw "+want+".\n")
	}
}

func TestAPrivateAddressNeedsTheOperator(t *testing.T) {
	w := newWorld(t, `{}`)
	w.names["api.example.test"] = netip.MustParseAddr("10.1.2.3") // where this world's dialer has nothing
	for _, grant := range []egress.Grant{inspected("api.example.test"), tunneled("api.example.test")} {
		r := w.open(grant)
		w.lacks(r.get(api), "200", "10.1.2.3")
		r.refused(egress.RuleAddress, "egress.private_hosts")
	}
	if w.dialled != nil {
		t.Errorf("dialled %v", w.dialled)
	}
	w.config.Egress.PrivateHosts = []string{"api.example.test"}
	r := w.open(inspected("api.example.test"))
	r.get(api)
	r.refused(egress.RuleUpstream, "could not connect")
	if !slices.Equal(w.dialled, []string{"10.1.2.3:443"}) {
		t.Errorf("dialled %v", w.dialled)
	}
}

func TestThePathJudgedIsThePathForwarded(t *testing.T) {
	w := newWorld(t, `{}`)
	host := w.witness("http://api.example.test")
	w.judge = func(call access.Call) ([]string, error) {
		if !strings.HasPrefix(call.Path, "/public/") || call.Method != http.MethodGet {
			return []string{"closed: " + call.Method + " " + call.Path}, nil
		}
		return nil, nil
	}
	r := w.open(inspected("api.example.test"))
	for path, want := range map[string]string{
		"/public/../admin":        "closed: GET /admin",
		"/public/%2e%2e/admin":    "closed: GET /admin",
		"/public/..;/admin":       "400 Bad Request",
		"/public/..%2Fadmin":      "400 Bad Request",
		"/admin/..//public/%61":   "GET api.example.test/public/a\n",
		"/public/a;x=1?q=/../%2e": "GET api.example.test/public/a%3Bx=1?q=/../%2e\n",
	} {
		w.has(r.raw("GET http://api.example.test"+path+" HTTP/1.0\r\nX-Original-URL: /admin\r\nX-HTTP-Method-Override: DELETE\r\n\r\n"),
			want)
	}
	w.lacks(host.String(), "admin", "DELETE")
}

func TestAnAllowedTLSNameWithAnotherHostIsDenied(t *testing.T) {
	w := newWorld(t, `{}`)
	host := w.witness(api)
	r := w.open(inspected("api.example.test", "other.example.test"))
	w.has(r.get(api, "Host: other.example.test"), "403", "names another host")
	w.untouched()

	for _, grant := range []egress.Grant{inspected("api.example.test"), tunneled("api.example.test")} {
		r := w.open(grant)
		client := r.client()
		client.Transport.(*http.Transport).TLSClientConfig.ServerName = "other.example.test"
		if resp, err := client.Get(api); err == nil {
			resp.Body.Close()
			t.Error("TLS for another name went through")
		}
		r.refused(egress.RuleGrant, `names another host, "other.example.test"`)
	}
	w.lacks(host.String(), "GET")
}

func TestRecordsTellATunnelFromAnInspectedCall(t *testing.T) {
	w := newWorld(t, `{}`)
	w.witness(api)
	for _, c := range []struct {
		grant egress.Grant
		want  access.Call
	}{
		{inspected("*.example.test"), access.Call{Kind: "http", Host: "api.example.test", Port: 443, Method: "PUT", Path: "/a"}},
		{tunneled("*.example.test"), access.Call{Kind: "tunnel", Host: "api.example.test", Port: 443, Method: "CONNECT"}},
	} {
		r := w.open(c.grant)
		w.has(r.call("PUT", api+"/a?b", "hello"), "PUT api.example.test/a?b", "hello")
		got := r.close()
		if len(got) != 1 || got[0].Call != c.want || !got[0].Allowed || got[0].Reason != "" ||
			got[0].Uninspected != (c.want.Kind == "tunnel") || got[0].BytesIn < 5 || got[0].BytesOut < 5 {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestATunnelCarriesOtherProtocols(t *testing.T) {
	w := newWorld(t, `{}`)
	w.place("db.example.test", w.listen(func(conn net.Conn) {
		defer conn.Close()
		fmt.Fprintln(conn, "the server speaks first")
		question, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "after your end: %s", question)
	}))
	conn, err := net.Dial("tcp", w.open(tunneled("db.example.test:5432")).proxy.String())
	w.must(err)
	defer conn.Close()
	fmt.Fprint(conn, "CONNECT db.example.test:5432 HTTP/1.1\r\nHost: x\r\n\r\n")
	in := bufio.NewReader(conn)
	for line := ""; !strings.Contains(line, "first"); {
		line, err = in.ReadString('\n')
		w.must(err)
	}
	fmt.Fprint(conn, "hello")
	w.must(conn.(*net.TCPConn).CloseWrite())
	rest, _ := io.ReadAll(in)
	w.has(string(rest), "after your end: hello")
}

func TestAHostsCertificateIsChecked(t *testing.T) {
	w := newWorld(t, `{}`)
	host := w.witness(api)
	w.config.Egress.CAFile = ""
	w.has(w.open(inspected("api.example.test")).get(api), "502", "egress.ca_file")
	w.lacks(host.String(), "GET")
}

func TestAProgramThatPinsItsRootsLearnsWhy(t *testing.T) {
	r := newWorld(t, `{}`).open(inspected("api.example.test"))
	client := r.client()
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{}
	if resp, err := client.Get(api); err == nil {
		resp.Body.Close()
	}
	r.refused(egress.RuleProtocol, "SSL_CERT_FILE")
}

func TestRequestsAreScanned(t *testing.T) {
	w := newWorld(t, `{}`)
	host := w.witness(api)
	w.config.Egress.MaxBodyMB = 1
	r := w.open(inspected("api.example.test"))
	escaped := strings.ReplaceAll(planted, "+", "%2b")
	w.has(r.call("POST", api, "a "+planted), "403", "found planted in the body")
	w.has(r.call("POST", api, "a="+escaped, "Content-Type: application/x-www-form-urlencoded"), "found planted in the body")
	w.has(r.get(api+"/?key="+escaped), "found planted in the URL or headers")
	w.has(r.get(api+"/"+planted+"/.."), "200") // the segment is not sent
	w.has(r.get(api, "X-Note: "+planted), "found planted in the URL or headers")
	w.has(r.call("POST", api, "x", "Content-Encoding: br"), "403", "cannot be scanned")
	w.has(r.call("POST", api+"/a.git/git-receive-pack", "x"), "403", "git push")
	w.has(r.get(api, "Connection: Upgrade", "Upgrade: websocket"), "403", "WebSocket")
	w.has(r.call("TRACE", api, ""), "400")
	w.has(r.raw("POST http://api.example.test/ HTTP/1.0\r\nContent-Length: 1048577\r\n\r\n"), "403", "egress.max_body_mb")
	w.lacks(host.String(), "PLANTED", "POST")

	form := "--b\r\nContent-Disposition: form-data; name=f; filename=a.zip\r\n\r\nPK\x00\r\n--b--\r\n"
	before := len(r.scans)
	w.has(r.call("POST", api, form, "Content-Type: multipart/form-data; boundary=b"), "200", form)
	if scans := r.scans[before:]; len(scans) != 3 {
		t.Errorf("want the head, the file alone and the body scanned; got %q", scans)
	}
}

func TestStreamedRepliesStayLive(t *testing.T) {
	w, _ := worldWithSecret(t)
	w.serve(api, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: {}\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	r := w.open(withSecret(inspected("api.example.test")))
	resp, err := r.client().Get(api)
	w.must(err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	w.must(err)
	w.has(line, "data: {}")
	if got := r.close(); len(got) != 1 || !got[0].Allowed || got[0].Reason != "" {
		t.Errorf("a stream that the program left open was recorded as %+v", got)
	}
	if _, err := io.ReadAll(resp.Body); err == nil {
		t.Error("a reply that Close cut short ended as if it were whole")
	}
}

func TestADownloadKeepsItsCoding(t *testing.T) {
	w := newWorld(t, `{}`)
	w.serve(api, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, "stored packed")
		packed.Close()
	}))
	w.has(w.open(inspected("api.example.test")).sh("curl -sSf "+api+" | gunzip"), "stored packed")
}

func TestCaps(t *testing.T) {
	w := newWorld(t, `{}`)
	w.serve(api, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.Repeat([]byte("x"), 1<<20)) }))
	for _, grant := range []egress.Grant{inspected("api.example.test"), tunneled("api.example.test")} {
		grant.MaxBytes = 100 << 10
		r := w.open(grant)
		w.has(r.get(api), "error: ")
		w.lacks(r.get(api), "200\n")
		r.refused(egress.RuleLimit, "102400 bytes")
	}

	grant := tunneled("api.example.test")
	grant.MaxConnections = 1
	r := w.open(grant)
	w.has(r.get(api), "200") // and keeps its connection
	w.has(r.get(api), "Forbidden")
	r.refused(egress.RuleLimit, "more than 1 connections")

	r = w.open(egress.Grant{MaxCalls: 3})
	for range 10 {
		r.get(api)
	}
	r.refused(egress.RuleLimit, "its 3 network calls")
	if len(r.records) != 4 {
		t.Errorf("got %d records", len(r.records))
	}
}

func TestUpstreamProxy(t *testing.T) {
	w := newWorld(t, `egress: {proxy: "http://proxy.corp.test:3128", no_proxy: [direct.example.test]}`)
	w.config.Egress.ProxyAuthFile = w.file("user:pass\r\n")
	w.witness(api)
	w.witness("https://direct.example.test")
	apiAddr, asked := w.names["api.example.test"], make(chan string, 10)
	w.serve("http://proxy.corp.test", http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("user:pass")) {
			rw.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		asked <- r.Method + " " + r.Host
		host, err := w.dial(r.Context(), netip.AddrPortFrom(apiAddr, 443))
		if err != nil {
			return
		}
		conn, _, _ := rw.(http.Hijacker).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		splice(conn, host)
	}))
	r := w.open(inspected("*.example.test"))
	w.has(r.get("https://direct.example.test"), "200")
	reply := r.get(api)
	w.has(reply, "200")
	w.lacks(reply, "Proxy-Authorization")
	w.has(<-asked, "CONNECT "+apiAddr.String()+":443")

	w.config.Egress.ProxyResolves = true
	w.has(w.open(tunneled("*.example.test")).get(api), "200")
	w.has(<-asked, "CONNECT api.example.test:443")

	w.config.Egress.ProxyAuthFile = ""
	w.has(w.open(inspected("*.example.test")).get(api), "502", "the upstream proxy answered 407")
}

func splice(a, b net.Conn) {
	relay := func(to, from net.Conn) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 128<<10))
		to.Close()
	}
	go relay(a, b)
	relay(b, a)
}

func TestAKeyInAHostNameKeepsItsCaseForTheScanner(t *testing.T) {
	const key = "LongMixedCaseLabel0123"
	w := newWorld(t, `{}`)
	r := w.open(inspected("*.example.test"))
	reply := r.get("http://"+key+".Other.test/") + r.get("https://"+key+".Other.test/") + r.get("https://"+key+".example.test/")
	records := fmt.Sprint(r.close(), r.scans)
	w.has(records, key+".other.test:443 is not among", "request: GET https://"+key+".example.test")
	w.lacks(reply+records, strings.ToLower(key))
}
