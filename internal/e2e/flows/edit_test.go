package flows_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	strongPassword = "vK8q" + "Zr2LmX9w"
	oldJWT         = "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiJhbmEiLCJpYXQiOjE3MDAwMDAwMDB9." + "q8Zr2LmX9wvK7Hc1Yd5Fg0Js7Ua2Ek7Qm2Xv9Lp4Rt8"
	comment        = "# Checked.\r\n"
)

// script is an executable file as Windows saves it, with values that a read masks.
var script = "\uFEFF" + strings.ReplaceAll(`import os
URL = "postgres://app:`+strongPassword+`@db.example/app"
DB_PASSWORD = "`+strongPassword+`"
def test_old():
    token = "`+token+`"
    assert login(token)
def test_new():
    token = "`+token[:39]+`x"
    assert not login(token)
`, "\n", "\r\n")

// A project is a git host with one repository, and a server that may push to it.
type project struct {
	*servertest.Server
	git *githost.Host
}

func TestEditing(t *testing.T) {
	t.Parallel()
	p := project{git: githost.New(t)}
	p.git.Commit("acme/app", map[string]string{
		"test_auth.py": "def test():\n    user = 'ana'\n    jwt = '" + oldJWT + "'\n    assert check(jwt)\n\n\nmore = 1\n",
		"people.csv":   "name,ssn\n" + strings.Repeat("nobody,\n", 10),
		"ids.json":     `{"id":4539148803436467,"n":1}`,
		"README":       "An app.\n",
	})
	p.git.Import("acme/app", fmt.Sprintf("M 100755 inline run.py\ndata %d\n%s\n", len(script), script))
	options := servertest.Options(t)
	options.PolicyDir = servertest.Policy(t, map[string]string{"fixtures.rego": `package sluice.release
harmless if startswith(input.path, "fixtures/")`})
	configure(t, &options, fmt.Sprintf("git: {credentials: [{url: %q, tenants: [default], token_file: %q}]}\n"+
		"secrets: [{name: KEY, tenants: [default], value_file: %q, variable: true}]",
		p.git.URL+"/acme/", file(t, p.git.Token), file(t, password)))
	p.Server = servertest.Start(t, options)
	for name, test := range map[string]func(*testing.T, workingCopy){
		"python": throughPython, "cp": throughCommandLine, "mcp": throughMCP,
		"refusals": refusedWrites, "known": knownSecret, "json": maskedNumber, "pushes": pushes, "diffs": diffs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := workingCopy{p, t, name}
			w.sh("true", "succeeded")
			test(t, w)
		})
	}
}

// A workingCopy is a session with the repository checked out, and a branch of the same name.
type workingCopy struct {
	project
	t    *testing.T
	name string
}

func (w workingCopy) turn(request *sluice.Request, status string) outcome {
	w.t.Helper()
	request.Session = w.name
	return run(w.t, w.Server, request, status)
}

func (w workingCopy) sh(code, status string) outcome {
	w.t.Helper()
	request := bash(code)
	request.Repo = &sluicev1.Repo{Url: w.git.URL + "/acme/app", Push: "sluice/" + w.name, Diff: true}
	return w.turn(request, status)
}

func (w workingCopy) read(path string) string {
	w.t.Helper()
	return string(w.turn(&sluice.Request{Artifacts: []string{path}}, "succeeded").Artifacts[0].GetBase64())
}

func (w workingCopy) write(path, text, status string) outcome {
	w.t.Helper()
	return w.turn(&sluice.Request{Files: []*sluicev1.File{{Path: path, Content: &sluicev1.File_Text{Text: text}}}}, status)
}

const commitAndPush = "; git add --all && git commit -qm Edit && git push -q"

// pushesOnlyTheComment checks what a client was shown of run.py, and what its edit comes to.
func (w workingCopy) pushesOnlyTheComment(shown string) {
	w.t.Helper()
	wantHidden(w.t, "what the client read", shown, maskedToken, strongPassword, token[:39])
	w.sh("true"+commitAndPush, "succeeded")
	branch := "sluice/" + w.name
	if got := w.git.Git("acme/app", "diff", "--numstat", "--summary", "main", branch); got != "1\t0\trun.py" {
		w.t.Errorf("the commit holds\n%s", got)
	}
	if got := w.git.Git("acme/app", "show", branch+":run.py"); got != strings.TrimSpace(script+comment) {
		w.t.Errorf("the file is now %q", got)
	}
}

