package sandboxtest

import (
	"regexp"
	"strings"
)

func shellLines(c check) {
	b := c.start("python")
	b.gives(python("name = 'a b'\nfor n in 1, 2:\n    print(n)\n    !echo {n * 2} \"$name\" '$name'"), "1\n2 a b $name\n2\n4 a b $name\n")
	b.gives(python("!echo $USER ${USER} {1..2}; exit 3\n_exit_code"), "sandbox sandbox 1 2\n3")
	b.gives(python("def f(word):\n    lines = !echo $word; echo b >&2\n    return lines, lines.s\nf('a')"), "(['a', 'b'], 'a b')")
	b.gives(python("%env GREETING=hello {name}\n%matplotlib inline"), "env: GREETING=hello a b\n")
	b.gives(python("%%writefile sub/own.py\nx = '''\n!kept {name}'''"), "Writing sub/own.py\n")
	b.gives(python("%cd sub\nimport own\nown.x"), "/workspace/sub\n'\\n!kept {name}'")
	b.gives(python("%%bash -s \"$name\"\ncat\necho $1, $GREETING, $PWD"), "a b, hello a b, /workspace/sub\n")
	b.gives(python("%cd -\n%run sub/own\nlen(x)"), "/workspace\n13")
	b.gives(python("%%capture kept\nprint(1)\n!echo 2\n3"), "")
	b.gives(python("kept.stdout"), `'1\n2\n'`)
	if got := b.turn(python("%%bash\n\nmissing")); got.Code != 1 || !strings.Contains(got.stderr, "line 3: missing") {
		c.Errorf("got %v", got)
	}
}

func timedAndFailingLines(c check) {
	b := c.start("python")
	for source, want := range map[string]string{
		"%%time\nx = 6\nx * 7":                     `^CPU times: .*\nWall time: .*s\n42$`,
		"y = %time 6 * 7\ny":                       `^CPU times: .*\nWall time: .*s\n42$`,
		"%time for n in 1, 2: print(n)":            `^1\n2\nCPU times: .*\nWall time: .*s\n$`,
		"if True:\n    %timeit -n 2 -r 1 print(1)": `^1\n1\n.* per loop .* 1 run, 2 loops each\)\n$`,
	} {
		if got := b.turn(python(source)); !regexp.MustCompile(want).MatchString(got.stdout + got.value()) {
			c.Errorf("%s\ngot %v", source, got)
		}
	}
	got := b.raises(python("!true \\\n  a\ndef f():\n    %cd /missing\n%time f()"), "FileNotFoundError", "/missing")
	if !strings.Contains(got, "line 5, in <module>\n    %time f()\n") || !strings.Contains(got, "line 4, in f\n    %cd /missing\n") {
		c.Errorf("got\n%s", got)
	}
	b.raises(python("x = 0\n%conda install a"), "SyntaxError", "write %pip install")
	b.survives("python", "!echo 1; sleep 999\nx = 0")
	b.gives(python("x"), "6")
}
