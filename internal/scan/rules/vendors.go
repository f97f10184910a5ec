package rules

import (
	"bytes"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"

	betterleaks "github.com/betterleaks/betterleaks/config"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// A vendorRule is all that is read of a rule of gitleaks or betterleaks. Allow-lists,
// filters and paths are left out on purpose: output must have no way to exempt itself.
type vendorRule struct {
	ID          string
	Regex       string
	Entropy     float64
	SecretGroup int
	// SkipReport marks what is no secret, such as the id or the host that goes with one.
	SkipReport bool
}

// superseded lists the rules whose work a rule of this package does in a form that suits a
// stream. Some would mask a whole document, and some take any field named "key" for their vendor's.
var superseded = strings.Fields(`
	curl-auth-header curl-auth-user generic-api-key generic-credential-uri generic-password hashicorp-tf-password jwt
	kubernetes-secret-yaml private-key gcp-application-default-credentials gcp-service-account mongodb-connection-string
	azure-servicebus-connection-string azure-app-configuration-connection-string azure-storage-account-key
	alibaba-sts-access-key-secret endorlabs-api-key endorlabs-api-secret etsy-open-api-key ovh-application-secret
	polymarket-api-key polymarket-private-key salesforce-access-token tableau-personal-access-token temporal-cloud-api-key`)

// published lists the keys that are made to be put in web pages and apps.
var published = strings.Fields(`posthog-project-api-key devcycle-client-sdk-key devcycle-mobile-sdk-key`)

// streamline changes the idioms with which the patterns are generated.
var streamline = strings.NewReplacer(
	// An optional prefix changes no verdict, and hides the keyword from the index.
	`[\w.-]{0,50}?`, ``,
	// Output puts commas and brackets after a token, not only quotes and spaces.
	`(?:[\x60'"\s;]|\\[nr]|$)`, `(?:[^\w+-]|$)`,
	`(?:$|[\\'"\x60\s<),])`, `(?:[^\w+-]|$)`,
	`(?:\\?['"\x60]|[\s;]|\\[nr]|$)`, `(?:[^\w+-]|$)`,
	// A value ends at its own quote, and not at the last one of the line.
	`\"(.{8,})\"`, `"([^"\n]{8,})"`,
	// This is the same, in one instruction.
	`(?:.|[\n\r])`, `(?s:.)`,
	// These would take the quote or the line after the token. Wrapped base64 is decoded anyway.
	`_[a-zA-Z0-9+/]{43}(?:[^a-zA-Z0-9+/]|\z)`, `_[a-zA-Z0-9+/]{43}`,
	`[a-zA-Z0-9\/\\_+\-\r\n]{40,}`, `[\w/+-]{40,}`,
	// Forty hex digits alone are a git hash.
	`|[a-fA-F0-9]{40})`, `)`,
	// The index needs the rare part of a pattern at its start.
	`(?:^|[\\'"\x60\s>=:(,)])`, ``,
	`(?:^|[^A-Za-z0-9_-])`, ``,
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

// vendorRules reads the rules of gitleaks, then those that its successor betterleaks has added or changed.
// The successor alone would not do, since it has dropped formats that are still in use.
func vendorRules() ([]*Rule, error) {
	older, err := readRuleSet(gitleaks.DefaultConfig)
	if err != nil {
		return nil, err
	}
	newer, err := readRuleSet(betterleaks.DefaultConfig)
	if err != nil {
		return nil, err
	}
	leads := vendorLeads()
	seen := map[string]bool{}
	var all []*Rule
	for i, v := range slices.Concat(older, newer) {
		v.ID, _, _ = strings.Cut(v.ID, ".") // A vendor's several formats are numbered.
		pattern := streamline.Replace(v.Regex)
		if pattern == "" || seen[pattern] || v.SkipReport || slices.Contains(superseded, v.ID) || slices.Contains(published, v.ID) {
			continue
		}
		seen[pattern] = true
		check := v.check
		if i >= len(older) {
			if v.ID == "alibaba-secret-key" { // It takes any field named "key" too.
				continue
			}
			check = isVendorToken
		}
		rule := &Rule{Class: v.ID, Category: Secret, Lead: leads[v.ID], Check: check}
		rule.Program = match.Lazy(func() *match.Program { return v.compile(pattern) })
		if opening, ok := literalOpening(pattern); ok && rule.Lead == nil {
			rule.Lead = &Lead{Program: opening}
		}
		all = append(all, rule)
	}
	return append(all, tokenRules()...), nil
}

// compile panics on a pattern that it cannot use. The rules are fixed when Sluice is built, and a test compiles them all.
func (v vendorRule) compile(pattern string) *match.Program {
	re, err := syntax.Parse(pattern, syntax.Perl)
	var program *match.Program
	if err == nil {
		program, err = match.Compile(match.KeepGroups(re, v.isSecret), match.Bytes)
	}
	if err != nil {
		panic(fmt.Sprintf("rules: %s: %v", v.ID, err))
	}
	return program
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

// isVendorToken stands in for betterleaks' filters, which are programs.
func isVendorToken(m Match) bool {
	if len(m.Name) > 0 {
		// The "box" of "sandbox" is no vendor, and "box_id" is no secret.
		before := last(m.Before, len(m.Name)+1)
		startsWord := !isLetter(before) || isLower(before) && isUpper(m.Name[0])
		return startsWord && !isAboutSecret(m.Name) && (isRandom(m.Value) || isTypedKey(m.Value))
	}
	prefix := bytes.IndexAny(m.Value[:min(len(m.Value), 10)], "_-.:")
	if prefix < 0 {
		// A prefix of letters alone turns up by chance inside base64.
		return strings.IndexByte("+/-", last(m.Before, 1)) < 0 && !insideBase64(m) && !bytes.HasPrefix(m.After, []byte("/")) && isRandom(m.Value)
	}
	return isTokenBody(m.Value[prefix+1:])
}

// isTokenBody tells what follows a token's prefix from the rest of a name, and from filler.
func isTokenBody(body []byte) bool {
	return entropy(body) > 2.5 && (isRandom(body) || isTypedKey(body) || isScrambledPassword(body) && hasLongPart(body))
}
