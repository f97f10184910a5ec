package notebook

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var plainPython = []string{
	"",
	"  # indented\nx = 1",
	"x = (1\n% 2\n!= 3)",
	"x = 5 \\\n% 2",
	"x = 5 \\\r\n% 2",
	"s = '''\n!ls\n%cd /\n'''",
	"s = 'a\\\n!ls'",
	`s = "x = !ls"  # y = !ls`,
	"s = r'''\\'''\n!ls'''",
	"a %= 2; b = a != 3; print(f'{a=!r}', f'{a:#x}', f'{a:\"^{b}}', f'{{', f'\\{a}')\nt = '''\n%x'''",
	"s = f'''{x['''\n!ls''']}'''",
	"s = f'{x # '\n% 2}'",
	"if'{'in s: t = '''\n!ls'''",
	"pip = install = 1\npip",
	"# %%bash\nx = 1  # why?",
}

func TestPlainPythonIsLeftAlone(t *testing.T) {
	for _, code := range plainPython {
		if cell := Parse(code); cell != nil {
			t.Errorf("%q became %q, %v", code, cell.Analyzed(), cell.Err)
		}
	}
}

var callee = regexp.MustCompile(`__import__\("\w+"\)\.(\w+)`)

var rewritten = map[string]string{
	"!ls -l":                             `system("ls -l")`,
	"if x:\r\n\t!a \\\r\n  b\r\ny":       "if x:\r\n\tsystem(\"a    b\")\n\ny",
	"x\r!a\ry":                           "x\rsystem(\"a\")\ny",
	"a, b = !ls\nd[\n'=!'] = %pwd":       "a, b = output(\"ls\")\nd[\n'=!'] = getcwd()",
	`!echo "é" 100% \n`:                  `system("echo \x22\xe9\x22 100% \x5cn")`,
	"!a {x} 5% $y.z":                     `either(lambda: system("a %s 5%% %s" % ((x), (y.z),)), lambda: system("a \x7bx\x7d 5% $y.z"))`,
	"!a {len(x[1:])}":                    `system("a %s" % ((len(x[1:])),))`,
	"!a {{b}} $$c '$d'":                  `system("a \x7bb\x7d $c \x27$d\x27")`,
	"!a {f()!r}":                         `system("a %r" % ((f()),))`,
	"!a {x} {}":                          `system("a \x7bx\x7d \x7b\x7d")`,
	"!a {1..3} $1":                       `system("a \x7b1..3\x7d $1")`,
	"%cd -q 'a b'\n%env A = b=c\n%env A": "chdir(\"a b\", \"quiet\")\nsetenv(\"A\", \"b=c\")\ngetenv(\"A\")",
	"%env A b=c":                         `setenv("A", "b=c")`,
	"y = %time f(1,\n% 2)":               "y = f(1,\n% 2)",
	"\n  if a:\n    b\n  !c\n  ":         "\nif a:\n  b\nsystem(\"c\")\n",
	"%time x = !a":                       `x = output("a")`,
	"\n%%time\n%%capture\n%ls":           "\n\n\nsystem(\"ls \")",
	"%%timeit -n1 -r 2 x = 1\nx":         "x = 1\nx",
	"%%writefile -a a.py\n'''":           "write_file(\"a.py\", \"a\")\n",
}

func TestRewriting(t *testing.T) {
	for code, want := range rewritten {
		cell := Parse(code)
		if cell == nil || cell.Err != nil {
			t.Errorf("%q: got %+v", code, cell)
		} else if got := callee.ReplaceAllString(cell.run.String(), "$1"); got != want {
			t.Errorf("%q\n got %q\nwant %q", code, got, want)
		}
	}
}

func TestWhatIsNotSupportedSaysWhatToWrite(t *testing.T) {
	for code, want := range map[string]string{
		"x = 1\n  %conda install a":  "line 2, column 3: %conda is not supported: write %pip install NAME",
		"%nope":                      "%nope is not supported: write plain Python, !COMMAND for the shell, or one of %pip",
		"%%javascript\n1":            "send the code with the language javascript",
		"x = 1\n%%bash\nls":          "line 2, column 1: %%bash must be the first line",
		"%%bash -c ls":               "%%bash has no option -c",
		"%%writefile\nx":             "write %%writefile PATH",
		"%time\nx":                   "write %%time on the first line",
		"%timeit # x":                "write %%timeit on the first line",
		strings.Repeat("!a\n", 9999): "line 2001, column 1: a cell may have",
		"os.path?":                   "write help(name)",
		"\x00{}\nx":                  "NUL",
	} {
		if cell := Parse(code); cell == nil || cell.Err == nil || !strings.Contains(cell.Err.Error(), want) {
			t.Errorf("%q: got %+v, want %s", code, cell, want)
		}
	}
}

// Python must be able to compile whatever is taken for an expression, or a command with braces in it would fail.
func TestPythonAcceptsTheExpressions(t *testing.T) {
	words := strings.Fields(`a a a b 1 2.5 "s" . , : = ( ) ( ) [ ] [ ] - * == not in is and if else for`)
	random := rand.New(rand.NewPCG(1, 2))
	accepted := []string{`" ".join(str(n) for n in a if n)`, "a[1:, -2].b(c, d=3) if a else not b"}
	for _, text := range accepted {
		if !isExpression(text) {
			t.Errorf("%s is an expression", text)
		}
	}
	for range 20_000 {
		text := "a"
		for range random.IntN(7) {
			text += " " + words[random.IntN(len(words))]
		}
		if isExpression(text) {
			accepted = append(accepted, text)
		}
	}
	python := exec.Command("python3", "-W", "ignore", "-c", `import sys; [compile(f"({e})", e, "eval") for e in {*sys.stdin}]`)
	python.Stdin = strings.NewReader(strings.Join(accepted, "\n"))
	if out, err := python.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func FuzzParse(f *testing.F) {
	for _, code := range plainPython {
		f.Add(code)
	}
	for code := range rewritten {
		f.Add(code)
	}
	f.Add("%%bash -e --out o -s {x}\nls")
	f.Fuzz(func(t *testing.T, code string) {
		cell := Parse(code)
		if cell == nil {
			return
		}
		var sent header
		line, run, _ := bytes.Cut(cell.Program()[1:], []byte("\n"))
		if err := json.Unmarshal(line, &sent); err != nil {
			t.Fatal(err)
		}
		if cell.Err != nil {
			if len(run) > 0 || sent.Body != "" || cell.Err.Line > 1+lineEnds(code) {
				t.Fatalf("%v, and yet %s", cell.Err, cell.Program())
			}
			return
		}
		if a, b := callee.ReplaceAllString(string(run), "f"), callee.ReplaceAllString(cell.Analyzed(), "f"); a != b {
			t.Fatalf("it runs %q and %q is analysed", a, b)
		}
		if sent.Script != nil && cell.Parts[0].Text != cell.header.Body {
			t.Fatalf("it runs %q and %q is analysed", cell.header.Body, cell.Parts[0].Text)
		}
		if cell.header.Body == "" && lineEnds(string(run)) != lineEnds(code) {
			t.Fatalf("the lines have moved in %q", run)
		}
	})
}
