package govern

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func (s site) records(filter *adminv1.Filter) []audit.Record {
	s.t.Helper()
	lines := call(s, adminapi.Client.SearchAudit, &adminv1.Search{Filter: filter, Limit: 1000}).Records
	records := make([]audit.Record, len(lines))
	for i, line := range lines {
		if err := json.Unmarshal(line, &records[i]); err != nil {
			s.t.Fatal(err)
		}
	}
	return records
}

// verify exports the log, checks it and returns it.
func (s site) verify() string {
	s.t.Helper()
	var export []byte
	for next := new(adminv1.Export); next != nil; {
		part := call(s, adminapi.Client.ExportAudit, next)
		export, next = append(export, part.Lines...), part.Next
	}
	_, err := audit.Verify(bytes.NewReader(export), []string{call(s, adminapi.Client.GetStatus, &adminv1.Empty{}).AuditKey})
	if err != nil {
		s.t.Fatal(err)
	}
	return string(export)
}

// onDisk returns those of the words that any file of the data folder holds.
func (s site) onDisk(words []string) (found []string) {
	s.t.Helper()
	var all []byte
	err := filepath.WalkDir(s.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(path)
			all = append(all, content...)
		}
		if os.IsNotExist(err) { // The server's scratch files come and go.
			return nil
		}
		return err
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !bytes.Contains(all, []byte(word)) })
}

func TestPurgeLeavesTheContentNowhereAndTheLogWhole(t *testing.T) {
	s := start(t, "")
	object, err := s.Client.Upload(t.Context(), strings.NewReader("word in upload"))
	if err != nil {
		t.Fatal(err)
	}
	s.run(&sluice.Request{
		Id:       "private",
		User:     "u-1",
		Language: "bash",
		Stdin:    "word in stdin",
		Args:     []string{"word in args"},
		Env:      map[string]string{"A": "word in env"},
		Code: `# word in code
			w=word; echo $w in stdout; echo $w in stderr >&2; echo $w in artifact >small.txt; yes $w in large | head -c 3000000 >large.txt`,
		Artifacts: []string{"small.txt", "large.txt"},
		Files: []*sluicev1.File{
			{Path: "a", Content: &sluicev1.File_Text{Text: "word in file"}},
			{Path: "b", Content: &sluicev1.File_Object{Object: object}},
		},
	}, succeeded)
	s.run(shell("other", "echo kept"), succeeded)
	waiting := onHold("waiting")
	waiting.User = "u-1"
	s.run(waiting, held)

	var words []string
	for place := range strings.FieldsSeq("upload stdin args env code stdout stderr artifact large file") {
		words = append(words, "word in "+place)
	}
	if found := s.onDisk(words); len(found) != len(words) {
		t.Fatalf("before the purge, the folder has only %q", found)
	}
	for _, want := range []*adminv1.Purged{{Executions: 1, Objects: 2, Unfinished: 1}, {Unfinished: 1}} {
		count := call(s, adminapi.Client.Purge, &adminv1.PurgeRequest{Tenant: broker.DefaultTenant, User: "u-1"})
		if !proto.Equal(count, want) {
			t.Fatalf("got %+v, want %+v", count, want)
		}
	}
	if found := s.onDisk(words); len(found) > 0 {
		t.Errorf("still on disk: %q", found)
	}
	if erased, other := s.get("private"), s.get("other"); !erased.Purged ||
		erased.Stdout != "" || erased.Status != succeeded || other.Stdout != "kept\n" {
		t.Errorf("got %v and %v", erased, other)
	}
	if purges := s.records(&adminv1.Filter{Kind: audit.KindPurge}); len(purges) != 1 || purges[0].Actor != "sluice-admin" {
		t.Errorf("records of the purge: %+v", purges)
	}
	s.verify()
}

func TestPurgesAtOnceLeaveTheResult(t *testing.T) {
	s := start(t, "")
	request := &sluice.Request{Language: "bash", Code: "true"}
	first, err := s.Client.Run(t.Context(), request)
	var purges errgroup.Group
	for range 8 {
		purges.Go(func() error {
			_, err := adminapi.New(s.Admin).Purge(t.Context(), &adminv1.PurgeRequest{Tenant: broker.DefaultTenant, Id: request.Id})
			return err
		})
	}
	if err := errors.Join(err, purges.Wait()); err != nil {
		t.Fatal(err)
	}
	if again, err := s.Client.Run(t.Context(), request); err != nil ||
		!again.Purged || !again.FinishedAt.AsTime().Equal(first.FinishedAt.AsTime()) {
		t.Errorf("the same request now gives %v, %v", again, err)
	}
}
