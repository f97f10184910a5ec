package egress_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/pkgindex"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

const indexOrigin = "https://index.example.test"

func packageWorld(t *testing.T) (*world, *pkgindex.Index) {
	w, index := newWorld(t, `
packages:
  pip: {url: "`+indexOrigin+pkgindex.PipPath+`", tenants: [default], username: build, extra_hosts: [files.example.test]}
  npm: {url: "`+indexOrigin+pkgindex.NPMPath+`", tenants: [default]}
`), pkgindex.New(t)
	token := w.file(index.Token)
	w.config.Packages.Pip.TokenFile, w.config.Packages.NPM.TokenFile = token, token
	w.serve(indexOrigin, index)
	return w, index
}

func (r *run) install(language string, packages ...string) {
	r.Helper()
	if err := workspace.Install(context.Background(), r.sandbox(), r.session.Env(), language, packages); err != nil {
		r.Fatal(stepOutput(err))
	}
}

// extension compiles a Python module. It declares what it uses of the stable
// ABI, so that it needs no headers.
func (w *world) extension() string {
	path := filepath.Join(w.TempDir(), "native.so")
	cmd := exec.Command(testenv.Tool(w, "gcc"), "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(`
		void *PyModule_Create2(void *, int);
		int PyModule_AddIntConstant(void *, const char *, long);
		static struct { long refs; void *base[4]; const char *name, *doc; long size; void *rest[5]; } def = {1, {0}, "native", 0, -1};
		void *PyInit_native(void) { void *m = PyModule_Create2(&def, 3); PyModule_AddIntConstant(m, "answer", 42); return m; }`)
	if out, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("%v: %s", err, out)
	}
	data, err := os.ReadFile(path)
	w.must(err)
	return string(data)
}

func TestPip(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string) {
		w, index := packageWorld(t)
		w.useRealScanner() // which must find nothing in pip's own headers
		index.AddWheel("native", map[string]string{"native.abi3.so": w.extension()})
		index.AddWheel("tool", map[string]string{
			"tool.py":                               "import native\ndef main(): print('tool says', native.answer)\n",
			"tool-1.0.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
		}, "native")
		index.AddWheel("later", map[string]string{"later.py": "word = 'imported'\n"})
		r := w.open(egress.Grant{Packages: true}).in(backend)

		w.has(r.sh(`python3 -c 'import subprocess; subprocess.check_call(["pip", "install", "-q", "later"]); import later; print(later.word)'`), "imported")
		w.serve("https://files.example.test", index.MoveWheels("https://files.example.test"))
		r.install("python", "tool>=1,<2")
		found := r.sh(`tool; env; find "$HOME" -type f -exec cat {} +`)
		w.has(found, "tool says 42")
		w.lacks(found, index.Token)
		for _, record := range r.close() {
			if record.Call.Kind != access.KindPackage || !record.Allowed || record.Reason != "" {
				t.Errorf("recorded %+v", record)
			}
		}
	})
}

func TestNPM(t *testing.T) {
	w, index := packageWorld(t)
	w.useRealScanner()
	index.AddNPM("@acme/first", "exports.word = 'scoped'")
	index.AddNPM("second", "exports.word = 'plain'")
	r := w.open(egress.Grant{Packages: true})
	r.install("javascript", "@acme/first@^1")
	w.has(r.sh(`test ! -e package.json; node --input-type=module -e 'import {word} from "@acme/first"; console.log(word)'`), "scoped")
	w.has(r.sh(`npm install second; node -p 'require("second").word'; cat package-lock.json`),
		"plain", indexOrigin+"/npm/second/-/second.tgz")
}

func TestAnIndexCanOnlyBeRead(t *testing.T) {
	w, _ := packageWorld(t)
	r := w.open(egress.Grant{Packages: true})
	w.has(r.call("PUT", indexOrigin+"/npm/mine", "{}"), "403", "only for reading")
	w.has(r.call("GET", indexOrigin+"/npm/mine", "a body"), "403")
	w.has(r.get(indexOrigin+"/npm/../admin/tokens"), "403")
	w.has(r.get("http://index.example.test:443/npm/mine"), "403")
	w.has(r.call("POST", "https://files.example.test/", ""), "403")
	w.has(r.get(indexOrigin+"/npm/"+planted), "403", "found planted")
	other, err := w.tryOpen("other", egress.Grant{Packages: true})
	w.must(err)
	w.has(other.get(indexOrigin+"/npm/mine"), "Forbidden")
	w.untouched()
}

func TestWithNoGrantTheToolsLearnWhy(t *testing.T) {
	w, _ := packageWorld(t)
	for _, script := range []string{
		"pip install --index-url " + indexOrigin + "/python/simple anything",
		"npm install --registry " + indexOrigin + "/npm/ anything",
		"curl -sS " + indexOrigin,
		"git clone " + indexOrigin + "/a/b",
	} {
		r := w.open(egress.Grant{})
		r.fails(script)
		r.refused(egress.RuleGrant, "index.example.test:443 is not reachable")
	}
	w.untouched()
}

func TestProgramsUseTheProxyAsTheyAre(t *testing.T) {
	w, secret := worldWithSecret(t)
	own := w.witness(api)
	w.witness("https://tunnel.example.test")
	w.witness("http://plain.example.test")
	r := w.open(withSecret(tunneled("*.example.test")))
	out := r.sh(`curl -sSf -H "Authorization: Bearer $API_KEY" -d hello https://api.example.test/curl
		curl -sSf https://tunnel.example.test/curl http://plain.example.test/curl
		python3 -c 'import urllib.request as u; print(u.urlopen("https://api.example.test/python").read().decode())'`)
	w.has(out, "POST api.example.test/curl", "Bearer [REDACTED:secret]",
		"GET tunnel.example.test/curl", "GET plain.example.test/curl", "GET api.example.test/python")
	w.has(own.String(), secret)
}
