package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/httpauth"
)

const (
	// The ports at which the SDKs look for E2B's daemon and its code interpreter. This API answers for both.
	envdPort, interpreterPort = 49983, 49999

	trafficHeader = "E2B-Traffic-Access-Token"

	maxVisited = 4096
	// keyMemory is how long a replica remembers the keys that were recorded for a sandbox.
	keyMemory = 10 * time.Second
)

var portHostForm = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z2-7]{34})\.`)

// portHost reads a host name of the form PORT-ID.DOMAIN.
func portHost(host string) (port int32, id string, ok bool) {
	match := portHostForm.FindStringSubmatch(strings.ToLower(host))
	if match == nil {
		return 0, "", false
	}
	number, _ := strconv.Atoi(match[1]) // It has at most five digits.
	return int32(number), match[2], true
}

// domainFor returns the domain below which a request's SDK will find the ports of a sandbox.
func (a *API) domainFor(r *http.Request) string {
	_, previews, _ := strings.Cut(strings.TrimSuffix(string(a.PreviewBase), "/"), "*.")
	if domain, ok := strings.CutPrefix(r.Host, "api."); ok && (previews == "" || a.PreviewBase.Claims(hostOf(r))) {
		return domain
	}
	// With no domain at all, an SDK would put the id in a host name of E2B's.
	return cmp.Or(previews, r.Host)
}

func hostOf(r *http.Request) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
}

// Claims reports whether a host below the previews' domain is one of those that the SDKs use.
func (a *API) Claims(host string) bool {
	_, _, isPort := portHost(host)
	return a.PreviewBase != "" && a.PreviewBase.Claims(host) && (isPort || strings.HasPrefix(host, "api."))
}

// Hosts returns the handler of the hosts that the API claims. They reach nothing else of Sluice's.
func (a *API) Hosts() http.Handler {
	own := http.NewServeMux()
	a.Mount(own)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		port, id, isPort := portHost(r.Host)
		if !isPort || port == envdPort || port == interpreterPort {
			own.ServeHTTP(w, r)
		} else if err := a.visit(w, r, id, port); err != nil {
			fail(w, r, err)
		}
	})
}

// visits caches what a replica has learned from the visitors of one sandbox.
type visits struct {
	// exposing bounds the turns that visitors can cause.
	exposing *rate.Limiter

	mu       sync.Mutex
	grantors []grantor
	read     time.Time
	previews map[int32]openPreview
}

type openPreview struct {
	token string
	// renew is halfway through its life.
	renew time.Time
}

// visit serves a port of a sandbox as a preview, which the first visitor opens under the key of a caller that has the sandbox.
func (a *API) visit(w http.ResponseWriter, r *http.Request, id string, port int32) error {
	traffic := r.Header.Get(trafficHeader)
	r.Header.Del(trafficHeader) // It would let the sandbox's own code command it.
	r.Header.Del("X-Access-Token")
	for _, gone := range []bool{false, true} {
		token, err := a.previewOf(r, id, port, traffic, gone)
		if err != nil {
			return err
		}
		// A preview does not outlive a pause. A request with a body cannot be sent twice, so it only has that mended.
		if a.Previews.Forward(w, r, token) {
			return nil
		}
		if r.ContentLength != 0 {
			_, _ = a.previewOf(r, id, port, traffic, true)
			break
		}
	}
	return httpauth.Errorf(connect.CodeUnavailable, "the sandbox has just moved: try again")
}

// previewOf returns the token of a port's preview. With gone, the one that it gave before has ended.
func (a *API) previewOf(r *http.Request, id string, port int32, traffic string, gone bool) (token string, err error) {
	// The login is left before anything is forwarded, so that visitors cannot use up its allowance.
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	r = r.WithContext(ctx)
	v, known := a.visited.Get(id)
	if !known {
		v = &visits{exposing: rate.NewLimiter(1, 32), previews: map[int32]openPreview{}}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	s, err := a.forVisitor(r, v, id, traffic)
	if err != nil {
		return "", err
	}
	a.visited.Add(id, v)
	open := v.previews[port]
	if !gone && !s.paused() && time.Now().Before(open.renew) {
		return open.token, nil
	}
	if s.paused() && !s.AutoResume {
		return "", notRunning()
	}
	if !v.exposing.Allow() {
		return "", httpauth.Errorf(connect.CodeResourceExhausted, "too many ports of this sandbox have been tried: try again later")
	}
	if err := s.wake(r.Context()); err != nil {
		return "", err
	}
	result, err := s.run(r.Context(), s.turn(&sluice.Request{Expose: []int32{port}}))
	if err != nil {
		return "", err
	}
	clear(v.previews)
	for _, p := range result.Previews {
		_, host, _ := strings.Cut(p.Url, "://")
		token, _, _ := strings.Cut(host, ".")
		v.previews[p.Port] = openPreview{token, time.Now().Add(time.Until(p.ExpiresAt.AsTime()) / 2)}
	}
	return v.previews[port].token, nil
}

// forVisitor returns a sandbox for a visitor: under the visitor's own token if there is one, or else under a key that has it.
func (a *API) forVisitor(r *http.Request, v *visits, id, traffic string) (s *sandbox, err error) {
	if key, ok := a.seals.open(forSandbox, id, traffic); ok {
		return a.reach(r, key, id)
	}
	if time.Since(v.read) > keyMemory {
		if v.grantors, err = a.grantors(r, id); err != nil {
			return nil, err
		}
		v.read = time.Now()
	}
	err = notRunning()
	for _, g := range v.grantors {
		if s, err = a.reach(r, g.key, id); connect.CodeOf(err) != connect.CodeUnauthenticated {
			break
		}
	}
	if err == nil && s.Private {
		return nil, connect.NewError(connect.CodePermissionDenied, errPrivate)
	}
	return s, err
}

var errPrivate = errors.New("this sandbox takes no public traffic: send its token in the header " + trafficHeader)
