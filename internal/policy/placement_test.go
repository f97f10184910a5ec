package policy

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func routed(t *testing.T, routes string) *Policy {
	t.Helper()
	policy, err := Check(t.Context(), withSetting("routes: []", "routes: ["+routes+"]"), true)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func fleet() Facts {
	return Facts{Analysis: &Analysis{Backends: []store.Backend{
		{Name: "docker", Up: true}, {Name: "gvisor"}, {Name: "local", Up: true},
		{Name: "e2b", Up: true, Hosted: true, SoftLimits: true, MaxMemoryMB: 2048, MaxCPUs: 2, MaxSeconds: 600},
	}}}
}

func placed(t *testing.T, p *Policy, request *sluicev1.Request, soft bool) Placement {
	t.Helper()
	grant := &sluicev1.Grant{Timeout: request.Timeout, MemoryMb: request.MemoryMb, Cpus: request.Cpus, SoftLimits: soft}
	return p.Place(t.Context(), acme, request, grant, fleet())
}

func TestTheDefaultListHasNeitherLocalNorAHostedBackEnd(t *testing.T) {
	t.Parallel()
	p := routed(t, "")
	for named, want := range map[string][]string{"": {"gvisor", "docker"}, "local": {"local"}, "docker": {"docker"}, "e2b": nil} {
		request := sampleRequest()
		request.Backend = named
		if got := placed(t, p, request, true); !slices.Equal(got.Backends, want) || (want == nil) != (len(got.Deny) > 0) {
			t.Errorf("naming %q: got %v, %v", named, got.Backends, got.Deny)
		}
	}
}

func TestWeightsShareExecutionsAndReplayTheSame(t *testing.T) {
	t.Parallel()
	const route = "{order: [docker, e2b, gvisor, local], weights: {e2b: 80, gvisor: 10, local: 10, docker: 0}}"
	p, again, first := routed(t, route), routed(t, route), map[string]int{}
	for i := range 400 {
		request := sampleRequest()
		request.Id = strconv.Itoa(i)
		got := placed(t, p, request, true).Backends
		if slices.Contains(got[1:], "local") || got[len(got)-1] != "docker" ||
			(i < 20 && !slices.Equal(got, placed(t, again, request, true).Backends)) {
			t.Fatalf("execution %d got %v", i, got)
		}
		first[got[0]]++
	}
	if min(first["gvisor"], first["local"]) < 25 || max(first["gvisor"], first["local"]) > 55 || first["docker"] > 0 {
		t.Errorf("of 400: %v", first)
	}
}

func TestAGrantNeverGoesWhereItCannotBeEnforced(t *testing.T) {
	t.Parallel()
	failover, alone := routed(t, "{order: [e2b, gvisor]}"), routed(t, "{order: [e2b, local]}")
	if got := placed(t, failover, sampleRequest(), true); !slices.Equal(got.Backends, []string{"e2b", "gvisor"}) {
		t.Errorf("a grant that fits: %v", got.Backends)
	}
	for why, change := range map[string]func(*sluicev1.Request){
		"settings.soft_limits": func(*sluicev1.Request) {},
		"at most 2048":         func(r *sluicev1.Request) { r.MemoryMb = 2049 },
		"cpus is 2.5":          func(r *sluicev1.Request) { r.Cpus = 2.5 },
		"last at most 600":     func(r *sluicev1.Request) { r.Timeout.Seconds = 601 },
	} {
		request, soft := sampleRequest(), why != "settings.soft_limits"
		change(request)
		if got := placed(t, failover, request, soft); !slices.Equal(got.Backends, []string{"gvisor"}) ||
			!strings.Contains(got.Unfit[0].Message, why) {
			t.Errorf("%s: got %v after %v", why, got.Backends, got.Unfit)
		}
		if got := placed(t, alone, request, soft); got.Backends != nil || !strings.Contains(messages(got.Deny), why) {
			t.Errorf("%s, with only local left: got %v, %v", why, got.Backends, got.Deny)
		}
	}
}

func TestTheExampleRoutes(t *testing.T) {
	t.Parallel()
	routes, err := os.ReadFile("../../policies/examples/routing/routes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	p, err := Check(t.Context(), withSetting("routes: []", strings.ReplaceAll(string(routes), "\n", "\n    ")), true)
	if err != nil {
		t.Fatal(err)
	}
	facts := Facts{Analysis: &Analysis{Backends: []store.Backend{
		{Name: "gvisor", Price: pricing.Price{Execution: 0.002}}, {Name: "firecracker"},
		{Name: "e2b", Price: pricing.Price{CPUSecond: 0.001}}, {Name: "daytona", Price: pricing.Price{GBSecond: 0.003}},
	}}}
	for _, c := range []struct{ tenant, code, want string }{
		{"free", "pass", "e2b gvisor daytona"},
		{"free", strings.Repeat("pass\n", 401), "gvisor"},
		{"acme", strings.Repeat("pass\n", 401), "e2b gvisor firecracker"},
	} {
		request := sampleRequest()
		request.Code = c.code
		got := p.Place(t.Context(), Origin{Tenant: c.tenant}, request, new(sluicev1.Grant), facts)
		if strings.Join(got.Backends, " ") != c.want {
			t.Errorf("%d bytes from %s: got %v %v, want %s", len(c.code), c.tenant, got.Backends, got.Deny, c.want)
		}
	}
}

func TestAMistakeInARouteIsNamed(t *testing.T) {
	t.Parallel()
	for route, want := range map[string]string{
		"{order: [gvsor]}":                                      `route 1: order: .*"gvisor"`,
		"{order: gvisor}":                                       `order must be a list`,
		"{when: {}}":                                            "`order` must list",
		"gvisor":                                                `route 1: it must be a mapping`,
		"{order: [e2b], weight: {e2b: 1}}":                      `"weights"`,
		"{order: [e2b], weights: {gvisor: 1}}":                  `weights must name back ends of its order`,
		"{order: [e2b], weights: {e2b: 10%}}":                   `weights must be a number`,
		"{order: [e2b], weights: {e2b: -1}}":                    `negative`,
		"{order: [e2b], weights: {e2b: 1}, cheapest: true}":     `not both`,
		"{order: [e2b], when: }":                                `when must be a mapping`,
		"{order: [e2b]}, {order: [e2b], when: {tenant: [a]}}":   `route 2: when: .*"tenants"`,
		"{order: [e2b], when: {tenants: acme}}":                 `tenants must be a list`,
		"{order: [e2b], when: {languages: [py]}}":               `write "py" as python`,
		"{order: [e2b], when: {labels: {paid: true}}}":          `labels must be a mapping to quoted text`,
		`{order: [e2b], when: {harmless: "true", callers: []}}`: `harmless must be true or false`,
	} {
		p := compiled(t, withSetting("routes: []", "routes: ["+route+"]"))
		if err := p.checkRoutes(); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%s: got %v, want %s", route, err, want)
		}
	}
	if _, err := Check(t.Context(), withSetting("no_fallback: [local]", "no_fallback: [locl]"), false); err == nil ||
		!strings.Contains(err.Error(), `"local"`) {
		t.Errorf("a misspelt no_fallback: %v", err)
	}
}
