package release

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/spool"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dlp"
)

// startDLP starts the stage, which calls answering before each reply, and returns a maker of clients.
func startDLP(t *testing.T, answering func()) func() *Client {
	st := storetest.New(t)
	entry := storetest.Execution(&sluicev1.Request{Id: "x"}).Entry
	entry.Result.PolicyRevision = storetest.SetPolicy(t, st.Store, "")
	entry.Result.Grant = &sluicev1.Grant{Timeout: durationpb.New(time.Minute)}
	stop, err := dlp.Start(t.Context(), dlp.Config{
		Store: st.Store, Policies: policy.NewCache(st.Store), Log: storetest.Log(t),
		Observe: func(*innerv1.ScanRequest, *innerv1.ScanResponse, time.Time) { answering() },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return func() *Client {
		return NewClient(st.Conn, entry, known.NewSet([]byte("key")), 30*time.Second, func(error) {})
	}
}

func TestABusyStageIsNotTakenForOneThatIsGone(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		var requests atomic.Int32
		c := startDLP(t, func() { requests.Add(1); time.Sleep(3 * time.Minute) })()
		if got := c.Text(t.Context(), "hello"); got != "hello" || requests.Load() != 1 {
			t.Errorf("got %q after %d requests", got, requests.Load())
		}
	})
}

// bomb returns a gzip file inside another, which holds a text so many times.
func bomb(t *testing.T, text string, times int) *spool.Spool {
	pack := func(content []byte) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(content) // A buffer takes all.
		_ = w.Close()
		return packed.Bytes()
	}
	file, err := spool.New(bytes.NewReader(pack(bytes.Repeat(pack([]byte(text)), times))))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestScanningStopsAtItsAllowanceOrWhenCanceled(t *testing.T) {
	var requests atomic.Int32
	newClient := startDLP(t, func() { requests.Add(1) })
	lines := strings.Repeat("nothing to see here\n", 50_000)
	large := bomb(t, lines, 960)
	newClient().Text(t.Context(), lines[:200]) // The policy compiles.

	t.Run("allowance", func(t *testing.T) {
		c := newClient()
		c.allowance.limit = 200 * time.Millisecond
		if _, err := c.Inspect(t.Context(), "artifact", "a.gz", large); !errors.Is(err, ErrOutOfTime) {
			t.Fatalf("a file of 960 MB gave %v", err)
		}
		before := requests.Load()
		_, inspecting := c.Inspect(t.Context(), "artifact", "b.gz", bomb(t, "small", 1))
		_, surveying := c.Survey(t.Context(), "diff", "a.txt", []byte("small"))
		_, sifting := c.Sift(t.Context(), [][]byte{[]byte("small")})
		masking := c.Mask(t.Context(), "artifact", "a.txt", io.Discard, strings.NewReader("small"))
		for _, err := range []error{inspecting, surveying, sifting, masking} {
			if !errors.Is(err, ErrOutOfTime) || requests.Load() != before {
				t.Errorf("once the allowance was spent: %v, after %d more requests", err, requests.Load()-before)
			}
		}
		if got := c.Text(t.Context(), "a.txt"); got != "a.txt" {
			t.Errorf("a name, which the result and the audit log need, became %q", got)
		}

		result := &sluicev1.Result{Timings: new(sluicev1.Timings)}
		c.Report(result)
		var later atomic.Int64
		used := c.Settle(func(cpu time.Duration) { later.Add(int64(cpu)) })
		if used < c.allowance.limit || len(result.Warnings) != 1 || result.Warnings[0].Rule != "scan-time" {
			t.Errorf("it used %s, and warned %v", used, result.Warnings)
		}

		// A session's background process goes on being scanned, and charged.
		c.allowance.settled = c.allowance.settled.Add(-time.Minute)
		if _, err := c.Inspect(t.Context(), "egress", "body", bomb(t, lines, 1)); err != nil || later.Load() == 0 {
			t.Errorf("a minute after the result: %v, charged %d ns", err, later.Load())
		}
	})

	t.Run("unpacking that finds no text", func(t *testing.T) {
		c := newClient()
		c.allowance.limit = 50 * time.Millisecond
		if _, err := c.Inspect(t.Context(), "artifact", "a.gz", bomb(t, "", 1_000_000)); !errors.Is(err, ErrOutOfTime) {
			t.Errorf("a million empty files gave %v", err)
		}
	})

	t.Run("cancel", func(t *testing.T) {
		canceled := errors.New("canceled")
		ctx, cancel := context.WithCancelCause(t.Context())
		defer time.AfterFunc(50*time.Millisecond, func() { cancel(canceled) }).Stop()
		if _, err := newClient().Inspect(ctx, "artifact", "a.gz", large); !errors.Is(err, canceled) {
			t.Errorf("got %v", err)
		}
	})
}
