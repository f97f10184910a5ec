package egress_test

import (
	"encoding/json"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

func parseConfig(t testing.TB, text string) (config egress.Config) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&config); err != nil {
		t.Fatal(err)
	}
	return config
}

func TestConfigErrorsNameTheField(t *testing.T) {
	const credential = `url: "https://git.example.com/a", tenants: [x]`
	for text, want := range map[string]string{
		`git: {author: nobody}`:                                                    "git.author:",
		`git: {max_push_mb: -1}`:                                                   "git.max_push_mb:",
		`git: {credentials: [{url: git.example.com}]}`:                             "git.credentials[0].url:",
		`git: {credentials: [{url: "https://u:hunter2@git.example.com"}]}`:         "git.credentials[0].url:",
		`git: {credentials: [{url: "https://git.example.com", token_env: T}]}`:     "git.credentials[0].tenants:",
		`git: {credentials: [{` + credential + `}]}`:                               "git.credentials[0].token_env:",
		`git: {credentials: [{` + credential + `, token_env: hunter2!}]}`:          "git.credentials[0].token_env:",
		`git: {credentials: [{` + credential + `, token_env: T, github_app: {}}]}`: "git.credentials[0].token_env:",
		`git: {credentials: [{` + credential +
			`, github_app: {app_id: 1}}]}`: "git.credentials[0].github_app.private_key_env:",
		`git: {credentials: [{` + credential + `, token_env: T}, {` + credential + `, token_env: U}]}`: "git.credentials[1].url:",
		`secrets: [{name: a-b}]`:                                                                         "secrets[0].name:",
		`secrets: [{name: A, tenants: [x], value_env: V}]`:                                               "secrets[0].hosts:",
		`secrets: [{name: A, tenants: [x], value_env: V, hosts: [a.test], variable: true}]`:              "secrets[0].variable:",
		`secrets: [{name: A, tenants: [x], value_env: V, hosts: [a.test], format: "Bearer %s"}]`:         "secrets[0].format:",
		`secrets: [{name: A, tenants: [x], value_env: V, hosts: [a.test], header: "X-Key: 1\nX-Other"}]`: "secrets[0].header:",
		`packages: {npm: {}}`: "packages.npm.url:",
		`packages: {pip: {url: "https://a.test/simple", token_env: T}}`: "packages.pip.tenants:",
		`egress: {private_hosts: ["10.0.0.0/33"]}`:                      "egress.private_hosts[0]:",
		`egress: {proxy: "http://u:hunter2@proxy.test"}`:                "egress.proxy:",
		`egress: {ca_file: /dev/null}`:                                  "egress.ca_file:",
	} {
		_, err := egress.New(parseConfig(t, text), egress.Options{})
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v, want %s", text, err, want)
		}
	}
}

func TestSummaryShowsATenantOnlyItsOwn(t *testing.T) {
	summary, err := parseConfig(t, `
git:
  credentials:
    - {url: "https://Git.Example.com/acme", tenants: [a], token_env: T}
    - {url: "https://git.example.com/", tenants: [b], github_app: {app_id: 1, private_key_file: /k}}
secrets:
  - {name: KEY, tenants: ["*"], value_env: V, hosts: [API.example.com]}
packages:
  pip: {url: "https://index.example.com/simple", tenants: [b]}
`).Summary()
	if err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(summary.For("a"))
	want := `{"repositories":[{"prefix":"https://git.example.com/acme/","tenants":["a"],"pull_requests":false}],` +
		`"secrets":[{"name":"KEY","tenants":["*"],"hosts":["api.example.com"],"variable":false}],"indexes":[]}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
