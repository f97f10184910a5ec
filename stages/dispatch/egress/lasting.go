package egress

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// What follows is for a sandbox that outlasts one execution.

// Renew gives the session a new allowance of bytes, calls and LFS files.
func (s *Session) Renew() {
	s.bytes.Store(0)
	s.calls.Store(0)
	s.recent.Store(new(atomic.Int64))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.downloads = nil
}

// track counts a call as under way until the returned function is called.
func (s *Session) track() (ended func()) {
	recent := s.recent.Load()
	recent.Add(1)
	s.underWay.Add(1)
	return sync.OnceFunc(func() {
		recent.Add(-1)
		s.underWay.Add(-1)
	})
}

// Settle waits a while for the calls that began since [Session.Renew] to end,
// since a program has its answer a moment before that, and then for their
// records. It reports whether a tunnel that nothing inspects may still be open.
func (s *Session) Settle(patience time.Duration) (uninspected bool) {
	for giveUp := time.Now().Add(patience); s.recent.Load().Load() > 0 && time.Now().Before(giveUp); {
		time.Sleep(time.Millisecond)
	}
	s.recording.Lock()
	defer s.recording.Unlock()
	return len(s.tunneled) > 0 && s.underWay.Load() > 0
}

// Variables returns the secrets that the sandbox itself is given, by name. Never record them.
func (s *Session) Variables() map[string]string {
	given := map[string]string{}
	for _, pair := range s.variables {
		name, value, _ := strings.Cut(pair, "=")
		if !slices.ContainsFunc(s.secrets, func(added *secret) bool { return added.Name == name }) {
			given[name] = value
		}
	}
	return given
}

// Authority returns a lasting session's certificate authority, with its key. Never record it.
func (s *Session) Authority() ([]byte, error) { return s.authority.Marshal() }
