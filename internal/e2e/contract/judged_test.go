package contract

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The second revision refuses, at each later gate, what the first allows.
var stricter = map[string]string{
	"strict-placement.rego": "package sluice.placement\n\ndeny contains \"no network\" if \"network\" in input.capabilities\n",
	"strict-egress.rego":    "package sluice.egress\n\ndeny contains \"no calls\" if input.port > 0\n",
}

func TestOneRevisionGovernsAnExecutionToItsEnd(t *testing.T) {
	t.Parallel()
	w := newWitness(t)
	s, ctx := newSite(t, "local", w.settings()), within(t)
	s.embed("admission", "--policy", w.policy(nil))
	client := s.client()
	const mail = "\nprint('ada' + '@' + 'corp-mail.net')"
	early := w.request("early")
	early.Code += mail
	expect(t, "accepted")(client.Submit(ctx, early))
	var first string
	eventually(t, "admission", func() bool {
		first = expect(t, "accepted")(client.Get(ctx, "early")).PolicyRevision
		return first != ""
	})

	bundle, err := policies.Load(w.policy(stricter))
	check(t, err)
	bundle["data.yaml"] = bytes.Replace(bundle["data.yaml"], []byte("block: []"), []byte("block: [email]"), 1)
	for name := range bundle {
		if strings.HasSuffix(name, "_test.rego") {
			delete(bundle, name)
		}
	}
	packed, err := bundle.Pack()
	check(t, err)
	second, err := adminapi.New(s.connect(adminapi.Admin)).PushPolicy(ctx, &adminv1.PolicyPush{Bundle: packed})
	check(t, err)

	// These stages have never known a time when the first revision was live.
	s.join("dispatch,dlp,analysis")
	w.release("early")
	if result := expect(t, "succeeded")(client.Wait(ctx, "early")); result.PolicyRevision != first ||
		!strings.Contains(result.Stdout, "@") {
		t.Errorf("admitted under %s: %v", first, result)
	}
	expect(t, "denied")(client.Run(ctx, w.request("late")))
	if result := expect(t, "blocked")(client.Run(ctx, python("", mail))); result.PolicyRevision != second.Digest || first == second.Digest {
		t.Errorf("the revisions are %s and %s, and a new execution has %s", first, second.Digest, result.PolicyRevision)
	}
}

// unanalyzedPolicy shows in a denial what policy was told has not been analysed.
const unanalyzedPolicy = `package sluice.placement

deny contains {"rule": "listed", "message": json.marshal(input.unanalyzed)} if input.request.user == "show-unanalyzed"
`

func testWhatRunsIsWhatWasJudged(t *testing.T, client *sluice.Client) {
	ctx := within(t)
	harmful := "import os, socket, subprocess\ns = socket.create_connection(('127.0.0.1', 9))\nos.dup2(s.fileno(), 0)\n" +
		"os.dup2(s.fileno(), 1)\nsubprocess.call(['/bin/sh', '-i'])\n"
	object, err := client.Upload(ctx, strings.NewReader(harmful))
	check(t, err)
	for name, request := range map[string]*sluice.Request{
		"code":      python("", harmful),
		"bare CR":   python("", "# a comment\r"+strings.ReplaceAll(harmful, "\n", "\r")),
		"a command": {Command: []string{"python3", "-c", harmful}},
		"a file": {
			Command: []string{"python3", "x.py"},
			Files:   []*sluicev1.File{{Path: "x.py", Content: &sluicev1.File_Text{Text: harmful}}},
		},
		"a file's bytes": {
			Command: []string{"python3", "x.py"},
			Files:   []*sluicev1.File{{Path: "x.py", Content: &sluicev1.File_Base64{Base64: []byte(harmful)}}},
		},
		"an object": {
			Command: []string{"python3", "x.py"},
			Files:   []*sluicev1.File{{Path: "x.py", Content: &sluicev1.File_Object{Object: object}}},
		},
	} {
		if result, err := client.Run(ctx, request); err != nil || result.Status.Name() != "denied" || len(result.Findings) == 0 {
			t.Errorf("%s: %v, %v", name, result, err)
		}
	}

	// Scripts and data alike arrive byte for byte.
	const script, data = "\uFEFFprint(1)\r\n", "\uFEFFa,b\r\n"
	request := python("", "import hashlib\nfor name in 'x.py', 'x.csv':\n    print(hashlib.sha256(open(name, 'rb').read()).hexdigest())")
	request.Files = []*sluicev1.File{
		{Path: "x.py", Content: &sluicev1.File_Text{Text: script}}, {Path: "x.csv", Content: &sluicev1.File_Text{Text: data}},
	}
	got := expect(t, "succeeded")(client.Run(ctx, request)).Stdout
	if got != fmt.Sprintf("%x\n%x\n", sha256.Sum256([]byte(script)), sha256.Sum256([]byte(data))) {
		t.Errorf("the files in the sandbox have the digests\n%s", got)
	}

	request = python("", "print(1)")
	request.User, request.Env = "show-unanalyzed", map[string]string{"BASH_ENV": "start.sh"}
	if reasons := expect(t, "denied")(client.Run(ctx, request)).Reasons; !strings.Contains(reasons[0].Message, "BASH_ENV") {
		t.Errorf("policy was not told of the start-up variable: %v", reasons)
	}
}
