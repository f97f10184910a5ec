package judge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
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
}

type placementRules struct {
	verdictRules
	Backends []exact[offer] `json:"backends"`
	Exclude  []string       `json:"exclude"`
}

type offer struct {
	Name string  `json:"name"`
	Rank float64 `json:"rank"`
	// Weight shares executions between offers of the same rank. Zero means 1.
	Weight float64 `json:"weight"`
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

func (p *Policy) place(ctx context.Context, origin Origin, request *sluicev1.Request, grant *sluicev1.Grant, facts Facts) (Placement, error) {
	a := *facts.Analysis
	a.Findings, a.Capabilities, a.Imports, a.Packages = list(a.Findings), list(a.Capabilities), list(a.Imports), list(a.Packages)
	a.Unanalyzed, a.Classes, a.Backends = list(a.Unanalyzed), list(a.Classes), list(a.Backends)
	var rules placementRules
	input := PlacementInput{admissionInput(origin, request, facts.Deployment), granted(grant), a}
	if err := p.evaluate(ctx, "placement", origin, input, &rules); err != nil {
		return Placement{}, err
	}
	decision := Placement{Verdict: rules.verdict(stagePlacement)}
	offers := values(rules.Backends)
	slices.SortFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.draw(request.Id), b.draw(request.Id)))
	})
	for _, offer := range offers {
		exists := slices.ContainsFunc(a.Backends, func(backend store.Backend) bool { return backend.Name == offer.Name })
		wanted := request.Backend == "" || request.Backend == offer.Name
		if exists && wanted && !slices.Contains(rules.Exclude, offer.Name) && !slices.Contains(decision.Backends, offer.Name) {
			decision.Backends = append(decision.Backends, offer.Name)
		}
	}
	if len(decision.Backends) == 0 && len(decision.Deny) == 0 {
		decision.Deny = append(decision.Deny, pipeline.Reason(stagePlacement, "backend", "no worker has a back end that policy allows for this request"))
	}
	return decision, nil
}

// draw orders offers at random in proportion to weight, and the same way each
// time for one execution.
func (o offer) draw(id string) float64 {
	sum := sha256.Sum256([]byte(id + "\x00" + o.Name))
	uniform := (float64(binary.BigEndian.Uint32(sum[:])) + 1) / (1 << 32)
	return -math.Log(uniform) / cmp.Or(max(o.Weight, 0), 1)
}

func granted(grant *sluicev1.Grant) Granted {
	g := Granted{Hosts: []string{}, UninspectedHosts: []string{}, Repositories: []string{}, Secrets: list(grant.Secrets), Packages: grant.Packages}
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
