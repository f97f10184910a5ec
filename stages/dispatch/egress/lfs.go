package egress

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
)

const (
	// lfsRoute is followed by the handle of a download.
	lfsRoute         = "/lfs/"
	lfsMediaType     = "application/vnd.git-lfs+json"
	maxLFSReplyBytes = 8 << 20
	maxLFSRedirects  = 5
)

// lfsMessage is the part of a batch request or reply that is passed on.
type lfsMessage struct {
	Operation string      `json:"operation,omitempty"`
	Objects   []lfsObject `json:"objects"`
}

type lfsObject struct {
	OID     string `json:"oid"`
	Size    int64  `json:"size"`
	Actions struct {
		Download *lfsLink `json:"download,omitempty"`
	} `json:"actions,omitzero"`
	Authenticated bool `json:"authenticated,omitempty"`
	Error         *struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	} `json:"error,omitempty"`
}

type lfsLink struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header,omitempty"`
}

// An lfsDownload is a link that a git host gave. Such links and their headers
// are credentials, so the sandbox gets a handle in their place.
type lfsDownload struct {
	lfsLink
	remote *remote
	oid    string
}

func (g gitExchange) lfsBatch() error {
	body, release, err := g.allowedBody()
	if err != nil {
		return err
	}
	defer release()
	var batch lfsMessage
	if err := json.Unmarshal(body, &batch); err != nil {
		return refuse(RuleProtocol, "the LFS request is not valid JSON")
	}
	if batch.Operation != "download" {
		g.Call.Kind = access.KindGitPush
		return refuse(RuleGrant, "LFS files can be downloaded but not uploaded; commit the file without LFS")
	}
	// Encoded afresh, so that the host cannot read another operation in it.
	if body, err = json.Marshal(batch); err != nil {
		return err
	}
	header := http.Header{"Content-Type": {lfsMediaType}, "Accept": {lfsMediaType}}
	if err := g.announce(); err != nil {
		return err
	}
	resp, err := g.remote.do(g.r.Context(), http.MethodPost, g.remote.String()+".git/"+lfsBatch,
		header, func() io.Reader { return bytes.NewReader(body) })
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return g.relayGit(resp, true)
	}
	g.Status = resp.StatusCode
	var reply lfsMessage
	if err := json.NewDecoder(io.LimitReader(meter{g.session, resp.Body, &g.BytesIn}, maxLFSReplyBytes)).Decode(&reply); err != nil {
		return err
	}
	for i := range reply.Objects {
		if object := &reply.Objects[i]; object.Actions.Download != nil {
			handle, err := g.session.keepDownload(lfsDownload{*object.Actions.Download, g.remote, object.OID})
			if err != nil {
				return err
			}
			object.Actions.Download = &lfsLink{Href: proxyURL + lfsRoute + handle}
			object.Authenticated = true
		}
	}
	return g.replyLFS(http.StatusOK, reply)
}

func (x *exchange) replyLFS(status int, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return x.reply(status, lfsMediaType, []byte(x.session.values.maskText(string(body))))
}

func (s *Session) keepDownload(d lfsDownload) (handle string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.downloads) >= s.exec.Grant.MaxCalls {
		return "", refuse(RuleLimit, "an execution may download at most %d LFS files", s.exec.Grant.MaxCalls)
	}
	if s.downloads == nil {
		s.downloads = map[string]lfsDownload{}
	}
	handle = rand.Text()
	s.downloads[handle] = d
	return handle, nil
}

// lfsDownload follows a link that the git host chose. The call is judged as a
// fetch from the repository, wherever the host keeps the file.
func (s *Session) lfsDownload(x *exchange) error {
	s.mu.Lock()
	d, ok := s.downloads[strings.TrimPrefix(x.r.URL.Path, lfsRoute)]
	s.mu.Unlock()
	x.Call.Kind = access.KindGitFetch
	if !ok || x.r.Method != http.MethodGet {
		return refuse(RuleGrant, "there is no such LFS download")
	}
	x.aim(d.remote.Endpoint)
	x.Call.Repository = d.remote.String()
	x.Call.Path = d.remote.Path + ".git/info/lfs/objects/" + d.oid
	if err := x.judge(x.r.Context()); err != nil {
		return err
	}
	if err := x.announce(); err != nil {
		return err
	}
	for range maxLFSRedirects {
		resp, err := d.get(x)
		if err != nil {
			return err
		}
		if resp.StatusCode == http.StatusOK {
			defer resp.Body.Close()
			resp.Header = http.Header{"Content-Type": {"application/octet-stream"}}
			return x.relay(resp, false) // the file, which git-lfs checks against its hash
		}
		resp.Body.Close()
		x.Status = resp.StatusCode
		next, err := resp.Location()
		if err != nil || resp.StatusCode/100 != 3 {
			return refuse(RuleUpstream, "the host answered %d for an LFS file", resp.StatusCode)
		}
		if next.Scheme != resp.Request.URL.Scheme || next.Host != resp.Request.URL.Host {
			d.Header = nil
		}
		d.Href = next.String()
	}
	return refuse(RuleUpstream, "an LFS download was redirected more than %d times", maxLFSRedirects)
}

func (d lfsDownload) get(x *exchange) (*http.Response, error) {
	link, err := url.Parse(d.Href)
	if err != nil {
		return nil, err
	}
	origin, err := target.ParseOrigin(link.Scheme, link.Host)
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	for name, value := range d.Header {
		header.Set(name, value)
	}
	header.Del("Accept-Encoding")
	own := origin == d.remote.Origin
	if own && header.Get("Authorization") == "" {
		return d.remote.do(x.r.Context(), http.MethodGet, d.Href, header, nil)
	}
	req, err := http.NewRequestWithContext(x.r.Context(), http.MethodGet, d.Href, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	return x.session.transport(own && d.remote.host != nil).RoundTrip(req)
}
