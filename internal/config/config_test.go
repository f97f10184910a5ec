package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func load(t *testing.T, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sluice.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	const clean = "tenants:\n  acme:\n    users:\n      - {name: ada, password_env: P}\nretention:\n  output: 30d\n"
	want := Default()
	want.Tenants = map[string]Tenant{"acme": {Users: []Login{{Name: "ada", PasswordEnv: "P"}}}}
	want.Retention.Output = 30 * day
	for _, text := range []string{
		clean, "\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.TrimSpace(clean),
		"---\n" + clean + "---\n",
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "# nothing\n", "---\n", "dispatch:\n"} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, Default()) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\uFEFFdispatch:\r\n  slots: 2\r\n  bakends: [local]\r\n":       `line 3: there is no setting "dispatch.bakends": did you mean "backends"?`,
		"git:\n  credentials:\n    - tokenenv: T\n":                     `line 3: there is no setting "git.credentials.tokenenv"`,
		"tenants: {a: {users: [{name: b, password: c}]}}":               `no setting "tenants.a.users.password"`,
		"dispatch: {<<: {slts: 1}}":                                     `did you mean "slots"?`,
		"prices: {local: &p {execution: 1}}\nretention: *p":             `no setting "retention.execution"`,
		"dispatch:\n  drain: 60\n":                                      `line 2: "60" is not a duration`,
		"dispatch:\n  slots: many\n":                                    "line 2",
		"max_backlog: 1\nmax_backlog: 2\n":                              "line 2",
		"max_backlog: 1\n---\nmax_backlog: 2\n":                         "a second YAML document",
		"max_backlog: 1\n---\n[\n":                                      "line 3",
		"dispatch: &d {<<: *d}":                                         "contains itself",
		"retention: {audit: 18m}":                                       `months are written as in "18mo"`,
		"http: {trusted_proxies: [proxy]}":                              `"proxy" is not an address`,
		"dispatch: {slots: 0}":                                          "dispatch.slots is 0",
		"dispatch: {lease: 1ms}":                                        "dispatch.lease",
		"dispatch: {backends: [gvizor]}":                                `did you mean "gvisor"?`,
		"nats: {cert_file: a}":                                          "go together",
		"tenants: {a.b: {}}":                                            "tenants: a name must be",
		"tenants: {a: {users: [{name: b}]}}":                            "needs one of password_env and password_file",
		"operators: [{name: sluice-dlp, password_env: P, role: admin}]": "cannot be a name",
		"operators: [{name: +x, password_env: P, role: admin}]":         "cannot be a name",
		"operators: [{name: a, password_env: P, role: aprover}]":        `did you mean "approver"?`,
		"tenants: {a: {users: [{name: b, password_env: P}]}}\noperators: [{name: b, password_env: P, role: admin}]": "the name b is taken",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v; want %q", text, err, want)
		}
	}
}

func TestTheManualIsComplete(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "operators", "configuration.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		if _, err := load(t, string(example[1])); err != nil {
			t.Errorf("%s: %v", example[1], err)
		}
	}
	for _, section := range []any{Config{}, Operator{}, NATS{}, Dispatch{}, Pool{}, Retention{}, Signing{}} {
		names, _ := fieldsOf(reflect.TypeOf(section))
		for _, name := range names {
			if !strings.Contains(string(page), name+"`") {
				t.Errorf("docs/operators/configuration.md does not describe %s of %T", name, section)
			}
		}
	}
}
