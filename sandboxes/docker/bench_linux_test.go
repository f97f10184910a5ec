package docker_test

import (
	"bytes"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/dockertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/docker"
)

// BenchmarkFigureDockerStart times print(1) to its answer, in a fresh container
// and in one that is waiting, beside the docker command on the same engine.
func BenchmarkFigureDockerStart(b *testing.B) {
	e := dockertest.Start(b)
	e.Import(b, "peer:1")
	backend := engine{e, e.Host}.open(b, docker.Config{})
	spec := sandboxes.Spec{Limits: sandboxes.Limits{MemoryMB: 1024, CPUs: 1, Processes: 256, DiskMB: 512}}
	ours := func(warm bool) time.Duration {
		begin := time.Now()
		sandbox, err := backend.Start(b.Context(), spec)
		must(b, err)
		defer sandbox.Close()
		if warm {
			must(b, sandbox.(sandboxes.Standby).Warm(b.Context(), "python"))
			begin = time.Now()
		}
		prints(b, sandbox, "python", "print(1)", "1\n")
		return time.Since(begin)
	}
	peer := func() time.Duration {
		// Like ours, it removes the container once the clock has stopped.
		run := exec.Command(testenv.Tool(b, "docker"), "-H", e.Host, "run", "--name=peer",
			"--network=none", "peer:1", "python3", "-c", "print(1)")
		begin := time.Now()
		if out, err := run.Output(); err != nil || !bytes.Equal(out, []byte("1\n")) {
			b.Fatalf("docker run printed %q: %v", out, err)
		}
		took := time.Since(begin)
		must(b, exec.Command(run.Path, "-H", e.Host, "rm", "peer").Run())
		return took
	}
	ours(false) // loads the image

	var cold, warm, command []time.Duration
	for b.Loop() {
		for range 15 {
			cold, warm, command = append(cold, ours(false)), append(warm, ours(true)), append(command, peer())
		}
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(median(cold), "cold-ms")
	b.ReportMetric(median(warm), "warm-ms")
	b.ReportMetric(median(command), "docker-run-ms")
	b.ReportMetric(median(cold)/median(command), "cold/docker-run")
}
