package compare

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
)

const (
	// timeout is the default of a request.
	timeout = time.Minute
	// burstRounds is how many executions each concurrent caller sends.
	burstRounds = 3
)

// A workload is one program, and the figure that is read from each run of it.
type workload struct {
	key, title, about string
	code              string
	// read is given the time that the caller waited, and returns milliseconds.
	read func(result *sluice.Result, waited time.Duration) (float64, error)
}

// The keys of [Column.Figures].
const (
	coldStart  = "cold_start"
	warmStart  = "warm_start"
	gitClone   = "git_clone"
	throughput = "throughput"
)

const emptyProgram = "print(42)"

var workloads = []workload{
	{coldStart, "Cold start", "From request to result of a one-line Python program, with no pool.", emptyProgram, waitedFor},
	{warmStart, "Warm start", "The same, with a sandbox and its interpreter waiting.", emptyProgram, func(
		result *sluice.Result, waited time.Duration,
	) (float64, error) {
		if !result.Warm {
			return 0, errors.New("no sandbox was waiting")
		}
		return waitedFor(result, waited)
	}},
	{"cpu", "CPU", "Two million rounds of arithmetic, timed inside the sandbox.", timed(`
total = 0
for i in range(2_000_000):
    total = (total + i * i) % 1_000_003
`), printed},
	{"file_io", "File I/O", "Writing and reading 32 MB and 1,000 small files, timed inside the sandbox.", timed(`
block = bytes(range(256)) * 4096
with open("large", "wb") as file:
    for _ in range(32):
        file.write(block)
    file.flush()
    os.fsync(file.fileno())
with open("large", "rb") as file:
    while file.read(len(block)):
        pass
for i in range(1000):
    with open(f"small-{i}", "wb") as file:
        file.write(block[:1024])
for i in range(1000):
    with open(f"small-{i}", "rb") as file:
        file.read()
    os.remove(f"small-{i}")
`), printed},
	{gitClone, "Git clone", "A cold start that first clones a repository through the gateway.", emptyProgram, waitedFor},
}

func timed(body string) string {
	return "import os, time\nbegan = time.perf_counter()" + body + "print(round((time.perf_counter() - began) * 1e6))\n"
}

func waitedFor(_ *sluice.Result, waited time.Duration) (float64, error) {
	return float64(waited.Microseconds()) / 1000, nil
}

func printed(result *sluice.Result, _ time.Duration) (float64, error) {
	microseconds, err := strconv.ParseUint(strings.TrimSpace(result.Stdout), 10, 40)
	if err != nil {
		return 0, fmt.Errorf("the program printed %.40q, and not its time", result.Stdout)
	}
	return float64(microseconds) / 1000, nil
}

// A feature works if the last of its turns prints 42.
type feature struct {
	key, title, language string
	turns                []string
}

var features = []feature{
	{"javascript", "JavaScript", "javascript", []string{"console.log(6 * 7)"}},
	{"typescript", "TypeScript", "typescript", []string{"const answer: number = 6 * 7; console.log(answer)"}},
	{"bash", "Bash", "bash", []string{"echo $((6 * 7))"}},
	{"sessions", "Sessions", "python", []string{"answer = 6 * 7", "print(answer)"}},
}
