package figures

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var volumeMB = flag.Int("volume-mb", 1024, "the size of the data set of BenchmarkFigureVolume")

// BenchmarkFigureVolume runs a program on a data set of random bytes: on a worker that has to fetch it, and again on the
// same worker. Beside them is a run that has no volume. The program reads the end of each file, so the times are Sluice's.
func BenchmarkFigureVolume(b *testing.B) {
	for _, backend := range []string{"gvisor", "local"} {
		b.Run(backend, func(b *testing.B) { volumeRuns(b, backend) })
	}
}

func volumeRuns(b *testing.B, backend string) {
	const read = "tail -q -c 100 data/* 2>/dev/null | cksum"
	configuration := "dispatch: {backends: [" + backend + "]}"
	server := start(b, configuration)
	run := func(name, code string, mounts ...*sluice.Mount) *sluice.Result {
		began := time.Now()
		result, err := sluice.New(server.conn, "default").Run(b.Context(), &sluice.Request{
			Language: "bash", Code: code, Volumes: mounts, MemoryMb: 4096, Timeout: durationpb.New(10 * time.Minute),
		})
		if err != nil || result.Status != sluicev1.Status_STATUS_SUCCEEDED {
			b.Fatalf("%s: %v, %v", name, result, err)
		}
		if name != "" {
			b.ReportMetric(float64(time.Since(began).Milliseconds()), name+"-ms")
		}
		for _, use := range result.Volumes {
			b.ReportMetric(float64(use.FetchedBytes+use.StoredBytes)/(1<<20), name+"-store-MB")
			b.ReportMetric(float64(use.CopiedBytes)/(1<<20), name+"-copied-MB")
		}
		return result
	}
	writer, reader := &sluice.Mount{Name: "set", Path: "data", Write: true}, &sluice.Mount{Name: "set", Path: "data"}
	fill := fmt.Sprintf("for i in $(seq 16); do head -c %dK /dev/urandom >data/$i; done; ", *volumeMB*1024/16)
	want := run("write", fill+read, writer).Stdout

	server.stop() // The next worker has nothing in its cache.
	server = start(b, configuration, "--data", server.data)
	run("", read)
	time.Sleep(3 * time.Second) // The pool fills.
	run("none", read)
	got := []string{run("first", read, reader).Stdout, run("second", read, reader).Stdout, run("unchanged-writer", read, writer).Stdout}
	if strings.Join(got, "") != strings.Repeat(want, len(got)) {
		b.Fatalf("wrote %q, and read %q", want, got)
	}
	b.ReportMetric(0, "ns/op")
}
