package egress

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
)

// maxFormFiles bounds the files of a multipart body, each of which is a scan.
const maxFormFiles = 256

// overrides are headers with which some servers let a request claim another
// host, method or path than the one that was judged.
var overrides = []string{
	"Forwarded", "X-Forwarded-Host", "X-Host", "X-Original-Url", "X-Rewrite-Url",
	"X-Http-Method", "X-Http-Method-Override", "X-Method-Override",
}

// forward makes a request that the gateway can read: it is judged, scanned,
// given its credentials and sent. Redirects are left to the program, so that
// each hop is a call of its own.
func (s *Session) forward(x *exchange, origin target.Origin, rawPath string) error {
	ctx := x.r.Context()
	x.aim(origin.Endpoint)
	path, err := target.Path(rawPath)
	if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	x.Call.Path = path
	index, err := s.admit(x, origin)
	if err != nil {
		return err
	}
	if err := x.judge(ctx); err != nil {
		return err
	}
	body, release, err := x.readBody(false)
	if err != nil {
		return err
	}
	defer release()
	req, err := http.NewRequestWithContext(ctx, x.r.Method, origin.String()+path, bytes.NewReader(body))
	if err != nil {
		return refuse(RuleProtocol, "the request's method or URL is not valid")
	}
	req.URL.RawQuery, req.Header = x.r.URL.RawQuery, outboundHeader(x.r.Header)

	added, err := s.credentialHeaders(origin, index)
	if err != nil {
		return err
	}
	for name := range added {
		req.Header.Del(name)
	}
	if err := x.inspectRequest(req, body); err != nil {
		return err
	}
	// A host that gets a credential may say it back, so its reply is masked.
	// For that the reply must come whole, and in a coding that the gateway undoes.
	mask := len(added) > 0
	if mask {
		req.Header.Del("Accept-Encoding")
		req.Header.Del("Range")
	} else if req.Header.Get("Accept-Encoding") == "" { // Or the transport would unpack a file that is stored packed.
		req.Header.Set("Accept-Encoding", "identity")
	}
	for name, values := range added {
		req.Header[name] = values
	}
	if err := x.announce(); err != nil {
		return err
	}
	resp, err := s.transport(index != nil).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return x.relay(resp, mask)
}

// admit holds a request to the grant, and returns the index that it reads, if any.
func (s *Session) admit(x *exchange, origin target.Origin) (*index, error) {
	method, path := x.r.Method, x.Call.Path
	if (method == http.MethodGet || method == http.MethodHead) && x.r.ContentLength == 0 {
		for _, index := range s.indexes {
			if index.origin == origin && target.Below(path, index.root) {
				x.Call.Kind = access.KindPackage
				return index, nil
			}
		}
		if slices.ContainsFunc(s.indexes, func(i *index) bool { return i.extraHosts.Match(origin.Endpoint) }) {
			x.Call.Kind = access.KindPackage
			return nil, nil
		}
	}
	switch granted := s.granted(origin.Endpoint); {
	case !granted && s.servesPackages(origin.Endpoint):
		x.Call.Kind = access.KindPackage
		return nil, refuse(RuleGrant, "%s is open only for reading the package index, which %s %s is not", origin.Endpoint, method, path)
	case !granted:
		return nil, s.notGranted(origin.Endpoint)
	case method != strings.ToUpper(method) || method == http.MethodTrace || method == http.MethodConnect:
		return nil, refuse(RuleProtocol, "the method %s is not forwarded", method)
	case strings.EqualFold(x.r.Header.Get("Upgrade"), "websocket"):
		return nil, refuse(RuleDLP, "a WebSocket cannot be scanned; it needs a tunnel to %s, with no inspection", origin.Endpoint)
	case strings.HasSuffix(path, "/"+receivePack):
		return nil, refuse(RuleGrant, "a git push needs the repository and a branch in the request's repo field")
	}
	return nil, nil
}

func (s *Session) granted(e target.Endpoint) bool { return s.inspected.Match(e) || s.tunneled.Match(e) }

