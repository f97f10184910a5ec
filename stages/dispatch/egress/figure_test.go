package egress_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// BenchmarkFigureClone clones 200 MB through the gateway, and through a relay
// that only adds TLS and copies bytes, in turn and in sandboxes of the same kind.
// With the relay, git holds the token. The heap is sampled during the gateway's clones.
func BenchmarkFigureClone(b *testing.B) {
	w, host := gitWorld(b)
	files := map[string]string{}
	for i := range 400 {
		content := make([]byte, 500_000)
		rand.Read(content)
		files[fmt.Sprint("data/", i)] = string(content)
	}
	host.Commit(app, files)
	clear(files)
	host.Git(app, "repack", "-adb", "--window=0") // as a real host keeps it, ready to send
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.ca.PEM())
	relay := func(conn net.Conn) {
		upstream, err := w.dial(b.Context(), netip.AddrPortFrom(w.names["git.example.test"], 443))
		if err != nil {
			conn.Close()
			return
		}
		splice(conn, tls.Client(upstream, &tls.Config{ServerName: "git.example.test", RootCAs: roots}))
	}
	for _, backend := range []string{"local", "gvisor"} {
		b.Run(backend, func(b *testing.B) {
			var gateway, plain []time.Duration
			var growth uint64
			for range 3 * b.N {
				r := w.open(readOnly(appURL))
				r.box = w.start(backend, relay)
				plain = append(plain, timeClone(r, "git clone -q http://x:"+host.Token+"@"+sandboxes.ProxyAddr+"/"+app))

				r = w.open(readOnly(appURL)).in(backend)
				stop := watchHeap()
				gateway = append(gateway, timeClone(r, "git clone -q "+appURL))
				growth = max(growth, stop())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(gateway), "gateway-s")
			b.ReportMetric(median(plain), "relay-s")
			b.ReportMetric(median(gateway)/median(plain), "ratio")
			b.ReportMetric(float64(growth)/(1<<20), "heap-growth-MiB")
		})
	}
}

func timeClone(r *run, command string) time.Duration {
	defer r.box.Close()
	start := time.Now()
	r.sh(command + " .")
	elapsed := time.Since(start)
	r.has(r.sh("cat data/* | wc -c"), "200000000")
	return elapsed
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

// watchHeap returns a function that tells how far the heap of this process,
// garbage included, has risen since.
func watchHeap() (stop func() uint64) {
	read := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	start, done, result := read(), make(chan struct{}), make(chan uint64)
	go func() {
		for peak := start; ; {
			select {
			case <-time.After(5 * time.Millisecond):
				peak = max(peak, read())
			case <-done:
				result <- peak - start
				return
			}
		}
	}()
	return func() uint64 {
		close(done)
		return <-result
	}
}

// BenchmarkOpenEmpty is what an execution with no grant pays for the gateway.
func BenchmarkOpenEmpty(b *testing.B) {
	gateway, err := egress.New(egress.Config{}, egress.Options{})
	if err != nil {
		b.Fatal(err)
	}
	exec := egress.Execution{
		Judge:   func(context.Context, access.Call) ([]string, error) { return nil, nil },
		Inspect: new(run).inspect, Announce: func(egress.Record) error { return nil },
		Record: func(egress.Record) {}, OnSecret: func(_, _ string) {},
	}
	b.ReportAllocs()
	for b.Loop() {
		session, err := gateway.Open(context.Background(), exec)
		if err != nil {
			b.Fatal(err)
		}
		session.Env()
		session.Files()
		session.Close()
	}
}
