package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/access/target"
)

// attempts dials through a resolver and a dialer that connect to nothing. Each
// lookup gets the next answer. It returns the addresses that would have been dialled.
func attempts(rules Rules, host string, answers ...string) (dialled []string, err error) {
	d := &Dialer{
		Rules: rules,
		Resolve: func(context.Context, string) (addrs []netip.Addr, _ error) {
			for _, s := range strings.Fields(answers[0]) {
				addrs = append(addrs, netip.MustParseAddr(s))
			}
			answers = answers[1:]
			return addrs, nil
		},
		Connect: func(_ context.Context, addr netip.AddrPort) (net.Conn, error) {
			dialled = append(dialled, addr.Addr().String())
			return nil, errors.New("this dialer connects to nothing: " + addr.String())
		},
	}
	_, err = d.Dial(context.Background(), target.Endpoint{Host: host, Port: 443}, false)
	return dialled, err
}

func TestAddressesThatAreNotPublicAreNeverDialled(t *testing.T) {
	for _, answer := range []string{
		"127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.7.7", "100.64.0.1", "0.0.0.0", "0.1.2.3", "224.0.0.1",
		"255.255.255.255", "::1", "::", "fe80::1", "fd12::1", "fec0::1", "ff02::1", "::ffff:10.1.2.3", "::10.1.2.3",
		"64:ff9b::10.1.2.3", "64:ff9b:1::1", "2002:a01:203::1", "203.0.113.7 10.1.2.3",
	} {
		if dialled, err := attempts(Rules{}, "api.example.test", answer); !errors.Is(err, ErrPrivate) || dialled != nil {
			t.Errorf("a name at %s: dialled %v, %v", answer, dialled, err)
		}
	}
	if dialled, err := attempts(Rules{}, "10.1.2.3"); !errors.Is(err, ErrPrivate) || dialled != nil {
		t.Errorf("a literal address: dialled %v, %v", dialled, err)
	}
}

func TestTheAddressCheckedIsTheOneDialled(t *testing.T) {
	dialled, err := attempts(Rules{}, "api.example.test", "203.0.113.7 2001:db8::7 64:ff9b::cb00:7107", "10.1.2.3")
	if want := []string{"203.0.113.7", "2001:db8::7", "64:ff9b::cb00:7107"}; !slices.Equal(dialled, want) {
		t.Errorf("dialled %v, want %v", dialled, want)
	}
	if strings.Contains(err.Error(), "db8") || strings.Contains(err.Error(), "ff9b") {
		t.Errorf("the error shows an address: %v", err)
	}
}

func TestTheOperatorCanOpenPrivateAddresses(t *testing.T) {
	hosts, _ := target.ParsePatterns([]string{"*.corp.test"})
	rules := Rules{PrivateHosts: hosts, PrivateRanges: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")}}
	for _, c := range []struct {
		host, answer string
		open         bool
	}{
		{"db.corp.test", "10.1.2.3", true},
		{"api.example.test", "10.9.2.3", true},
		{"api.example.test", "10.1.2.3", false},
	} {
		if dialled, _ := attempts(rules, c.host, c.answer); slices.Equal(dialled, []string{c.answer}) != c.open {
			t.Errorf("%s at %s: dialled %v", c.host, c.answer, dialled)
		}
	}
}

func TestAProxyDoesNotLiftTheAddressRule(t *testing.T) {
	proxy := &Proxy{Origin: target.Origin{Scheme: "http", Endpoint: target.Endpoint{Host: "203.0.113.1", Port: 3128}}}
	if dialled, err := attempts(Rules{Proxy: proxy}, "api.example.test", "10.1.2.3"); !errors.Is(err, ErrPrivate) || dialled != nil {
		t.Errorf("a private name: dialled %v, %v", dialled, err)
	}
	proxy.Resolves = true
	if dialled, err := attempts(Rules{Proxy: proxy}, "10.1.2.3"); !errors.Is(err, ErrPrivate) || dialled != nil {
		t.Errorf("a private address: dialled %v, %v", dialled, err)
	}
}
