package progress

import (
	"testing"
	"time"
)

func TestTheLineFitsTheTerminal(t *testing.T) {
	b := new(Bar)
	b.Begin("sending", 4<<20)
	_, _ = b.Write(make([]byte, 1<<20))
	now := b.began.Add(2 * time.Second)
	for width, want := range map[int]string{
		0:  "sending  25%",
		50: "sending  25%",
		60: "sending  25% [===         ]  1.0 MiB of 4.0 MiB,  512 KiB/s",
	} {
		if got := b.line(now, width); got != want {
			t.Errorf("at %d columns: got %q, want %q", width, got, want)
		}
	}
}
