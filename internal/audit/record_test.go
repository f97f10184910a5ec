package audit

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestANoteCannotBeOfAnotherKindThanItsSubject(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l := open(t, s, "")
	finish(t, s, accept(t, s, "acme", "kept", "ada"))
	expiry := must(proto.Marshal(&sluicev1.Note{Kind: KindExpiry, Details: map[string]string{"last": "1000"}}))
	must(s.JS.Publish(t.Context(), pipeline.NoteSubject("start"), expiry))
	if text := found(t, l, Filter{}); strings.Count(text, `"id":"kept"`) != 2 || !strings.Contains(text, `"kind":"unreadable"`) {
		t.Errorf("the log has %s", text)
	}
}

func TestARepositoryAndItsBranchKeepNeitherANameNorASecret(t *testing.T) {
	record := fromEntry(&pipeline.Execution{Entry: &sluicev1.Entry{Decision: "admission", Step: pipeline.StepDone, Result: &sluicev1.Result{
		Grant: &sluicev1.Grant{Repositories: []*sluicev1.RepoGrant{{Url: "https://git.example/ada/s3cret", Push: "ada/s3cret"}}},
		Repo:  &sluicev1.RepoResult{PullRequestUrl: "https://git.example/ada/notes/pull/1"},
	}}}, mask)
	record.conceal("ada", "anon-1")
	if text := string(record.Result); strings.Count(text, "anon-1/") != 3 || strings.Count(text, "[masked]") != 2 {
		t.Error(text)
	}
}

func TestAUsersNameCannotHideWhereACallWent(t *testing.T) {
	const host = "drop.example"
	record := Record{Details: map[string]string{"host": host, "path": "/" + host}}
	record.conceal(host, "anon-1")
	if record.Details["host"] != host || record.Details["path"] != "/anon-1" || record.mentions(host) {
		t.Error(record.Details)
	}
}