func throughPython(t *testing.T, w workingCopy) {
	root := testenv.Root(t)
	cmd := exec.CommandContext(t.Context(), filepath.Join(root, ".tools", "python-client", "bin", "python"), "-c", `import sluice, sys
with sluice.Client(sys.argv[1]) as client:
    session = client.session("python")
    text = session.read("run.py").decode()
    session.write({"run.py": text + sys.argv[2]})
    print(text)`, w.URL(), comment)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(root, "clients", "python", "src"))
	shown, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(shown), "run.py was read with values masked") {
		t.Fatalf("%v: %s", err, shown)
	}
	w.pushesOnlyTheComment(string(shown))
}

func throughCommandLine(t *testing.T, w workingCopy) {
	cp := func(from, to string) (string, error) {
		cmd := command(t, "cp", "--server", w.URL(), from, to)
		cmd.Stderr = nil
		said, err := cmd.CombinedOutput()
		return string(said), err
	}
	local := file(t, script)
	if said, err := cp("cp:run.py", local); err == nil || !strings.Contains(said, "may have the real values") {
		t.Errorf("copying over the original: %v, %s", err, said)
	}
	must(t, os.WriteFile(local, nil, 0o600))
	if said, err := cp("cp:run.py", local); err != nil || !strings.Contains(said, "DLP masked") {
		t.Errorf("copying out: %v, %s", err, said)
	}
	shown, err := os.ReadFile(local)
	must(t, err)
	must(t, os.WriteFile(local, append(shown, comment...), 0o600))
	if said, err := cp(local, "cp:run.py"); err != nil {
		t.Fatalf("copying in: %v, %s", err, said)
	}
	w.pushesOnlyTheComment(string(shown))
}

func throughMCP(t *testing.T, w workingCopy) {
	m := startMCP(t, "--server", w.URL(), "--session", "mcp")
	_, shown, _ := strings.Cut(wordsOf(m.ok("read_file", arguments{"path": "run.py"}, `\Anote: sensitive values were masked`)), "\n")
	m.refused("write_file", arguments{"path": "run.py", "content": shown + "other = '" + maskedToken + "'"}, "on line 10")
	m.ok("write_file", arguments{"path": "run.py", "content": shown + comment}, "wrote")
	m.ok("run_code", arguments{"language": "bash", "code": "seq 100000; echo FAILED"}, `\[stdout\]\n1\n2\n.*\n100000\nFAILED\z`)
	w.pushesOnlyTheComment(shown)
}

func refusedWrites(t *testing.T, w workingCopy) {
	masked := w.read("run.py")
	w.write("run.py", strings.Replace(masked, "DB_PASSWORD", "colour", 1),
		"denied").wantReason("dlp", "no longer know the masked value on line 3")
	w.write("copy.py", masked, "denied").wantReason("dlp", "copy.py was not written: on line 2")
	w.write("run.py", strings.ReplaceAll(masked, "password", "pass"), "denied").wantReason("dlp", "[REDACTED:url-pass] cannot be matched")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().Bytes([]byte(masked))
	must(t, err)
	inUTF16 := &sluicev1.File{Path: "run.py", Content: &sluicev1.File_Base64{Base64: wide}}
	w.turn(&sluice.Request{Files: []*sluicev1.File{inUTF16}}, "denied").wantReason("dlp", "run.py was not written")
	w.sh("git status --short", "succeeded").wantOutput("")

	w.sh("echo 'import os' >run.py", "succeeded")
	w.write("run.py", masked, "denied").wantReason("dlp", "Read the file again")

	const mention = "A masked token reads " + maskedToken + ".\n"
	w.write("README", mention, "succeeded")
	w.write("README", w.read("README")+mention, "succeeded")
	w.sh("cat README"+commitAndPush+" 2>/dev/null", "succeeded").wantOutput(mention + mention)
}

