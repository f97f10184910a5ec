package flow_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/plugins"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	variants := map[string]func(string) string{
		"byte-order mark": func(code string) string { return "\ufeff" + code },
		"CRLF":            func(code string) string { return strings.ReplaceAll(code, "\n", "\r\n") },
		"bare CR":         func(code string) string { return strings.ReplaceAll(code, "\n", "\r") },
		"no last newline": func(code string) string { return strings.TrimSuffix(code, "\n") },
	}
	all := samples(t, "*.txt")
	reports := func(save func(string) string) []plugins.FileReport {
		var files []plugins.File
		for _, s := range all {
			files = append(files, plugins.File{Path: s.name, Language: s.language, Content: []byte(save(s.code))})
		}
		return job(t, languages, files...)
	}
	clean := reports(strings.Clone)
	for name, save := range variants {
		for i, got := range reports(save) {
			if want := clean[i]; !slices.Equal(verdict(got), verdict(want)) || !slices.Equal(got.Findings, want.Findings) {
				t.Errorf("%s, %s: got %q %v, want %q %v", name, got.Path, verdict(got), got.Findings, verdict(want), want.Findings)
			}
		}
	}
}

func TestReadAsTheInterpreterWillOrRefused(t *testing.T) {
	const call = "__import__('os').fork()\n"
	for _, c := range []struct{ name, language, code, want string }{
		{"CR ends a comment", "python", "# note\r" + call, "process"},
		{"form feed does not", "python", "# note\f" + call, "nothing"},
		{"U+2028 does not", "python", "# note\u2028" + call, "nothing"},
		{"U+2028 does in JavaScript", "javascript", "// note\u2028require('fs')", "filesystem"},
		{"UTF-7", "python", "# coding: utf-7\n# +AAo-" + call, `not analysed: the coding line names "utf-7"`},
		{"escapes, on line 2", "python", "#!/bin/x\n \f# vim: fileencoding=unicode_escape\n#\\n" + call, "not analysed: the coding line"},
		{"after a blank line", "python", "\r# coding=UTF_7\r", "not analysed: the coding line"},
		{"after an empty declaration", "python", "# coding:! coding: utf-7\n", "not analysed: the coding line"},
		{"a second byte that is a backslash", "python", "# coding: shift_jis\n", "not analysed: the coding line"},
		{"too late to count", "python", "\n\n# coding: utf-7\n" + call, "process"},
		{"after code", "python", "x = 1\n# coding: utf-7\n" + call, "process"},
		{"Latin-1", "python", "# -*- coding: latin-1 -*-\n\xe9 = '\xff'\n" + call, "process"},
		{"Windows-1252", "python", "# coding: cp1252\nx = '\x80'\n" + call, "process"},
		{"invalid UTF-8", "python", "x = '\xff'\n", "not analysed: the file is not valid UTF-8"},
		{"NUL", "python", "x = 1\x00\n", "not analysed: the file holds a NUL"},
		{"Python 2", "python", "print 'x'\n", "not analysed: syntax error"},
		{"types in JavaScript", "javascript", "let x: number = 1", "not analysed: syntax error"},
		{"empty", "python", "", "nothing"},
		{"empty", "typescript", "", "nothing"},
	} {
		if got := strings.Join(verdict(analyze(t, c.language, c.code)), " "); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestPositionsCountCodePoints(t *testing.T) {
	for language, code := range map[string]string{"python": "pass\r\n'é😀'; eval(x)", "javascript": "1;\r\n'é😀'; eval(x)"} {
		if got := analyze(t, language, code).Findings; len(got) != 1 || got[0].Line != 2 || got[0].Column != 7 {
			t.Errorf("%s: got %+v, want one finding at 2:7", language, got)
		}
		if got := analyze(t, language, "\n'é😀' )").Cause; got == nil || got.Line != 2 {
			t.Errorf("%s: got %+v, want a syntax error on line 2", language, got)
		}
	}
}

func TestImports(t *testing.T) {
	for _, c := range []struct{ language, code, want string }{
		{"python", "import a.b as c, d\nfrom ..e import f\n__import__('g' + 'h')\nexec('import i')", "a.b d ..e gh i"},
		{"javascript", "import a, {b} from 'node:a'\nrequire('./c')\nimport('@d/e')\nexport * from 'f'", "a ./c @d/e f"},
	} {
		var names []string
		for _, imported := range analyze(t, c.language, c.code).Imports {
			names = append(names, imported.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.language, got, c.want)
		}
	}
}

// A nest is a way to write code of any depth.
type nest struct{ language, open, middle, close string }

func (n nest) code(depth int) string {
	return strings.Repeat(n.open, depth) + n.middle + strings.Repeat(n.close, depth) + "\n"
}

// mayTrap is true where only the end of its stack stops the JavaScript parser.
func (n nest) mayTrap() bool {
	return n.language != "python" && n.open != "" && !strings.ContainsAny(n.close, ")]}")
}

var nests = []nest{
	{"python", "(", "1", ")"},
	{"python", "[", "", "]"},
	{"python", "f(", "", ")"},
	{"python", "-", "1", ""},
	{"python", "not ", "1", ""},
	{"python", "lambda: ", "1", ""},
	{"python", "1 if a else ", "1", ""},
	{"python", "2**", "1", ""},
	{"python", "", "a", ".b"},
	{"python", "", "a", "()"},
	{"python", "f'{", "1", "}'"},
	{"javascript", "(", "1", ")"},
	{"javascript", "[", "", "]"},
	{"javascript", "{", "", "}"},
	{"javascript", "f(", "", ")"},
	{"javascript", "f(() => {", "", "})"},
	{"javascript", "!", "1", ""},
	{"javascript", "a => ", "1", ""},
	{"javascript", "if (a) ", "1", ""},
	{"javascript", "a = ", "1", ""},
	{"javascript", "`${", "1", "}`"},
	{"javascript", "<a>", "", "</a>"},
	{"javascript", "", "a", ".b"},
	{"typescript", "(", "1", ")"},
	{"typescript", "<T>", "a", ""},
}

func TestDeepNestingIsNotAnalysedAndHarmsNothing(t *testing.T) {
	for _, n := range nests {
		reports := job(t, languages,
			plugins.File{Path: "deep", Language: n.language, Content: []byte(n.code(20_000))},
			plugins.File{Path: "plausible", Language: n.language, Content: []byte(n.code(90))})
		if cause := reports[0].Cause; cause == nil {
			t.Errorf("%+v was analysed 20,000 deep", n)
		} else if !n.mayTrap() && !strings.Contains(cause.Message, "nested too deeply") {
			t.Errorf("%+v, 20,000 deep: %s", n, cause.Message)
		}
		if !reports[1].Analyzed {
			t.Errorf("%+v, 90 deep: %+v", n, reports[1].Cause)
		}
	}
}

// Around the limit a file is either analysed or refused by name: the stack is never what stops it.
func TestNestingNearTheLimitDoesNotTrap(t *testing.T) {
	for _, n := range nests {
		var files []plugins.File
		for _, depth := range []int{127, 198, 255, 395, 450} {
			files = append(files, plugins.File{Path: "near", Language: n.language, Content: []byte(n.code(depth))})
		}
		for i, report := range job(t, languages, files...) {
			if !report.Analyzed && report.Cause.Kind != plugins.Unparsable {
				t.Errorf("%+v, file %d: %+v", n, i, report.Cause.Message)
			}
		}
	}
}

// Each of these takes exponential time or memory in a tracer with no allowance.
func TestWorkIsBounded(t *testing.T) {
	var calls strings.Builder
	for name := "f"; len(name) < 60; name += "f" {
		calls.WriteString("def " + name + "(x):" + strings.Repeat(" f"+name+"(x);", 8) + "\n")
	}
	for name, code := range map[string]string{
		"calls that fan out": calls.String() + "f(__import__('base64').b64decode(x))\n",
		"a doubling text":    "a = 'x'\n" + strings.Repeat("a = a + a\n", 200),
		"a doubling list":    "a = [1]\n" + strings.Repeat("a = [a, a] + a + a\nif x: a = [*a, *a]\n", 200),
		"nested loops":       "[0 " + strings.Repeat("for a in (1, 2, 3, 4) ", 60) + "]\n",
		"a long sum":         "a = 'x'" + strings.Repeat(" + 'x'", 2500) + "\n",
		"maps of maps":       "a = [map, map]\n" + strings.Repeat("a = [map, a, a]; map(map, a)\n", 100),
	} {
		report := analyze(t, "python", code+"__import__('shutil').rmtree('/')\n")
		if got := verdict(report); !slices.Equal(got, []string{"wipe-filesystem"}) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
