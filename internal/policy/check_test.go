package policy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/policies"
)

const (
	admissionFile = "package sluice.admission\n\n"
	placementFile = "package sluice.placement\n\n"
)

// with returns the default bundle and some more files, given as name and text.
func with(files ...string) policies.Bundle {
	bundle := policies.Default()
	for i := 0; i < len(files); i += 2 {
		bundle[files[i]] = []byte(files[i+1])
	}
	return bundle
}

func withSetting(old, edited string) policies.Bundle {
	return with("data.yaml", strings.Replace(string(policies.Default()["data.yaml"]), old, edited, 1))
}

func TestCheckNamesEachMistakeAndItsPlace(t *testing.T) {
	rule := func(text string) policies.Bundle { return with("team.rego", text) }
	for name, c := range map[string]struct {
		bundle policies.Bundle
		want   string
	}{
		"field": {
			rule(admissionFile + `deny contains "x" if input.request.lnguage == "bash"`),
			`team.rego:3: .*lnguage.*language`,
		},
		"field of another gate": {
			rule(admissionFile + `deny contains "x" if "process" in input.capabilities`), `team.rego:3: .*capabilities`,
		},
		"field of an element": {
			rule(placementFile + "deny contains 1 if {\nsome f in input.findings\nf.severty == \"high\"\n}"),
			`team.rego:5: .*severty`,
		},
		"setting in a rule": {
			rule(admissionFile + `deny contains "x" if data.settings.git.force_psh`),
			`team.rego:3: .*force_psh.*"force_push"`,
		},
		"setting in the data": {withSetting("hold_severities", "hold_severites"), `placement.rego:\d+: .*hold_severities`},
		"setting added": {
			withSetting("  quotas: []", "  quotas: []\n  quota: [{per: user}]"),
			`data.yaml:\d+: nothing reads settings.quota: .*"quotas"`,
		},
		"detectors":      {withSetting("detectors: []", "detector: []"), `data.yaml:\d+: nothing reads detector: .*"detectors"`},
		"severity":       {withSetting("[critical]", "[critcal]"), `data.yaml:\d+: .*critcal.*"critical"`},
		"list as a word": {withSetting("[critical]", "critical"), `data.yaml:\d+: settings.analysis.deny_severities must be a list`},
		"switch as a word": {
			withSetting("force_push: false", `force_push: "false"`),
			`data.yaml:\d+: settings.git.force_push must be true or false`,
		},
		"limit":                {withSetting("processes:", "proceses:"), `proceses.*"processes"`},
		"quota":                {withSetting("quotas: []", "quotas: [{per: user, concurency: 1}]"), `concurency`},
		"detector":             {withSetting("detectors: []", `detectors: [{class: badge, pattern: "("}]`), `detectors: .*badge`},
		"rule":                 {rule(admissionFile + `denny contains "x"`), `team.rego:3: .*denny.*"deny"`},
		"rule of another gate": {rule("package sluice.egress\n\n" + `hold contains "x"`), `team.rego:3: nothing reads hold`},
		"rule that is no set":  {rule(admissionFile + `hold if input.tenant == "acme"`), `team.rego:3: hold is a set`},
		"package": {
			rule("package sluice.admision\n\n" + `deny contains "x"`), `team.rego:1: .*did you mean sluice.admission`,
		},
		"package below a gate": {
			rule("package sluice.admission.security_team\n\n" + `deny contains "x"`),
			`team.rego:1: Sluice never reads package`,
		},
		"foreign package": {rule("package main\n\n" + `deny contains "x"`), `team.rego:1: Sluice never reads package main`},
		"syntax":          {rule(admissionFile + `deny contains "x" if {`), `team.rego:3: `},
		"Rego before 1.0": {rule(admissionFile + `deny[msg] { msg := "x" }`), `team.rego: .*opa fmt --v0-v1`},
		"http.send": {
			rule(admissionFile + `deny contains "x" if http.send({}).status_code == 200`),
			`team.rego:3: http.send is turned off`,
		},
		"DNS": {
			rule(admissionFile + `deny contains "x" if net.lookup_ip_addr("localhost")`),
			`team.rego:3: net.lookup_ip_addr is turned off`,
		},
		"the environment": {rule(admissionFile + `deny contains opa.runtime().env.HOME`), `team.rego:3: opa.runtime is turned off`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := Check(t.Context(), c.bundle, false); err == nil || !regexp.MustCompile(c.want).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.want)
			}
		})
	}
}

func TestCheckAcceptsLibrariesAndDataOfOnesOwn(t *testing.T) {
	bundle := with(
		"lib.rego", "package lib\n\ndeny contains data.words.closed",
		"words/data.yaml", "closed: today\nspare: 1",
		"team.rego", admissionFile+`deny contains reason if some reason in data.lib.deny`,
	)
	if _, err := Check(t.Context(), bundle, true); err != nil {
		t.Fatal(err)
	}
}

func TestFilesAsPeopleSaveThemAreTheSameRevision(t *testing.T) {
	dir := t.TempDir()
	for name, text := range policies.Default() {
		saved := "\uFEFF" + strings.ReplaceAll(strings.TrimSuffix(string(text), "\n"), "\n", "\r\n")
		if err := os.WriteFile(filepath.Join(dir, name), []byte(saved), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	_, policy, err := Load(t.Context(), dir)
	if err != nil || policy.Revision != policies.Default().Digest() {
		t.Fatalf("got %+v, %v", policy, err)
	}
}
