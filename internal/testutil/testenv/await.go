package testenv

import (
	"testing"
	"time"
)

// Await returns once something holds, and fails the test if that takes longer than patience.
func Await(tb testing.TB, patience time.Duration, what string, holds func() bool) {
	tb.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(giveUp) {
			tb.Fatalf("gave up waiting: %s", what)
		}
	}
}
