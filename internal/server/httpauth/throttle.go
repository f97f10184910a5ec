package httpauth

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Wrong passwords slow down later tries of that name from that client, and lock nobody out: two clients can
// share an address, and only the password tells them apart.
const (
	// freeGuesses is how many wrong passwords are checked without delay. After them, one try is checked in each
	// guessInterval, and that is also how fast they are forgiven.
	freeGuesses   = 10
	guessInterval = 2 * time.Second
	// maxDelay is the longest that a try waits. Only many parallel tries make it longer than guessInterval.
	maxDelay = 20 * time.Second
	// maxThrottled bounds the pairs of client and name that are remembered.
	maxThrottled = 1 << 16
)

type throttleKey struct {
	client netip.Prefix
	name   string
}

type throttle struct {
	mu sync.Mutex
	// forgiven holds when each pair's wrong passwords will all have been forgiven.
	forgiven *simplelru.LRU[throttleKey, time.Time]
}

// change adds tries to a pair's debt, or takes them off, and returns how long a try must wait with the debt as it
// was. It adds nothing if that is over maxDelay.
func (t *throttle) change(key throttleKey, tries int) (delay time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.forgiven == nil {
		t.forgiven, _ = simplelru.NewLRU[throttleKey, time.Time](maxThrottled, nil) // Only a size below one is an error.
	}
	forgiven, _ := t.forgiven.Get(key)
	debt := max(time.Until(forgiven), 0)
	delay = max(debt-(freeGuesses-1)*guessInterval, 0)
	if tries == 0 || (tries > 0 && delay > maxDelay) {
		return delay
	}
	if debt += time.Duration(tries) * guessInterval; debt > 0 {
		t.forgiven.Add(key, time.Now().Add(debt))
	} else {
		t.forgiven.Remove(key)
	}
	return delay
}

// charge counts a try as wrong, and waits for its turn.
func (t *throttle) charge(ctx context.Context, key throttleKey) error {
	delay := t.change(key, 1)
	if delay > maxDelay {
		return Errorf(connect.CodeResourceExhausted, "too many wrong passwords at once: try again in a few seconds")
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// clientOf returns the address that a request came from, as far as trusted proxies tell.
func (a *Authenticator) clientOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // A TCP listener always gives one.
	client := peer.Addr().Unmap()
	// Each proxy appends the address of its own peer, so only the end of the list can be believed.
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		trusted := slices.ContainsFunc(a.TrustedProxies, func(proxy netip.Prefix) bool { return proxy.Contains(client) })
		before, err := netip.ParseAddr(strings.TrimSpace(hop))
		if !trusted || err != nil {
			break
		}
		client = before.Unmap()
	}
	return client
}

// networkOf returns the addresses that one client is likely to have.
func networkOf(client netip.Addr) netip.Prefix {
	network, _ := client.WithZone("").Prefix(min(client.BitLen(), 64)) // The length fits the address.
	return network
}
