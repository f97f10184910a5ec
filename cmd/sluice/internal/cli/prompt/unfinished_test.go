package prompt

import "testing"

func TestUnfinished(t *testing.T) {
	for language, cases := range map[string]map[string]bool{
		"python": {
			"": false, "x = 1": false, "  x": false, "if x: y": false, "x = {1:\n  2}": false, "x = ')'": false,
			"x = 1 # why:": false, "x = 'a:'": false, `x = "it\"s ("`: false, "x = ('open": false, "x = 1)": false,
			"def f():\n    return 1\n": false, "def f():\n    return 1\n    ": false, "x = '''a\n\nb'''": false,
			"%%bash": true, "%%bash\necho (": true, "%%bash\necho (\n": false, "!echo usage:": false, `!echo \`: true,
			"def f():": true, "if x:  # why": true, "def f():\n    return 1": true, "def f():\n\treturn (1,\n2)": true,
			"def f():\n    # soon": true, "@cache": true, "x = [1,": true, "x = [1,\n": true, "x = '''a\n": true, `x = 1 + \`: true,
		},
		"javascript": {
			"": false, "let x = 1": false, "await f()": false, "x = '{'": false, "x = /[(]/": false, "x = 'open": false, "x = )": false,
			"function f() {": true, "x = [1,\n": true, "x = `a": true, "x = 1 +": true, "/* why": true,
		},
		"bash": {
			"ls": false, "fi": false, "cat <<E\na\nE": false,
			"for x in a; do": true, "echo 'a": true, "ls |": true, "cat <<E\na": true, `ls \`: true,
		},
	} {
		for code, want := range cases {
			if got := Unfinished(language, code); got != want {
				t.Errorf("%s %q: got %v", language, code, got)
			}
		}
	}
}
