package scan

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

// order is the order in which hits are judged. Of those that overlap, the first
// names the marker.
func (p *plan) order(a, b hit) int {
	if a.from != b.from {
		return cmp.Compare(a.from, b.from)
	}
	secretsFirst := func(h hit) int {
		if p.rules[h.rule].Category == Secret {
			return 0
		}
		return 1
	}
	return cmp.Or(secretsFirst(a)-secretsFirst(b), b.to-a.to, a.rule-b.rule, bytes.Compare(a.value, b.value))
}

// explains reports whether an earlier, overlapping finding makes f redundant, so that f is not reported.
func (s span) explains(f Finding, rule *rules.Rule) bool {
	switch {
	case s.end <= f.Offset || s.action.strictness() < f.Action.strictness():
		return false
	case s.class == rule.Class:
		return true
	case s.action == Allow:
		return false
	case f.Category == Secret && rules.IsGeneric(s.class) && !rules.IsGeneric(rule.Class):
		return false // A vendor's token in a cookie is still that vendor's.
	default:
		return f.Action == Allow || s.category == f.Category && f.Offset+f.Length <= s.end
	}
}

// judge asks policy about a hit, reports it, and masks or blocks it. Cut says
// that the match was ended at a checkpoint, and goes on in the input.
func (st *stream) judge(p *plan, h hit, cut bool) error {
	rule := p.rules[h.rule]
	from, to := st.base+int64(h.from), st.base+int64(h.to)
	if to <= st.flushed {
		return nil
	}
	st.active = slices.DeleteFunc(st.active, func(s span) bool { return s.end <= from })
	// A hit that adds nothing to one of its own class is the same finding.
	same := slices.IndexFunc(st.active, func(s span) bool { return s.class == rule.Class })
	if same >= 0 {
		if s := st.active[same]; to <= s.end && s.action != Allow || from == s.start && to == s.end {
			return nil
		}
	}
	// A JWT after a name such as "token" is not a key as well, so that policy can let an app's login through.
	isJWT := func(s span) bool { return s.class == "jwt" && s.start == from && s.end == to }
	if rule.Class == "generic-api-key" && slices.ContainsFunc(st.active, isJWT) {
		return nil
	}
	found := Finding{Class: rule.Class, Category: rule.Category, Offset: from, Length: to - from, Action: Allow}
	if rule.Category == Marker {
		found.Class = string(h.value[len("[REDACTED:") : len(h.value)-1])
	} else {
		found.Fingerprint = st.fingerprint(rule.Category, rule.Value, h.value)
		found.Confidence = rule.Rate(h.value)
		var err error
		if found.Action, err = st.decide(found, st.harmless(rule)); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(st.active, func(s span) bool { return s.explains(found, rule) }) {
		st.findings = append(st.findings, found)
	}
	if same < 0 {
		st.active = append(st.active, span{from, to, rule.Class, rule.Category, found.Action})
	} else if to > st.active[same].end {
		st.active[same] = span{from, to, rule.Class, rule.Category, found.Action}
	}

	switch found.Action {
	case Block:
		st.release(from)
		st.blocked, st.blockedAt = true, st.masked
	case Redact:
		if from >= st.masked || st.masked == st.flushed {
			st.release(from)
			st.hide(to, rule.Class)
			st.editor.Mask(st.take(to), p.markers[h.rule])
		}
		st.extendMask(to)
		if cut && rule.Until != nil {
			st.until = int64(h.rule) + 1
		}
	}
	return nil
}

// harmless reports whether no match of a rule is ever masked or blocked.
func (st *stream) harmless(rule *rules.Rule) bool {
	return rule.Category == Marker || st.options.Harmless != nil && st.options.Harmless(rule.Class, rule.Category)
}

func (st *stream) decide(found Finding, harmless bool) (Action, error) {
	if st.options.Decide == nil {
		if harmless {
			return Allow, nil
		}
		return Redact, nil
	}
	found.Action = ""
	action, err := st.options.Decide(found)
	if err == nil && action.strictness() < 0 {
		err = fmt.Errorf("%q is not allow, redact or block", action)
	}
	if err == nil && harmless && action != Allow {
		err = fmt.Errorf("the class was said to be harmless, so it may be out already, and now the action is %s", action)
	}
	if err != nil {
		return "", fmt.Errorf("deciding on a finding of %s: %w", found.Class, err)
	}
	return action, nil
}

func (st *stream) fingerprint(category string, canonical, value []byte) string {
	if st.mac == nil {
		st.mac = hmac.New(sha256.New, st.options.Key)
	}
	switch {
	case canonical != nil:
		value = canonical
	case category == Card || category == BankAccount || category == NationalID:
		value = bytes.ToUpper(rules.Digits(value))
	}
	return fingerprint(st.mac, st.sum[:0], value)
}