func knownSecret(t *testing.T, w workingCopy) {
	turn := bash(`printf 'db:\n  word: %s\n  key: %s\n' "$KEY" "$(grep -om1 'ghp_\w*' run.py)" | tee app.yaml >before`)
	turn.Secrets = []string{"KEY"}
	w.turn(turn, "succeeded")
	masked := w.read("app.yaml")
	wantHidden(t, "the file", masked, `word: "[REDACTED:`, password, token)
	w.write("app.yaml", "# Settings\n"+masked, "succeeded")
	w.sh("tail -n +2 app.yaml | cmp - before", "succeeded")
}

func maskedNumber(t *testing.T, w workingCopy) {
	masked := w.read("ids.json")
	if masked != `{"id":"[REDACTED:card]","n":1}` {
		t.Fatalf("the file reads %s", masked)
	}
	w.write("ids.json", strings.Replace(masked, `"n":1`, `"n":2`, 1), "succeeded")
	w.sh(`git show HEAD:ids.json | sed 's/:1}/:2}/' | cmp - ids.json`, "succeeded")
}

func pushes(t *testing.T, w workingCopy) {
	for change, refusal := range map[string]string{
		`sed -i 's/^DB_PASSWORD = "[^"]*"/DB_PASSWORD = "[REDACTED:password]"/' run.py`: "line 3 of run.py (commit",
		`grep ^DB_PASSWORD run.py >settings.py`:                                         "found password in settings.py",
		`echo Ana,536221847 >>people.csv`:                                               "found us-ssn in people.csv",
	} {
		w.sh("git reset -q --hard origin/main; "+change+commitAndPush, "failed").wantReason("egress", refusal)
	}
	o := w.sh(`git reset -q --hard origin/main; mkdir fixtures; grep ^DB_PASSWORD run.py >fixtures/settings.py
printf '%s\n' "password: 'testpass123'" postgres://postgres:postgres@localhost/test 'card = 4242424242424242' >test_pay.js`+
		commitAndPush, "succeeded")
	if len(o.Warnings) != 1 || !strings.Contains(o.Warnings[0].Message, "password in test_pay.js") {
		t.Errorf("warnings: %v", o.Warnings)
	}
	for _, class := range []string{"password", "url-password", "card"} {
		if !slices.ContainsFunc(o.Reported, func(d *sluicev1.Detection) bool {
			return d.Class == class && d.Destination == "git-push" && d.Place == "test_pay.js" && d.Confidence == "low"
		}) {
			t.Errorf("%s is not reported: %v", class, o.Reported)
		}
	}
}

func diffs(t *testing.T, w workingCopy) {
	o := w.sh(`sed -i "s/'ana'/'bo'/; s/check(/verify(/" test_auth.py; echo More. >>README; printf 'a\0b' >blob
{ echo; grep ^DB_PASSWORD run.py; } >settings.py; sed -i 's/ghp_\w*x"/[REDACTED:github-pat]"/' run.py`, "succeeded")
	wantHidden(t, "the result", o.json(), "verify(jwt)", oldJWT, strongPassword)
	o.wantRedaction("jwt", "test_auth.py")
	const want = "run.py: line 8 has a redaction marker in the place of a real value; settings.py: line 2 holds data of class password; " +
		"blob: it is not text, so ask for it in artifacts"
	if o.Repo.DiffWithheld != want {
		t.Errorf("withheld: %s", o.Repo.DiffWithheld)
	}
	apply := exec.CommandContext(t.Context(), "sh", "-ec", `git clone -q "$0" .; git apply; git diff --numstat`, w.git.Dir("acme/app"))
	apply.Dir, apply.Stdin = t.TempDir(), strings.NewReader(o.Repo.Diff)
	if got, err := apply.CombinedOutput(); err != nil || string(got) != "1\t0\tREADME\n2\t2\ttest_auth.py\n" {
		t.Errorf("applying\n%s\ngave %v: %s", o.Repo.Diff, err, got)
	}
}
