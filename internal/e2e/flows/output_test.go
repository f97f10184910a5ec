package flows_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/testutil/servertest"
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
		"artifacts": artifacts, "a blocked artifact": blockedArtifact, "binary files": binaryFiles,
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

func exactBytes(t *testing.T, s *servertest.Server) {
	o := run(t, s, bash(`printf 'a\n\n\0\xff\xe2\x82'; sleep 0.3; printf '\xacb'`), "succeeded")
	if o.events != "a\n\n\x00\xff€b" || o.Stdout != "a\n\n\x00\uFFFD€b" {
		t.Errorf("events %q, result %q", o.events, o.Stdout)
	}
}

func timeout(t *testing.T, s *servertest.Server) {
	request := python(emit + "import time\nprint('started')\nprint(token[:30], end='', flush=True)\ntime.sleep(3000)")
	var o outcome
	for limit := time.Second; limit < time.Minute && (o.Result == nil || !o.Truncated); limit *= 3 { // A busy machine may not get so far.
		request.Id, request.Timeout = "", durationpb.New(limit)
		o = run(t, s, request, "timeout")
	}
	o.wantOutput("started\n")
	o.wantReason("dispatch", "raise timeout")
	if !o.Truncated {
		t.Error("half a secret was dropped, and the result does not say so")
	}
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
	for path, why := range map[string]string{"out/dirty.zip": "github-pat", "out/wide.txt": "github-pat", "out/link": "not a regular file", "out/sparse": "limit"} {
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
	if !bytes.Equal(joined.Bytes(), bytes.Join([][]byte{content[:500], content, content[:300]}, nil)) || !bytes.Equal(all["small"].GetBase64(), content[:500]) {
		t.Error("the bytes changed on their way in or out")
	}
}
