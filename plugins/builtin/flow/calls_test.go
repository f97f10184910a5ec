package flow_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/plugins"
)

// Other people's plugins match on these names, so they are a promise.
func TestPluginsGetResolvedCalls(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a plugin")
	}
	module := filepath.Join(t.TempDir(), "calls.wasm")
	build := exec.CommandContext(t.Context(), testenv.Tool(t, "go"), "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", module, "./testdata/calls")
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	wasm, err := os.ReadFile(module)
	if err != nil {
		t.Fatal(err)
	}
	host, err := sharedHost()
	if err != nil {
		t.Fatal(err)
	}
	lister, err := host.Load(t.Context(), wasm)
	if err != nil {
		t.Fatal(err)
	}
	defer lister.Close()

	for _, c := range []struct {
		language, code string
		want           []string
	}{
		{"python", "from pickle import loads as l\nl('a' + 'b', x)", []string{`pickle.loads["ab",null]`}},
		{"python", "import numpy as np\ndef f(p): np.linalg.norm(p)\nf('a'); f('b')", []string{`numpy.linalg.norm["a"]`, `numpy.linalg.norm["b"]`}},
		{"python", "import boto3\nc = boto3.client('s3')\nc.upload(1)", []string{`boto3.client["s3"]`, `boto3.client().upload[null]`}},
		{"python", "def eval(x): pass\neval('a')\nprint(f'{x}a')", []string{`print[null]`}},
		{"javascript", "import { rm as r } from 'node:fs/promises'\nr(`a${'b'}`)", []string{`fs.promises.rm["ab"]`}},
		{"javascript", "const m = require('a')\nm.b.c(x)", []string{`require["a"]`, `a.b.c[null]`}},
	} {
		report, err := host.Analyze(t.Context(), plugins.Job{
			Files:     []plugins.File{{Path: "main", Language: c.language, Content: []byte(c.code)}},
			Analyzers: []plugins.Use{{Plugin: host.Builtin(c.language)}, {Plugin: lister}},
		})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, finding := range report.Files[0].Findings {
			if finding.Analyzer == "calls" {
				got = append(got, finding.Message)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.code, got, c.want)
		}
	}
}
