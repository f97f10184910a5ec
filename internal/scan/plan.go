package scan

import (
	"slices"

	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/index"
	"github.com/sluice-run/sluice/internal/scan/rules"
	"github.com/sluice-run/sluice/internal/scan/table"
)

// A plan is a set of rules arranged for searching. It is immutable.
type plan struct {
	rules []*rules.Rule
	// markers holds the marker of each rule.
	markers []string
	index   *index.Index
	// firstColumn is where the rules for the kinds of column start, or 0 if tables are not read.
	firstColumn int
	// targets holds what each ID of the index stands for.
	targets []target
	// anchored lists the targets whose matches start before their lead.
	anchored []int
	// lookbehind is the most that a rule reads before a match.
	lookbehind int
}

// A target is an encoding to open, the cues of tables, or the rules that share one lead.
type target struct {
	codec  *decode.Codec
	cue    bool
	rules  []int
	lead   rules.Lead
	sieves []*sieve
	// lookbehind is the most that one of its rules reads before a match.
	lookbehind int
}

func newPlan(list []*rules.Rule, encodings bool) *plan {
	p := &plan{rules: slices.Clip(list), index: new(index.Index), lookbehind: rules.Lookbehind}
	if encodings {
		for _, codec := range decode.Codecs() {
			p.index.AddShape(len(p.targets), codec.Opening, false)
			p.targets = append(p.targets, target{codec: codec})
		}
	}
	shared := map[*rules.Lead]int{}
	for i, rule := range list {
		p.markers = append(p.markers, "[REDACTED:"+rule.Class+"]")
		p.lookbehind = max(p.lookbehind, rules.Lookbehind+rule.Context)
		if id, ok := shared[rule.Lead]; ok {
			p.targets[id].rules = append(p.targets[id].rules, i)
			continue
		}
		lead := rules.Lead{Program: rule.Program}
		if rule.Lead != nil {
			lead, shared[rule.Lead] = *rule.Lead, len(p.targets)
		}
		p.add(target{rules: []int{i}, lead: lead})
	}
	if encodings {
		for _, cue := range table.Cues() {
			p.index.AddText(len(p.targets), cue)
		}
		p.targets = append(p.targets, target{cue: true})
		p.firstColumn = len(list)
		for _, rule := range columnRules() {
			p.rules = append(p.rules, rule)
			p.markers = append(p.markers, "[REDACTED:"+rule.Class+"]")
		}
	}
	for i := range p.targets {
		for _, id := range p.targets[i].rules {
			p.targets[i].lookbehind = max(p.targets[i].lookbehind, rules.Lookbehind+list[id].Context)
		}
		if t := &p.targets[i]; len(t.rules) > 1 && t.lead.MaxBack == 0 {
			for _, id := range t.rules {
				t.sieves = addToSieves(t.sieves, id, list[id].Program)
			}
		}
	}
	return p
}

func (p *plan) add(t target) {
	id := len(p.targets)
	p.targets = append(p.targets, t)
	if t.lead.Width > 0 {
		p.index.AddShape(id, t.lead.Program.Columns(t.lead.Width), t.lead.WordStart && t.lead.MaxBack == 0)
	} else {
		p.index.Add(id, t.lead.Program)
	}
	if t.lead.MaxBack > 0 {
		p.anchored = append(p.anchored, id)
	}
}

// margin is how much unescaped text before an attempt can bear on it: a rule's
// lookbehind, as escapes inside hex, and enough to find that hex again.
func (p *plan) margin() int { return 96 + 20*p.lookbehind }
