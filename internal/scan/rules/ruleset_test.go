package rules

import (
	"slices"
	"testing"

	betterleaks "github.com/betterleaks/betterleaks/config"
	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

func TestRuleSetsAreReadAsATOMLParserReadsThem(t *testing.T) {
	for name, text := range map[string]string{"gitleaks": gitleaks.DefaultConfig, "betterleaks": betterleaks.DefaultConfig} {
		var want struct{ Rules []vendorRule }
		if err := toml.Unmarshal([]byte(text), &want); err != nil {
			t.Fatal(err)
		}
		got, err := readRuleSet(text)
		if err != nil || len(got) != len(want.Rules) || len(got) == 0 {
			t.Fatalf("%s: got %d rules and %v, want %d", name, len(got), err, len(want.Rules))
		}
		for i, rule := range want.Rules {
			if got[i] != rule {
				t.Errorf("%s: got %+v, want %+v", name, got[i], rule)
			}
		}
	}
}

func TestAnOpeningAdmitsEveryMatchOfItsPattern(t *testing.T) {
	const width = 16
	checked := 0
	for _, text := range []string{gitleaks.DefaultConfig, betterleaks.DefaultConfig} {
		list, err := readRuleSet(text)
		if err != nil {
			t.Fatal(err)
		}
		for _, v := range list {
			pattern := streamline.Replace(v.Regex)
			opening, ok := literalOpening(pattern)
			if !ok || slices.Contains(superseded, v.ID) {
				continue
			}
			checked++
			admitted := opening.Columns(width)
			for i, column := range v.compile(pattern).Columns(width) {
				if column.And(admitted[i]) != column {
					t.Errorf("%s: its opening refuses a byte at offset %d of %s", v.ID, i, pattern)
				}
			}
		}
	}
	if checked < 400 {
		t.Errorf("only %d patterns have an opening, so the others are compiled at every start", checked)
	}
	for _, pattern := range []string{`abcd|efgh`, `(abcd[|]|efgh)x`, `(?:abcde)?x`, `abcd?x`, `((abcd)x|y)`, `(?P<name>abcd)`} {
		if _, ok := literalOpening(pattern); ok {
			t.Errorf("%s has no one opening", pattern)
		}
	}
}
