package rules

import (
	"bytes"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// A vendorRule is all that is read of a gitleaks rule. Allow-lists and paths
// are left out on purpose: output must have no way to exempt itself.
type vendorRule struct {
	ID          string
	Regex       string
	Entropy     float64
	SecretGroup int
}

// superseded lists the gitleaks rules whose work a rule of this package does
// in a form that suits a stream.
var superseded = []string{
	"curl-auth-header", "curl-auth-user", "generic-api-key", "hashicorp-tf-password",
	"jwt", "kubernetes-secret-yaml", "private-key",
}

// streamline changes the idioms with which gitleaks generates its patterns.
var streamline = strings.NewReplacer(
	// An optional prefix changes no verdict, and hides the keyword from the index.
	`[\w.-]{0,50}?`, ``,
	// Output puts commas and brackets after a token, not only quotes and spaces.
	`(?:[\x60'"\s;]|\\[nr]|$)`, `(?:[^\w+-]|$)`,
	`(?:$|[\\'"\x60\s<),])`, `(?:[^\w+-]|$)`,
	// Forty hex digits alone are a git hash.
	`|[a-fA-F0-9]{40})`, `)`,
	// The index needs the rare part of a pattern at its start.
	`(?:^|[\\'"\x60\s>=:(,)])`, ``,
	`(?:https?://)?`, ``,
	// A token that could open with dots would hold back every "Loading...".
	`([a-zA-Z0-9_~.]{3}\d`, `([\w~]{0,3}\d`,
)

// vendorLeads helps the index with the patterns that open with no literal, or a short one.
func vendorLeads() map[string]*Lead {
	return map[string]*Lead{
		"azure-ad-client-secret": {Program: compile(`\dQ~`), Width: 3, Back: match.SetOf("a-zA-Z0-9_~"), MaxBack: 3},
		"facebook-access-token":  numberLead(),
		"hashicorp-tf-api-token": {Program: compile(`\.atl`), Back: match.Word, MaxBack: 14},
		"maxmind-license-key":    {Program: compile(`_mmk`), Back: match.Word, MaxBack: 36},
		"vault-service-token":    {Program: compile(`s\.[\w-]`), Width: 3, WordStart: true, Back: match.SetOf("hv"), MaxBack: 2},
	}
}

func vendorRules() ([]*Rule, error) {
	var file struct{ Rules []vendorRule }
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &file); err != nil {
		return nil, err
	}
	leads := vendorLeads()
	var all []*Rule
	for _, v := range file.Rules {
		if v.Regex == "" || slices.Contains(superseded, v.ID) {
			continue
		}
		re, err := syntax.Parse(streamline.Replace(v.Regex), syntax.Perl)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.ID, err)
		}
		re = match.KeepGroups(re, v.isSecret)
		program, err := match.Compile(re, match.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.ID, err)
		}
		all = append(all, &Rule{Class: v.ID, Category: Secret, Program: program, Lead: leads[v.ID], Check: v.check})
	}
	return all, nil
}

// isSecret tells a group that holds the secret from one that only gives a
// pattern its structure, where masking the group alone would leave a part out.
func (v vendorRule) isSecret(group *syntax.Regexp) bool {
	if v.SecretGroup > 0 {
		return group.Cap == v.SecretGroup
	}
	return group.Name == "" && v.ID != "microsoft-teams-webhook"
}

func (v vendorRule) check(m Match) bool {
	// A prefix such as "ghp_" is proof enough, unless what follows is filler.
	if cut := bytes.IndexAny(m.Value[:min(len(m.Value), 10)], "_-"); cut >= 3 && len(m.Name) == 0 {
		return entropy(m.Value) > min(v.Entropy, 2)
	}
	// A prefix of letters alone turns up by chance inside base64.
	if len(m.Name) == 0 && (last(m.Before, 1) == '+' || insideBase64(m)) {
		return false
	}
	return entropy(m.Value) > v.Entropy && (!wordy(m.Value) || count(m.Value).lower == 0 || len(m.Name) > 0 && count(m.Value).digits > 0)
}

func insideBase64(m Match) bool {
	return bytes.HasPrefix(m.After, []byte("/")) && (last(m.Before, 1) == '/' || last(m.Before, 1) == '\n') ||
		last(m.Before, 1) == '/' && bytes.HasPrefix(m.Value, []byte("EAA"))
}
