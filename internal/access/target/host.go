// Package target puts hosts, paths, repositories and refs into the one form in which policy sees them and the
// gateway then uses them.
package target

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const maxName = 253

// Host returns a name in lower-case ASCII with no final dot, or an address in
// its shortest form. An IPv4 address inside IPv6 becomes IPv4.
func Host(host string) (string, error) {
	if len(host) > 4*maxName {
		return "", fmt.Errorf("a host name has at most %d characters", maxName)
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		if addr.Zone() != "" {
			return "", fmt.Errorf("the address %q has a zone", host)
		}
		return addr.Unmap().String(), nil
	}
	name, err := idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(host)
	name = strings.TrimSuffix(name, ".")
	if err != nil || len(name) > maxName {
		return "", fmt.Errorf("%q is not a host name", host)
	}
	if addr, err := netip.ParseAddr(name); err == nil && addr.Is4() {
		return addr.String(), nil
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || !only(label, lower+digits+"-_") {
			return "", fmt.Errorf("%q is not a host name", host)
		}
	}
	// Some resolvers read 2130706433, 0x7f.1 and 127.1 as addresses.
	if last := labels[len(labels)-1]; only(last, digits) || strings.HasPrefix(last, "0x") {
		return "", fmt.Errorf("%q is neither a host name nor an address of four decimal numbers", host)
	}
	return name, nil
}

// An Endpoint is a canonical host and a port.
type Endpoint struct {
	Host string
	Port int
}

// ParseEndpoint reads host[:port]. Without a port it takes defaultPort.
func ParseEndpoint(s string, defaultPort int) (Endpoint, error) {
	host, port := s, defaultPort
	if h, p, err := net.SplitHostPort(s); err == nil {
		n, err := strconv.ParseUint(p, 10, 16)
		if err != nil || n == 0 {
			return Endpoint{}, fmt.Errorf("the port of %q is not a number from 1 to 65535", s)
		}
		host, port = h, int(n)
	} else if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		host = s[1 : len(s)-1]
	}
	host, err := Host(host)
	return Endpoint{host, port}, err
}

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// Name returns the host as it is written in a URL.
func (e Endpoint) Name() string {
	if strings.Contains(e.Host, ":") {
		return "[" + e.Host + "]"
	}
	return e.Host
}

// An Origin is an endpoint that speaks HTTP or HTTPS.
type Origin struct {
	Scheme string
	Endpoint
}

// ParseOrigin reads the scheme and the host[:port] of a URL.
func ParseOrigin(scheme, authority string) (Origin, error) {
	port := defaultPort(scheme)
	if port == 0 {
		return Origin{}, errors.New("a URL must begin with https:// or http://")
	}
	e, err := ParseEndpoint(authority, port)
	return Origin{scheme, e}, err
}

// ParseURL reads a URL that has no user, query or fragment, and returns its
// origin and canonical path. Its errors never repeat a password.
func ParseURL(s string) (Origin, string, error) {
	u, err := url.Parse(s)
	switch {
	case err != nil:
		return Origin{}, "", errors.New("not a URL, such as https://git.example.com/acme/app")
	case u.User != nil:
		return Origin{}, "", errors.New("a URL may not hold a user name or password")
	case u.RawQuery != "" || u.Fragment != "":
		return Origin{}, "", errors.New("a URL may not have a query or fragment here")
	}
	origin, err := ParseOrigin(u.Scheme, u.Host)
	if err != nil {
		return Origin{}, "", err
	}
	path, err := Path(u.EscapedPath())
	return origin, path, err
}

// Authority returns host[:port], without the scheme's usual port.
func (o Origin) Authority() string {
	if o.Port == defaultPort(o.Scheme) {
		return o.Name()
	}
	return o.Endpoint.String()
}

func (o Origin) String() string { return o.Scheme + "://" + o.Authority() }

func defaultPort(scheme string) int {
	switch scheme {
	case "http":
		return 80
	case "https":
		return 443
	}
	return 0
}

// A Pattern is a set of endpoints: host[:port] or *.domain[:port]. With no
// port it stands for 80 and 443. A wildcard leaves out the domain itself.
type Pattern struct {
	Endpoint
	Wildcard bool
}

// ParsePattern reads a [Pattern].
func ParsePattern(s string) (Pattern, error) {
	rest, wildcard := strings.CutPrefix(s, "*.")
	if strings.ContainsAny(rest, "/@*") {
		return Pattern{}, errors.New("write a host as example.com, example.com:8443 or *.example.com, with no scheme or path")
	}
	e, err := ParseEndpoint(rest, 0)
	if err != nil {
		return Pattern{}, err
	}
	if _, err := netip.ParseAddr(e.Host); err == nil && wildcard {
		return Pattern{}, fmt.Errorf("%q puts a wildcard before an address", s)
	}
	return Pattern{e, wildcard}, nil
}

// Matches reports whether e is in the set.
func (p Pattern) Matches(e Endpoint) bool {
	if p.Port != e.Port && (p.Port != 0 || e.Port != 80 && e.Port != 443) {
		return false
	}
	if p.Wildcard {
		return strings.HasSuffix(e.Host, "."+p.Host)
	}
	return e.Host == p.Host
}

func (p Pattern) String() string {
	s := p.Name()
	if p.Port != 0 {
		s = p.Endpoint.String()
	}
	if p.Wildcard {
		return "*." + s
	}
	return s
}

// Patterns is the union of several patterns.
type Patterns []Pattern

// ParsePatterns reads each of list.
func ParsePatterns(list []string) (Patterns, error) {
	patterns := make(Patterns, len(list))
	for i, s := range list {
		var err error
		if patterns[i], err = ParsePattern(s); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}

// Match reports whether any pattern matches e.
func (ps Patterns) Match(e Endpoint) bool {
	for _, p := range ps {
		if p.Matches(e) {
			return true
		}
	}
	return false
}

const (
	lower      = "abcdefghijklmnopqrstuvwxyz"
	digits     = "0123456789"
	unreserved = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ" + digits + "-._~"
)

func only(s, set string) bool { return strings.Trim(s, set) == "" }
