package scan

import (
	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/index"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

// sieveWidth is how many bytes a sieve reads.
const sieveWidth = 16

// A plan is a set of rules arranged for searching. It is immutable.
type plan struct {
	rules []*rules.Rule
	index *index.Index
	// targets holds what each ID of the index stands for.
	targets []target
	// anchored lists the targets whose matches start before their lead.
	anchored []int
	// lookbehind is the most that a rule reads before a match.
	lookbehind int
}

// A target is an encoding to open, or the rules that share one lead.
type target struct {
	codec *decode.Codec
	rules []int
	lead  rules.Lead
	// sieve has, for each byte at each distance, a bit for each rule that allows it.
	sieve *[sieveWidth][256]uint32
}

func newPlan(list []*rules.Rule, encodings bool) *plan {
	p := &plan{rules: list, index: index.New(), lookbehind: rules.Lookbehind}
	if encodings {
		for _, codec := range decode.Codecs() {
			p.index.AddShape(len(p.targets), codec.Opening, false)
			p.targets = append(p.targets, target{codec: codec})
		}
	}
	shared := map[*rules.Lead]int{}
	for i, rule := range list {
		p.lookbehind = max(p.lookbehind, rules.Lookbehind+rule.Context)
		if id, ok := shared[rule.Lead]; ok && len(p.targets[id].rules) < 32 {
			p.targets[id].rules = append(p.targets[id].rules, i)
			continue
		}
		lead := rules.Lead{Program: rule.Program}
		if rule.Lead != nil {
			lead, shared[rule.Lead] = *rule.Lead, len(p.targets)
		}
		p.add(target{rules: []int{i}, lead: lead})
	}
	for i := range p.targets {
		if t := &p.targets[i]; len(t.rules) > 1 && t.lead.MaxBack == 0 {
			t.sieve = p.sieveFor(t.rules)
		}
	}
	return p
}

func (p *plan) add(t target) {
	id := len(p.targets)
	p.targets = append(p.targets, t)
	if t.lead.Width > 0 {
		p.index.AddShape(id, t.lead.Program.Columns(t.lead.Width), t.lead.WordStart)
	} else {
		p.index.Add(id, t.lead.Program)
	}
	if t.lead.MaxBack > 0 {
		p.anchored = append(p.anchored, id)
	}
}

func (p *plan) sieveFor(ids []int) *[sieveWidth][256]uint32 {
	sieve := new([sieveWidth][256]uint32)
	for bit, id := range ids {
		for i, column := range p.rules[id].Program.Columns(sieveWidth) {
			for b := range column.All {
				sieve[i][b] |= 1 << bit
			}
		}
	}
	return sieve
}

// margin is how much unescaped text before an attempt can bear on it: a rule's
// lookbehind, as escapes inside hex, and enough to find that hex again.
func (p *plan) margin() int { return 96 + 20*p.lookbehind }
