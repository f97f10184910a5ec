// Package natstest runs a real NATS server on the fake clock of [testing/synctest],
// behind connections that can lose acknowledgements or be cut. It imports nothing of Sluice.
package natstest

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Run runs a test on a fake clock, which starts at midnight UTC on 1 January 2000. The
// clock moves only when every goroutine is waiting, so sleeping costs almost nothing, and
// after [synctest.Wait] all that was due has happened.
//
// The test must not be parallel: the NATS client has one pool of timers for the whole
// process, and a timer works only on the clock that made it.
//
// Waiting for a [sync.Mutex] does not let the clock move. A test hangs if one goroutine
// waits for a mutex whose holder waits for a timeout.
func Run(t *testing.T, test func(*testing.T)) {
	t.Helper()
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		// This cleanup runs last. Goroutines that only wait for a timeout get to end.
		t.Cleanup(func() { time.Sleep(time.Hour) })
		test(t)
	})
}

// emptyPools empties every [sync.Pool], which takes two collections.
func emptyPools() {
	runtime.GC()
	runtime.GC()
}

// Advance moves the fake clock, and returns once all that was due by then has happened.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Start starts a server with JetStream and no listener. It stops when the test ends.
func Start(tb testing.TB) nats.InProcessConnProvider {
	tb.Helper()
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: tb.TempDir()})
	if err != nil {
		tb.Fatal(err)
	}
	s.Start()
	tb.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(time.Minute) {
		tb.Fatal("NATS did not start")
	}
	return s
}
