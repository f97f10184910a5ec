package builtin_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/plugins"
)

func TestSecrets(t *testing.T) {
	random := strings.Repeat("aB3dE6gH9jK2", 6)
	header := "-----BEGIN " + "RSA PRIVATE KEY-----"
	for source, want := range map[string]string{
		"\né = 'gh" + "p_" + random[:36] + "'":       "2:6",
		"AK" + "IA" + strings.ToUpper(random[:16]):   "1:1",
		"key = '" + header + `\n` + random:           "1:8",
		"id: acme_" + random[:20]:                    "1:5",
		"gh" + "p_" + strings.Repeat("X", 36):        "",
		"if line == '" + header + "':":               "",
		"npm_config_the_name_of_a_rather_long_thing": "",
		"xAK" + "IA" + random:                        "",
	} {
		use := plugins.Use{Plugin: sharedHost().Builtin("secrets"), Settings: map[string]any{"prefixes": []string{"acme_"}}}
		got := ""
		for _, f := range judge(t, plugins.Job{Files: oneFile("notes.txt", source), Analyzers: []plugins.Use{use}}).Findings {
			got += fmt.Sprintf("%d:%d", f.Line, f.Column)
			if strings.Contains(strings.ToLower(f.Message), strings.ToLower(random[:8])) {
				t.Errorf("the message quotes the secret: %s", f.Message)
			}
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", source, got, want)
		}
	}
}

func TestPackages(t *testing.T) {
	for _, c := range []struct{ path, source, want string }{
		{"a.sh", `pip3 install -q --target lib Foo_Bar==1.2 'uvicorn[standard]>=0.3' . "$x"`, "pip foo-bar 1.2, pip uvicorn >=0.3, pip ? , "},
		{"a.sh", `for p in a b; do python3.12 -m pip install $p; done`, "pip a , pip b , "},
		{"a.sh", `sudo apt-get -y install jq=1.6 && npm i -D @types/node@22 alias@npm:real`, "apt jq 1.6, npm @types/node 22, npm real , "},
		{"a.sh", `bash -c 'npx cowsay hello'; uv pip install -r requirements.txt -r other.txt`, "pip ? , npm cowsay , "},
		{"a.sh", `pip install --progress-bar off -r requirements/dev.txt -rrequirements.in --requirement=x.txt`, "pip ? , "},
		{"requirements/dev.txt", "six\n", "pip six , "},
		{"a.sh", `pip install -i https://index.example git+https://me:pw@git.example/a/b.git`, "pip git.example/a/b.git , package-source"},
		{"a.sh", `echo pip install x; pip list; npm run install; python tool.py pip install y`, ""},
		{"a.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-m', 'pip', 'install', 'numpy'])", "pip numpy , "},
		{"requirements.txt", "\ufeff# pinned\r\nFlask == 3.0 ; python_version>'3'\r\nsix==1 \\\r\n  --hash=sha256:0", "pip flask 3.0, pip six 1, "},
		{"package.json", `{"dependencies":{"left-pad":"^1"},"devDependencies":{"tsx":"4"}}`, "npm left-pad ^1, npm tsx 4, "},
	} {
		file, got := judge(t, plugins.Job{Files: oneFile(c.path, c.source)}), ""
		for _, p := range file.Packages {
			got += fmt.Sprintf("%s %s %s, ", p.Manager, p.Name, p.Version)
		}
		if strings.Contains(fmt.Sprint(file.Findings), "package-source") {
			got += "package-source"
		}
		if got != c.want {
			t.Errorf("%q: got %q, want %q (%v)", c.source, got, c.want, file.Cause)
		}
	}
}
