package flows_test

import (
	"slices"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func with(r *sluice.Request, name, path string, write bool) *sluice.Request {
	r.Volumes = append(r.Volumes, &sluice.Mount{Name: name, Path: path, Write: write})
	return r
}

func volumesMoveOnce(t *testing.T, s *servertest.Server) {
	const size = 2 << 20
	written := run(t, s, with(bash("head -c 2M /dev/urandom >/data/set; cksum </data/set"), "set", "/data", true), "succeeded")
	if use := written.Volumes[0]; !use.Committed || use.Version != 1 || use.Size != size || use.StoredBytes < size {
		t.Errorf("the first writer: %v", use)
	}
	if !slices.ContainsFunc(written.Warnings, func(w *sluicev1.Reason) bool { return w.Message == "volume" }) {
		t.Errorf("policy was not told that the volume is unanalysed: %v", written.Warnings)
	}
	read := run(t, s, with(bash("cksum <in/set; ! touch in/new 2>/dev/null"), "set", "in", false), "succeeded")
	read.wantOutput(written.Stdout)
	if use := read.Volumes[0]; use.FetchedBytes+use.CopiedBytes+use.StoredBytes > 0 {
		t.Errorf("a reader on the same worker moved %v", use)
	}
	renamed := run(t, s, with(bash("mv ~/v/set ~/v/renamed"), "set", "~/v", true), "succeeded")
	if use := renamed.Volumes[0]; use.Version != 2 || use.FetchedBytes > 0 || use.StoredBytes > 4096 {
		t.Errorf("renaming a file moved %v", use)
	}
	run(t, s, with(bash("rm -r v"), "set", "v", true), "failed").wantReason("volume", "no longer a folder")
	run(t, s, with(bash("true"), "set", "/var/tmp-"+strings.Repeat("x", 300), false), "invalid").wantReason("volume", "cannot be attached")
}

// The password has no form that DLP knows, so only its value can mask it.
func volumesKeepSecrets(k talk) {
	const masked = "[REDACTED:secret]\n"
	leak := with(bash(`echo "$DB_PASSWORD" >a/file`), "secret-a", "a", true)
	leak.Secrets = []string{"DB_PASSWORD"}
	run(k.t, k.s, leak, "succeeded")
	passOn := with(bash("cat a/file; cp a/file b/"), "secret-a", "a", false)
	run(k.t, k.s, with(passOn, "secret-b", "b", true), "succeeded").wantOutput(masked)

	k.prints(bash("true"), "")
	saving := with(bash("cat b/file; cp b/file own"), "secret-b", "b", false)
	saving.Snapshot = k.name
	k.prints(saving, masked)
	fork := bash("cat own; ls")
	fork.Resume = k.name
	newTalk(k.t, k.s).prints(fork, masked+"own\n")

	// A file that is read masked can be written back.
	read := run(k.t, k.s, with(&sluice.Request{Artifacts: []string{"b/file"}}, "secret-b", "b", false), "succeeded")
	edited := &sluicev1.File{Path: "b/file", Content: &sluicev1.File_Text{Text: string(read.Artifacts[0].GetBase64()) + "more\n"}}
	check := with(bash(`test "$(head -1 b/file)" = "$(cat a/file)" && cat b/file`), "secret-b", "b", true)
	check.Files = []*sluicev1.File{edited}
	run(k.t, k.s, with(check, "secret-a", "a", false), "succeeded").wantOutput(masked + "more\n")
	wantHidden(k.t, "the store", stored(k.t, k.s), "secret-a", password)
}
