package figures

import (
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// rate does some work n times, so many at once, and returns how often a second.
func rate(b *testing.B, n, atOnce int, work func(i int) error) float64 {
	b.Helper()
	var next atomic.Int64
	group, ctx := errgroup.WithContext(b.Context())
	began := time.Now()
	for range atOnce {
		group.Go(func() error {
			for i := int(next.Add(1)); i <= n && ctx.Err() == nil; i = int(next.Add(1)) {
				if err := work(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	return float64(n) / time.Since(began).Seconds()
}

var programs atomic.Int64

// program returns Python that no cache has seen, and what it prints.
func program() (code, output string) {
	n := programs.Add(1)
	return fmt.Sprintf("print(sum(n * n for n in range(10)) + %d)", n), fmt.Sprintln(285 + n)
}

type reply struct{ ID, Status, Stdout string }

func send(conn *nats.Conn, operation, format string, args ...any) (r reply, err error) {
	msg, err := conn.Request("sluice.v1.default."+operation, fmt.Appendf(nil, format, args...), 10*time.Minute)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(msg.Data, &r); err != nil || (r.Status != "succeeded" && r.Status != "accepted") {
		return r, fmt.Errorf("%s answered %s", operation, msg.Data)
	}
	return r, nil
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
