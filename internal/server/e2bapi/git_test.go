package e2bapi

import (
	"fmt"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

var gitScripts = []struct{ script, clean, remote string }{
	{
		`'git' 'clone' 'https://me:p/a@ss@host.test/a/b.git' '--depth' '1' '/x'`,
		`'git' 'clone' 'https://host.test/a/b.git' '--depth' '1' '/x'`, `{[] clone [https://me:p/a@ss@host.test/a/b.git /x]}`,
	},
	{
		`'git' '-C' '/x' 'remote' 'set-url' 'origin' 'https://me:it'"'"'s@host.test/a/b'`,
		`'git' '-C' '/x' 'remote' 'set-url' 'origin' 'https://host.test/a/b'`, `{[]  []}`,
	},
	{`cd x; git clone "https://token@host.test/a/b" && ls`, `cd x; git clone 'https://host.test/a/b' && ls`, `{[] clone [https://token@host.test/a/b]}`},
	{`'git' '-C' '/x' 'push' '--set-upstream' 'origin' 'fix'`, "", `{[/x] push [origin fix]}`},
	{`git remote set-url x http://me:x@127.0.0.1:3128/git/https/host.test/a/b`, `git remote set-url x 'https://host.test/a/b'`, `{[]  []}`},
	{`git -c a=b pull`, "", `{[] pull []}`},
	{`printf %s 'password=x' | 'git' 'credential' 'approve'`, notStored, `{[]  []}`},
	{`git clone https://host.test/a/b@v1`, "", `{[] clone [https://host.test/a/b@v1]}`},
	{`git commit -m 'https://me@host.test is mine'`, "", `{[]  []}`},
	{`curl https://me:x@host.test/git`, "", `{[]  []}`},
	{`git clone 'unclosed`, "", `{[]  []}`},
}

func TestCredentialsAreTakenOutOfGitCommandsAlone(t *testing.T) {
	for _, c := range gitScripts {
		if c.clean == "" {
			c.clean = c.script
		}
		if clean, remote := readGit(c.script); clean != c.clean || fmt.Sprint(remote) != c.remote {
			t.Errorf("%s\ngot  %s, %v\nwant %s, %s", c.script, clean, remote, c.clean, c.remote)
		}
	}
}

func FuzzReadGit(f *testing.F) {
	for _, c := range gitScripts {
		f.Add(c.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		clean, _ := readGit(script)
		if clean != script && !strings.ContainsAny(script, "@:") && !strings.Contains(clean, notStored) {
			t.Errorf("%q, which holds no URL, became %q", script, clean)
		}
		if _, err := syntax.NewParser().Parse(strings.NewReader(clean), ""); clean != script && err != nil {
			t.Errorf("%q became %q: %v", script, clean, err)
		}
	})
}
