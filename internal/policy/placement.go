package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Placement is the decision of sluice.placement.
type Placement struct {
	Verdict
	// Backends is in order of preference, and not empty unless the request is denied.
	Backends []string
	// Unfit lists those that policy preferred, but that cannot enforce the grant.
	Unfit []*sluicev1.Attempt
}

type placementRules struct {
	verdictRules
	Backends []exact[offer] `json:"backends"`
	Exclude  []string       `json:"exclude"`
}

type offer struct {
	Name string  `json:"name"`
	Rank float64 `json:"rank"`
	// Weight shares executions between offers of the same rank. The default is 1.
	Weight *float64 `json:"weight"`
	// Fallback, if false, makes the offer count only when it comes first.
	Fallback *bool `json:"fallback"`
}

const stagePlacement = "analysis"

// Place decides where analysed code may run. A fault in the policy denies it.
func (p *Policy) Place(ctx context.Context, origin Origin, request *sluicev1.Request, grant *sluicev1.Grant, facts Facts) Placement {
	decision, err := p.place(ctx, origin, request, grant, facts)
	if err != nil {
		return Placement{Verdict: failed(stagePlacement, err)}
	}
	return decision
}

func (p *Policy) place(
	ctx context.Context, origin Origin, request *sluicev1.Request, grant *sluicev1.Grant, facts Facts,
) (Placement, error) {
	a := *facts.Analysis
	a.Findings = list(a.Findings)
	a.Capabilities = list(a.Capabilities)
	a.Imports = list(a.Imports)
	a.Packages = list(a.Packages)
	a.Unanalyzed = list(a.Unanalyzed)
	a.Classes = list(a.Classes)
	a.Written = list(a.Written)
	a.Backends = list(a.Backends)
	var rules placementRules
	input := PlacementInput{admissionInput(origin, request, facts.Deployment), granted(grant), map[string]string{}, a}
	for _, backend := range a.Backends {
		if why := unfit(backend, grant, request.Concurrent); why != "" {
			input.Unfit[backend.Name] = why
		}
	}
	if err := p.evaluate(ctx, "placement", origin, input, &rules); err != nil {
		return Placement{}, err
	}
	decision := Placement{Verdict: rules.verdict(stagePlacement)}
	offers := slices.DeleteFunc(values(rules.Backends), func(o offer) bool {
		exists := slices.ContainsFunc(a.Backends, func(backend store.Backend) bool { return backend.Name == o.Name })
		return !exists || slices.Contains(rules.Exclude, o.Name) || (request.Backend != "" && request.Backend != o.Name)
	})
	for _, name := range order(offers, request.Id) {
		if why := input.Unfit[name]; why == "" {
			decision.Backends = append(decision.Backends, name)
		} else if len(decision.Backends) == 0 {
			decision.Unfit = append(decision.Unfit, &sluicev1.Attempt{Backend: name, Outcome: "unsupported", Message: why})
		}
	}
	if len(decision.Backends) == 0 && len(decision.Deny) == 0 {
		decision.Deny = nowhere(decision.Unfit)
	}
	return decision, nil
}

// order lists the back ends that are offered, best first.
func order(offers []offer, id string) (names []string) {
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.draw(id), b.draw(id)))
	})
	for i, offer := range offers {
		if (i == 0 || offer.Fallback == nil || *offer.Fallback) && !slices.Contains(names, offer.Name) {
			names = append(names, offer.Name)
		}
	}
	return names
}

// draw orders offers at random in proportion to weight, and the same way each time for one execution. An offer
// with a weight of zero comes last. The draw is a hash of the id, so that replay and shadow mode reach the same
// order with nothing stored. A caller can therefore pick an id that lands where it likes, within the list.
func (o offer) draw(id string) float64 {
	sum := sha256.Sum256([]byte(id + "\x00" + o.Name))
	uniform := (float64(binary.BigEndian.Uint32(sum[:])) + 0.5) / (1 << 32)
	if o.Weight == nil {
		return -math.Log(uniform)
	}
	return -math.Log(uniform) / max(*o.Weight, 0)
}

func nowhere(unfit []*sluicev1.Attempt) (reasons []*sluicev1.Reason) {
	for _, attempt := range unfit {
		reasons = append(reasons,
			pipeline.Reason(stagePlacement, "unsupported", "%s cannot enforce the grant: %s", attempt.Backend, attempt.Message))
	}
	if len(reasons) == 0 {
		reasons = append(reasons,
			pipeline.Reason(stagePlacement, "backend", "no worker has a back end that policy allows for this request"))
	}
	return reasons
}

func granted(grant *sluicev1.Grant) Granted {
	g := Granted{
		Hosts:            []string{},
		UninspectedHosts: []string{},
		Repositories:     []string{},
		Secrets:          list(grant.Secrets),
		Packages:         grant.Packages,
		SharedNetwork:    grant.SharedNetwork,
	}
	for _, host := range grant.Hosts {
		g.Hosts = append(g.Hosts, host.Host)
		if !host.Inspect {
			g.UninspectedHosts = append(g.UninspectedHosts, host.Host)
		}
	}
	for _, repository := range grant.Repositories {
		g.Repositories = append(g.Repositories, repository.Url)
	}
	return g
}

// unfit says why a back end cannot enforce a grant, and is empty if it can. A concurrent turn may ask for longer than a
// sandbox lasts, and is then stopped with it.
func unfit(b store.Backend, grant *sluicev1.Grant, concurrent bool) string {
	switch seconds := grant.Timeout.AsDuration().Seconds(); {
	case b.SoftLimits && !grant.SoftLimits:
		return "it has no cgroup for a sandbox, and policy does not accept rlimits and a watchdog in its place (settings.soft_limits)"
	case grant.Root && !b.Root:
		return "it cannot give root"
	case b.MaxMemoryMB > 0 && int(grant.MemoryMb) > b.MaxMemoryMB:
		return fmt.Sprintf("memory_mb is %d, and it has at most %d", grant.MemoryMb, b.MaxMemoryMB)
	case b.MaxCPUs > 0 && grant.Cpus > b.MaxCPUs:
		return fmt.Sprintf("cpus is %v, and it has at most %v", grant.Cpus, b.MaxCPUs)
	case b.MaxSeconds > 0 && seconds > b.MaxSeconds && !concurrent:
		return fmt.Sprintf("timeout is %v seconds, and its sandboxes last at most %v", seconds, b.MaxSeconds)
	}
	return ""
}