func (s *Session) servesPackages(e target.Endpoint) bool {
	return slices.ContainsFunc(s.indexes, func(i *index) bool { return i.origin.Endpoint == e || i.extraHosts.Match(e) })
}

func (s *Session) notGranted(e target.Endpoint) error {
	if len(s.inspected)+len(s.tunneled)+len(s.indexes) == 0 {
		return refuse(RuleGrant, "%s is not reachable: this execution has no network. "+
			"Hosts are asked for in the request's network field, and policy opens the package indexes", e)
	}
	return refuse(RuleGrant, "%s is not among the hosts granted to this execution; ask for it in the request's network field", e)
}

func outboundHeader(in http.Header) http.Header {
	h := in.Clone()
	access.DropHopByHop(h)
	h.Del("Expect")
	for _, name := range overrides {
		h.Del(name)
	}
	if _, ok := h["User-Agent"]; !ok {
		h.Set("User-Agent", "") // or the transport would add its own
	}
	return h
}

// inspectRequest scans all that the program put in a request, both as sent and
// as the host will decode it.
func (x *exchange) inspectRequest(req *http.Request, body []byte) error {
	ctx, s, host := req.Context(), x.session, x.respell(req.URL.Host)
	var head bytes.Buffer
	fmt.Fprintf(&head, "%s %s\n", req.Method, x.respell(req.URL.String()))
	_ = req.Header.Write(&head) // a buffer does not fail
	x.BytesOut += int64(head.Len())
	if err := s.spend(head.Len()); err != nil {
		return err
	}
	if err := s.inspect(ctx, ToRequest, "the URL or headers of a request to "+host, withUnescaped(head.Bytes())); err != nil {
		return err
	}
	if len(body) == 0 {
		return nil
	}
	place := "the body of a request to " + host
	var content io.Reader = bytes.NewReader(body)
	switch mediaType, params, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); {
	case contentCoding(req.Header) != "":
	case mediaType == "application/x-www-form-urlencoded" && isText(body):
		content = withUnescaped(body)
	case strings.HasPrefix(mediaType, "multipart/"):
		if err := s.inspectFormFiles(ctx, place, multipart.NewReader(bytes.NewReader(body), params["boundary"])); err != nil {
			return err
		}
	}
	return s.inspect(ctx, ToRequest, place, content)
}

// inspectFormFiles scans each binary part by itself, so that archives are opened.
func (s *Session) inspectFormFiles(ctx context.Context, place string, form *multipart.Reader) error {
	for files := 0; files <= maxFormFiles; {
		var data []byte
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF means that the body was cut short
			return nil
		}
		if err == nil {
			data, err = io.ReadAll(part)
		}
		if err != nil {
			return refuse(RuleProtocol, "the request's multipart body is malformed")
		}
		if !isText(data) {
			files++
			if err := s.inspect(ctx, ToRequest, place, bytes.NewReader(data)); err != nil {
				return err
			}
		}
	}
	return refuse(RuleLimit, "a multipart body may hold at most %d binary files", maxFormFiles)
}

func isText(data []byte) bool { return bytes.IndexByte(data, 0) < 0 }

// withUnescaped returns text and then, if that differs, its percent-decoded form.
// Unlike net/url it carries on past a malformed escape, as servers do.
func withUnescaped(text []byte) io.Reader {
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := [1]byte{text[i]}
		if c[0] == '+' {
			c[0] = ' '
		} else if c[0] == '%' && i+2 < len(text) {
			if _, err := hex.Decode(c[:], text[i+1:i+3]); err == nil {
				c[0], i = cmp.Or(c[0], ' '), i+2 // a NUL would make it look binary
			}
		}
		decoded = append(decoded, c[0])
	}
	if bytes.Equal(decoded, text) {
		return bytes.NewReader(text)
	}
	return io.MultiReader(bytes.NewReader(text), strings.NewReader("\n"), bytes.NewReader(decoded))
}
