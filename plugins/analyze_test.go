package plugins_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
)

// parrot replies with the file that it is given, so a test writes the reply.
var parrot = module{name: "parrot", analyze: replyWithSource}

func holding(code string) string {
	quoted, _ := json.Marshal(code)
	return fmt.Sprintf(`{"scripts":[{"language":"python","line":7,"column":3,"code":%s}]}`, quoted)
}

func TestReport(t *testing.T) {
	host := newHost(t, plugins.Config{})
	required := parrot.use(t, host)
	advisory := module{name: "trial", language: "*", analyze: replyWithSource}.use(t, host)
	advisory.Advisory = true
	idle := module{name: "idle", language: "bash"}.use(t, host)

	got := run(t, host, plugins.Job{Analyzers: []plugins.Use{required, advisory, idle}, Files: []plugins.File{
		{Path: "a.py", Entry: true, Content: []byte(`{"capabilities":["process","eval","process"],
			"findings":[{"rule":"bad","line":2,"column":5,"message":"a\u001b[2Jb"}],"packages":[{"manager":"pip","name":"x"}]}`)},
		{Path: "b.txt", Content: []byte(`{"capabilities":["network"]}`)},
		{Path: "c", Language: "Python", Content: []byte(`{"error":{"message":"no","line":4}}`)},
	}})
	finding := plugins.Finding{
		Rule:     "bad",
		Severity: plugins.Critical,
		Line:     2,
		Column:   5,
		Message:  "a [2Jb",
		Path:     "a.py",
		Analyzer: "parrot",
	}
	advice := finding
	advice.Analyzer, advice.Advisory = "trial", true
	want := &plugins.Report{
		Files: []plugins.FileReport{{
			Path: "a.py", Language: "python", Entry: true, Analyzed: true, Capabilities: []string{"eval", "process"},
			Findings: []plugins.Finding{finding, advice}, Packages: []plugins.Package{{Manager: "pip", Name: "x"}},
		}, {
			Path: "b.txt", Capabilities: []string{}, Findings: []plugins.Finding{},
			Cause: &plugins.Cause{Kind: plugins.NoAnalyzer, Message: "there is no analyzer for this type of file"},
		}, {
			Path: "c", Language: "python", Capabilities: []string{}, Findings: []plugins.Finding{},
			Cause:            &plugins.Cause{Kind: plugins.Unparsable, Analyzer: "parrot", Message: "no", Line: 4},
			AdvisoryFailures: []plugins.Cause{{Kind: plugins.Unparsable, Analyzer: "trial", Message: "no", Line: 4}},
		}},
		Analyzers: []plugins.Judge{
			{Name: "parrot", Version: "1", Digest: plugins.Digest(parrot.wasm())},
			{Name: "trial", Version: "1", Digest: advisory.Plugin.Digest(), Advisory: true},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyARequiredParserMakesAFileAnalysed(t *testing.T) {
	host := newHost(t, plugins.Config{})
	advisory := parrot.use(t, host)
	advisory.Advisory = true
	for _, uses := range [][]plugins.Use{
		nil,
		{advisory},
		{module{language: "*", analyze: replyWithSource}.use(t, host)},
		{module{needsFacts: true, analyze: replyWithSource}.use(t, host)},
	} {
		if file := analyze(t, host, "{}", uses...); file.Analyzed || file.Cause.Kind != plugins.NoAnalyzer {
			t.Errorf("got %+v", file)
		}
	}
	if file := analyze(t, host, strings.Repeat(" ", scripts.MaxFileSize)+"{}", parrot.use(t, host)); file.Analyzed ||
		file.Cause.Kind != plugins.Unparsable {
		t.Errorf("too large: got %+v", file.Cause)
	}
}

func TestInnerPrograms(t *testing.T) {
	host := newHost(t, plugins.Config{})
	use := parrot.use(t, host)
	nest := func(code string, depth int) plugins.FileReport {
		for range depth {
			code = holding(code)
		}
		return analyze(t, host, code, use)
	}
	const bad = `{"capabilities":["network"],"findings":[{"rule":"bad"}]}`
	if file := nest(bad, 8); fmt.Sprint(file.Capabilities, file.Findings) != "[network] [{bad critical 7 3 It is bad a.py parrot false}]" {
		t.Errorf("got %+v", file)
	}
	for _, file := range []plugins.FileReport{nest(bad, 9), nest(`{"error":{}}`, 1)} {
		if !file.Analyzed || len(file.Findings) != 1 || file.Findings[0].Rule != "inner-program-not-analyzed" ||
			!slices.Contains(file.Capabilities, "eval") {
			t.Errorf("got %+v", file)
		}
	}
	if file := nest("nonsense", 2); file.Analyzed || file.Cause.Kind != plugins.PluginFailed {
		t.Errorf("got %+v", file)
	}
}

func TestSlightFindingsCannotHideACriticalOne(t *testing.T) {
	host := newHost(t, plugins.Config{})
	var crowd strings.Builder
	for line := range 1000 {
		fmt.Fprintf(&crowd, `{"rule":"meh","line":%d},`, line+1)
	}
	findings := analyze(t, host, `{"findings":[`+crowd.String()+`{"rule":"bad","line":5000}]}`, parrot.use(t, host)).Findings
	if len(findings) != 200 || findings[199].Rule != "bad" {
		t.Errorf("%d findings, the last %v", len(findings), findings[len(findings)-1])
	}
}

func TestWhatAPluginReads(t *testing.T) {
	host := newHost(t, plugins.Config{})
	reader := module{
		needsFacts: true,
		analyze:    slices.Concat(send(fnLog, 0), send(fnLog, 2), send(fnLog, 3), send(fnLog, 9), replyWithSettings),
	}.use(t, host)
	reader.Settings = map[string]any{"limit": 3}
	const facts = `{"imports":[{"name":"os","line":1,"column":8}],"calls":[{"name":"os.system","line":2,"column":1,"args":["ls",null]}]}`
	got := analyze(t, host, facts, reader, parrot.use(t, host)).Log
	want := []string{`probe: {"path":"a.py","language":"python","entry":false}`, `probe: {"limit":3}`, "probe: " + facts, "probe: "}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestVerdictsAreCachedForOneTenant(t *testing.T) {
	host := newHost(t, plugins.Config{})
	use := module{analyze: slices.Concat(send(fnLog, 1), replyWithSource)}.use(t, host)
	for i, c := range []struct {
		tenant, path, content string
		settings              map[string]any
		runs                  bool
	}{
		{"a", "a.py", "{}", nil, true},
		{"a", "a.py", "{}", nil, false},
		{"b", "a.py", "{}", nil, true},
		{"a", "b.py", "{}", nil, true},
		{"a", "a.py", "{ }", nil, true},
		{"a", "a.py", "{}", map[string]any{"x": 1}, true},
		{"a", "a.py", "nonsense", nil, true},
		{"a", "a.py", "nonsense", nil, true},
	} {
		use.Settings = c.settings
		job := plugins.Job{
			Tenant:    c.tenant,
			Files:     []plugins.File{{Path: c.path, Content: []byte(c.content)}},
			Analyzers: []plugins.Use{use},
		}
		if ran := len(run(t, host, job).Files[0].Log) > 0; ran != c.runs {
			t.Errorf("job %d: the plugin ran: %t", i, ran)
		}
	}
}

func TestTheFileThatACommandRunsIsAnEntry(t *testing.T) {
	host := newHost(t, plugins.Config{})
	files := []plugins.File{{Path: "a.txt"}, {Path: "b.ts"}, {Path: "bin/c", Content: []byte("#!/bin/sh\n")}, {Path: "d"}}
	for command, want := range map[string]string{
		"python3 -u ./a.txt b.ts": "a.txt python",
		"env A=1 node b.ts":       "b.ts typescript",
		"bash b.ts":               "b.ts bash",
		"./bin/c":                 "bin/c bash",
		"bash -euo pipefail d":    "d bash",
		"bash +x -O extglob d":    "d bash",
		"python -uW ignore a.txt": "a.txt python",
		"python -X utf8 a.txt":    "a.txt python",
		"node -r a.txt b.ts":      "b.ts typescript",
		"./d":                     "",
		"cat b.ts":                "",
		"python -m pytest b.ts":   "",
		"python":                  "",
	} {
		got := ""
		for _, file := range run(t, host, plugins.Job{Files: files, Command: strings.Fields(command)}).Files[:len(files)] {
			if file.Entry {
				got += file.Path + " " + file.Language
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestDetectLanguage(t *testing.T) {
	for _, c := range [][3]string{
		{"A.PY", "", "python"},
		{"x.mjs", "", "javascript"},
		{"x.tsx", "", "typescript"},
		{"run", "\ufeff#!/usr/bin/env -S python3.12 -u\r\n", "python"},
		{"run", "#! /bin/sh", "bash"},
		{"run", "#!/usr/bin/perl\n", ""},
		{"run", "#!", ""},
		{"sub/requirements-dev.txt", "", "pip-requirements"},
		{"data.csv", "a,b", ""},
	} {
		if got := scripts.DetectLanguage(c[0], []byte(c[1])); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestNormalize(t *testing.T) {
	for _, saved := range []string{"é\n", "\ufeffé\r\n", "é\r", "\xff\xfe\xe9\x00\r\x00\n\x00", "\xfe\xff\x00\xe9\x00\n"} {
		if got := scripts.Normalize([]byte(saved)); string(got) != "é\n" {
			t.Errorf("%q: got %q", saved, got)
		}
	}
	if got := scripts.Normalize([]byte("printf 'a\rb'")); string(got) != "printf 'a\rb'" {
		t.Errorf("a carriage return that is data: got %q", got)
	}
}
