package written_test

import (
	"fmt"
	"strings"
	"testing"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/written"
)

func TestWhatAShellScriptMayRun(t *testing.T) {
	const no, named = "no", ""
	for _, test := range []struct{ script, file, want string }{
		{"bash tools/x.sh", "tools/x.sh", "bash"},
		{"cd tools && sh -e 'x'.sh --now", "tools/x.sh", "sh"},
		{"if true; then . ./x; fi", "x", "bash"},
		{"A=1 ./x", "x", written.Itself},
		{"sudo tools/x", "tools/x", written.Itself},
		{"cat x.txt | python3", "x.txt", "python3"},
		{"sh <x.txt", "x.txt", "sh"},
		{`bash "my notes.txt"`, "my notes.txt", "bash"},
		{"python3 tool.py data.json", "data.json", named},
		{"cat x.sh >y.sh", "x.sh", named},
		{"cp x.sh y", "x.sh", named},
		{`eval "$(cat x.sh)"`, "x.sh", named},
		{"{\ncat x.sh\n} | sh", "x.sh", named},
		{"for f in *.sh; do $f; done", "a/x.sh", named},
		{"run-parts hooks/*", "hooks/x", named},
		{"python3 -m app.cli", "app/__init__.py", named},
		{"python3 -m pytest -q", "tests/test_x.py", named},
		{"npm test", "web/package.json", named},
		{"git commit -m x", ".git/hooks/pre-commit", named},

		{"pytest", "install.sh", no},
		{"pip install .", "install.py", no},
		{"ls *; make", "x.sh", no},
		{"cat x.sh | grep curl 2>&1 | wc -l", "x.sh", no},
		{"git add x.sh && git commit -m 'Mend x.sh' && make", "x.sh", no},
		{"shellcheck x.sh; sed -n 1,9p x.sh; rm x.sh", "x.sh", no},
		{"# as x.sh does\ntrue", "x.sh", no},
	} {
		names, got := written.NewNames(), no
		names.AddShell(test.script)
		if path := "/workspace/" + test.file; names.Reach(path) {
			got = names.Runner(path)
		}
		if got != test.want {
			t.Errorf("%q and %s: got %q, want %q", test.script, test.file, got, test.want)
		}
	}
}

func TestWhatAProgramMayRun(t *testing.T) {
	names := written.NewNames()
	names.AddText("from app import util\nx = other * 2\n# see old.py\nrun(['bash', 'job.txt'])\nrequire('./lib')\n!cat seen.sh\n!./go")
	for file, want := range map[string]bool{
		"app/util.py": true, "job.txt": true, "lib/index.js": true, "other.py": false, "old.py": false, "util.sh": false,
		"seen.sh": false, "go": true,
	} {
		if names.Reach("/workspace/"+file) != want {
			t.Errorf("%s: want %v", file, want)
		}
	}
}

func TestAFloodDoesNotPushOutAGraveFinding(t *testing.T) {
	var set written.Set
	grave := []*sluicev1.Finding{{Rule: "reverse-shell", Severity: "critical"}}
	name := func(i int) string { return fmt.Sprintf("/%s/%d", strings.Repeat("x", 4000), i) }
	set.Put(written.NewFile("/first", true, grave))
	for i := range 2000 {
		set.Put(written.NewFile(name(i), true, nil))
	}
	if kept := len(set.All()); len(set.Below("/first")) != 1 || len(set.Below(name(1999))) != 1 || kept > 1100 {
		t.Errorf("%d are kept, and of the first %v", kept, set.Below("/first"))
	}
	added := 0
	for ; set.HasRoom(written.NewFile(name(added), true, grave)) && added < 2000; added++ {
		set.Put(written.NewFile(name(added), true, grave))
	}
	if added == 2000 || len(set.Below("/first")) != 1 {
		t.Errorf("%d grave files were taken", added)
	}
}
