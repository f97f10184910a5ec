package figures

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// serveTenants starts a server with the tenants t0, t1 and so on, and otherwise the default settings.
func serveTenants(b *testing.B, tenants int) process {
	password := filepath.Join(b.TempDir(), "password")
	must(b, os.WriteFile(password, []byte("pw"), 0o600))
	configuration := []byte("dispatch: {backends: [local]}\ntenants:\n")
	for i := range tenants {
		configuration = fmt.Appendf(configuration, "  t%d: {users: [{name: t%[1]d, password_file: %q}]}\n", i, password)
	}
	server := launch(b, string(configuration))
	time.Sleep(3 * time.Second) // The analyzers compile.
	return server
}

type tenant struct {
	name string
	conn *nats.Conn
}

func (p process) login(i int) (tenant, error) {
	name := fmt.Sprint("t", i)
	conn, err := nats.Connect(p.url, nats.UserInfo(name, "pw"), nats.Timeout(time.Minute))
	return tenant{name, conn}, err
}

type usedReply struct {
	Status string
	Usage  struct {
		ScanSeconds float64 `json:"scan_seconds"`
	}
}

func (t tenant) call(operation string, request map[string]any) (r usedReply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return r, err
	}
	msg, err := t.conn.Request("sluice.v1."+t.name+"."+operation, body, 10*time.Minute)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(msg.Data, &r); err != nil || (r.Status != "succeeded" && r.Status != "accepted") {
		return r, fmt.Errorf("%s answered %.1000s", operation, msg.Data)
	}
	return r, nil
}

func bash(code string) map[string]any { return map[string]any{"language": "bash", "code": code} }

func (t tenant) echo() error {
	_, err := t.call("run", bash(fmt.Sprint("echo ", programs.Add(1))))
	return err
}

// cpuSeconds returns the CPU time of a process, without its children.
func cpuSeconds(b *testing.B, pid int) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must(b, err)
	var user, system float64
	_, afterName, _ := strings.Cut(string(stat), ") ")
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	must(b, err)
	return (user + system) / 100
}

// BenchmarkFigureIdleTenants has 960 tenants run once, and weighs the server a minute later.
func BenchmarkFigureIdleTenants(b *testing.B) {
	const tenants, watched = 960, 20 * time.Second
	server, s := serveTenants(b, tenants), samples{}
	rate(b, tenants, 4, func(i int) error {
		t, err := server.login(i - 1)
		if err != nil {
			return err
		}
		defer t.conn.Close()
		return t.echo()
	})
	time.Sleep(time.Minute)
	before := cpuSeconds(b, server.pid)
	time.Sleep(watched)
	b.ReportMetric(100*(cpuSeconds(b, server.pid)-before)/watched.Seconds(), "idle-%core")
	resident, _ := residentMB(b, server.pid)
	b.ReportMetric(resident, "resident-MB")
	for i := range 11 {
		t, err := server.login(i)
		must(b, err)
		s.time("first", func() { must(b, t.echo()) })
		s.time("second", func() { must(b, t.echo()) })
		t.conn.Close()
	}
	s.time("stop", server.stop)
	b.ReportMetric(0, "ns/op")
	for name := range s {
		b.ReportMetric(s.quantile(name, 0.5), name+"-ms")
	}
}

// besideGreedy has one tenant submit some requests, and times another's `echo` for the next ten seconds.
func besideGreedy(b *testing.B, count int, request func(i int) map[string]any) {
	server, s := serveTenants(b, 2), samples{}
	greedy, err := server.login(0)
	must(b, err)
	newcomer, err := server.login(1)
	must(b, err)
	defer greedy.conn.Close()
	defer newcomer.conn.Close()
	s.time("alone", func() { must(b, newcomer.echo()) })
	for i := range count {
		_, err := greedy.call("submit", request(i))
		must(b, err)
	}
	for began := time.Now(); time.Since(began) < 10*time.Second; time.Sleep(200 * time.Millisecond) {
		s.time("beside", func() { must(b, newcomer.echo()) })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.quantile("alone", 0.5), "alone-ms")
	b.ReportMetric(s.quantile("beside", 0.5), "median-ms")
	b.ReportMetric(s.quantile("beside", 1), "worst-ms")
}

func BenchmarkFigureGreedySleeps(b *testing.B) {
	besideGreedy(b, 32, func(int) map[string]any { return bash("sleep 15") })
}

func BenchmarkFigureGreedyScripts(b *testing.B) {
	const line = "if [ -f \"$a\" ]; then b=$(echo \"$a\" | tr a b); fi\n"
	besideGreedy(b, 40, func(i int) map[string]any {
		return bash(fmt.Sprintf("exit 0 # %d\n%s", i, strings.Repeat(line, (1<<20-100)/len(line))))
	})
}

// bombs makes 20 artifacts of a few kilobytes, each of which unpacks to 960 MB.
func bombs(int) map[string]any {
	request := bash(`yes 'nothing to see here' | head -c 1000000 | gzip >part
		for i in $(seq 960); do echo part; done | xargs cat | gzip >0.gz
		for i in $(seq 19); do cp 0.gz $i.gz; done`)
	request["artifacts"], request["timeout"] = []string{"*.gz"}, "15s"
	return request
}

func BenchmarkFigureGreedyScans(b *testing.B) { besideGreedy(b, 16, bombs) }

// BenchmarkFigureScanCharge compares what one execution's scans cost the server with what it is charged.
func BenchmarkFigureScanCharge(b *testing.B) {
	server := serveTenants(b, 1)
	t, err := server.login(0)
	must(b, err)
	defer t.conn.Close()
	before, began := cpuSeconds(b, server.pid), time.Now()
	result, err := t.call("run", bombs(0))
	must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds(), "took-s")
	b.ReportMetric(cpuSeconds(b, server.pid)-before, "server-cpu-s")
	b.ReportMetric(result.Usage.ScanSeconds, "charged-s")
}
