package flows_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// withServer runs tests side by side on one server, which is slow to start under the race detector.
func withServer(t *testing.T, s *servertest.Server, tests map[string]func(*testing.T, *servertest.Server)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

func TestWhatLeaves(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.PolicyDir = policy(t, blockOnRequest, "output_mb: 16", "output_mb: 1", "artifacts_mb: 1024", "artifacts_mb: 8")
	withServer(t, servertest.Start(t, options), map[string]func(*testing.T, *servertest.Server){
		"a secret split by a pause": splitSecret, "a block": block, "exact bytes": exactBytes, "timeout": timeout,
		"output limit": outputLimit, "out of memory": outOfMemory,
		"artifacts": artifacts, "a blocked artifact": blockedArtifact, "binary files": binaryFiles, "data files": dataFiles,
		"the last word": lastWord, "long output": longOutput, "many artifacts": manyArtifacts,
		"documents": documents, "a trimmed key": trimmedKey, "out of memory in a session": sessionOutOfMemory,
	})
}

func splitSecret(t *testing.T, s *servertest.Server) {
	o := run(t, s, python(emit+`import sys, time
for stream in sys.stdout, sys.stderr:
    print("key", token[:20], end="", file=stream, flush=True)
time.sleep(1)
for stream in sys.stdout, sys.stderr:
    print(token[20:], "from ops@corp.example", file=stream)`), "succeeded")
	want := "key " + maskedToken + " from ops@corp.example\n"
	o.wantOutput(want)
	o.wantRedaction("github-pat", "stdout")
	o.wantRedaction("github-pat", "stderr")
	if o.Stderr != want || len(o.Reported) != 2 || o.Reported[0].Class != "email" {
		t.Errorf("stderr %q, reported %v", o.Stderr, o.Reported)
	}
	wantHidden(t, "the data folder", stored(t, s), maskedToken, token[:20])
}

func block(t *testing.T, s *servertest.Server) {
	request := python(emit + "import time\nprint('before', token, 'after', flush=True)\ntime.sleep(3000)")
	request.User, request.Timeout = "strict", durationpb.New(time.Hour)
	o := run(t, s, request, "blocked")
	o.wantOutput("before ")
	o.wantReason("dlp", "github-pat")
}

func documents(t *testing.T, s *servertest.Server) {
	for text, want := range map[string]string{
		`Error: %s is bad\n    at login\n`: "Error: " + maskedToken + " is bad\n    at login\n",
		`db:\n  key: %s\n`:                 "db:\n  key: \"" + maskedToken + "\"\n",
	} {
		run(t, s, python(emit+"print('"+text+"' % token, end='')"), "succeeded").wantOutput(want)
	}
}

func exactBytes(t *testing.T, s *servertest.Server) {
	o := run(t, s, bash(`printf 'a\n\n\0\xff\xe2\x82'; sleep 0.3; printf '\xacb'`), "succeeded")
	if o.events != "a\n\n\x00\xff€b" || o.Stdout != "a\n\n\x00\uFFFD€b" {
		t.Errorf("events %q, result %q", o.events, o.Stdout)
	}
}

func timeout(t *testing.T, s *servertest.Server) {
	request := python(emit + "import sys, time\nprint('progress 42', end='')\nprint(token[:30], end='', file=sys.stderr)\ntime.sleep(3000)")
	var o outcome
	for limit := time.Second; limit < time.Minute && o.GetStderr() == ""; limit *= 3 { // A busy machine may not get so far.
		request.Id, request.Timeout = "", durationpb.New(limit)
		o = run(t, s, request, "timeout")
	}
	o.wantOutput("progress 42")
	o.wantReason("dispatch", "raise timeout")
	o.wantRedaction("github-pat", "stderr")
	if o.Stderr != maskedToken || o.Truncated {
		t.Errorf("stderr %q, truncated %v", o.Stderr, o.Truncated)
	}
}

// The last word is the start of an e-mail address, which policy only reports.
func lastWord(t *testing.T, s *servertest.Server) {
	request := python("import time\nprint('write to ana@example.', end='')\ntime.sleep(3000)")
	request.Id, request.Timeout = "last-word", durationpb.New(time.Minute)
	run(t, s, request, "canceled", func(output string) {
		if output == "write to ana@example." {
			go func() { _, _ = s.Client.Cancel(t.Context(), "last-word") }()
		}
	}).wantOutput("write to ana@example.")
}

func longOutput(t *testing.T, s *servertest.Server) {
	o := run(t, s, bash("seq 100000; echo FAILED"), "succeeded")
	if !o.Truncated || !strings.HasPrefix(o.events, o.Stdout) ||
		!strings.HasSuffix(o.StdoutTail, "\n100000\nFAILED\n") || o.StderrTail != "" {
		t.Errorf("truncated %v, with a tail of %d bytes", o.Truncated, len(o.StdoutTail))
	}
}

func manyArtifacts(t *testing.T, s *servertest.Server) {
	request := bash("seq 10001 | xargs touch")
	request.Artifacts = []string{"*"}
	o := run(t, s, request, "succeeded")
	if len(o.Artifacts) != 1000 || len(o.Warnings) != 1 || !strings.Contains(o.Warnings[0].Message, "first 1000") {
		t.Errorf("%d artifacts, and the warnings %v", len(o.Artifacts), o.Warnings)
	}
}

// A background process writes so much between turns that the start of a key is dropped.
func trimmedKey(t *testing.T, s *servertest.Server) {
	turn := func(request *sluice.Request) outcome {
		request.Session = "trimmed"
		return run(t, s, request, "succeeded")
	}
	turn(python(`import base64, os, threading
os.mkfifo("go")
key = base64.encodebytes(os.urandom(3000)).decode()
def write():
    open("go").read()
    print("-----BEGIN " + "PRIVATE KEY-----\n" + key + "-----END PRIVATE KEY-----\n" + "line\n" * (((256 << 10) - 2000) // 5), end="")
    open("key", "w").write(key[::-1])
threading.Timer(0, write).start()
threading.Timer(0.5, lambda: open("go", "w").close()).start();`))
	var reversed []byte
	testenv.Await(t, time.Minute, "the key has been written", func() bool {
		if all := turn(&sluice.Request{Artifacts: []string{"key"}}).Artifacts; len(all) == 1 {
			reversed = all[0].GetBase64()
		}
		return len(reversed) > 0
	})
	slices.Reverse(reversed)
	o := turn(bash("true"))
	lines := strings.Fields(string(reversed))
	wantHidden(t, "the output", o.events, "line\nline\n", lines[len(lines)-2])
	if !strings.Contains(o.Stderr, "were dropped") {
		t.Errorf("nothing was dropped: %q", o.Stderr)
	}
}

func sessionOutOfMemory(t *testing.T, s *servertest.Server) {
	request := python("data = [bytes(range(256)) * 4096 for _ in range(1024)]")
	request.Session, request.MemoryMb = "greedy", 128
	run(t, s, request, "out_of_memory").wantReason("dispatch", "open a new session with a larger memory_mb")
}

func outputLimit(t *testing.T, s *servertest.Server) {
	o := run(t, s, bash("yes 'one line of many'"), "output_limit")
	if len(o.events) > 1<<20 || len(o.events) < 1<<20-100 || len(o.Stdout) != 256<<10 || !o.Truncated {
		t.Errorf("%d bytes in events, %d in the result, truncated %v", len(o.events), len(o.Stdout), o.Truncated)
	}
	run(t, s, python("print(' ' * (1 << 20))"), "output_limit")
	run(t, s, python("print(' ' * (1 << 20), end='')"), "succeeded")
}

func outOfMemory(t *testing.T, s *servertest.Server) {
	request := python("print('started')\ndata = [bytes(range(256)) * 4096 for _ in range(1024)]")
	request.MemoryMb = 128
	o := run(t, s, request, "out_of_memory")
	o.wantOutput("started\n")
	o.wantReason("dispatch", "128 MB")
}

func byPath(o outcome) map[string]*sluicev1.Artifact {
	all := map[string]*sluicev1.Artifact{}
	for _, artifact := range o.Artifacts {
		all[artifact.Path] = artifact
	}
	return all
}

func artifacts(t *testing.T, s *servertest.Server) {
	request := python(emit + `import os, zipfile
os.mkdir("out")
os.chdir("out")
open("note.txt", "w").write(f"key {token}\n")
open("wide.txt", "w", encoding="utf-16").write(f"key {token}\n")
open(token + ".txt", "w").write("named")
open("large.txt", "w").write("a line\n" * 20000 + token + "\n")
open("chart.png", "wb").write(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(20))
open("sparse", "w").truncate(100 << 20)
os.symlink("/etc/passwd", "link")
for name, text in ("dirty.zip", token), ("clean.zip", "nothing"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.txt", text)`)
	request.Artifacts = []string{"out/*"}
	o := run(t, s, request, "succeeded")
	all := byPath(o)
	for path, want := range map[string]string{"out/note.txt": "key " + maskedToken + "\n", "out/" + maskedToken + ".txt": "named"} {
		if got := all[path]; string(got.GetBase64()) != want || got.Sha256 != fmt.Sprintf("%x", sha256.Sum256([]byte(want))) {
			t.Errorf("%s: %v", path, got)
		}
	}
	for path, why := range map[string]string{
		"out/dirty.zip": "github-pat",
		"out/wide.txt":  "github-pat",
		"out/link":      "not a regular file",
		"out/sparse":    "limit",
	} {
		if !strings.Contains(all[path].GetWithheld(), why) {
			t.Errorf("%s should be withheld for %q: %v", path, why, all[path])
		}
	}
	for path, uninspected := range map[string]bool{"out/chart.png": true, "out/clean.zip": false} {
		if got := all[path]; len(got.GetBase64()) == 0 || got.Uninspected != uninspected {
			t.Errorf("%s: %v", path, got)
		}
	}
	var large strings.Builder
	must(t, s.Client.Download(t.Context(), all["out/large.txt"].GetObject(), &large))
	if large.String() != strings.Repeat("a line\n", 20000)+maskedToken+"\n" {
		t.Errorf("the large file has %d bytes, and is not masked as it should be", large.Len())
	}
	o.wantRedaction("github-pat", "out/note.txt")
	o.wantRedaction("github-pat", "out/dirty.zip")
	wantHidden(t, "the result", o.json(), maskedToken, token)
	wantHidden(t, "the data folder", stored(t, s), maskedToken, token)
}

func blockedArtifact(t *testing.T, s *servertest.Server) {
	request := python(emit + "open('note.txt', 'w').write(token)")
	request.User, request.Artifacts = "strict", []string{"*.txt"}
	o := run(t, s, request, "blocked")
	o.wantReason("dlp", "note.txt holds data of class github-pat")
	if note := byPath(o)["note.txt"]; len(note.GetBase64()) > 0 {
		t.Errorf("it was released: %v", note)
	}
}

func binaryFiles(t *testing.T, s *servertest.Server) {
	content := make([]byte, 1200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	object, err := s.Client.Upload(t.Context(), bytes.NewReader(content))
	must(t, err)
	request := bash("cat small large - > joined")
	request.StdinBase64, request.Artifacts = content[:300], []string{"joined", "small"}
	request.Files = []*sluicev1.File{
		{Path: "small", Content: &sluicev1.File_Base64{Base64: content[:500]}},
		{Path: "large", Content: &sluicev1.File_Object{Object: object}},
	}
	all := byPath(run(t, s, request, "succeeded"))
	var joined bytes.Buffer
	must(t, s.Client.Download(t.Context(), all["joined"].GetObject(), &joined))
	if !bytes.Equal(joined.Bytes(), bytes.Join([][]byte{content[:500], content, content[:300]}, nil)) ||
		!bytes.Equal(all["small"].GetBase64(), content[:500]) {
		t.Error("the bytes changed on their way in or out")
	}
}
