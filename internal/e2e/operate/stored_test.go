package operate

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var writeFolder = flag.String("write-data", "", "write a data folder of this `name` into testdata/data")

// contents is what a committed data folder is known to hold.
type contents struct {
	// AuditKey is the public key. The private one was thrown away.
	AuditKey string `json:"audit_key"`
	Policy   string `json:"policy"`
	Upload   string `json:"upload"`
	// Volume is empty in a folder that has none.
	Volume string `json:"volume,omitempty"`
	// Messages counts those of each stream that never expires by itself.
	Messages map[string]uint64 `json:"messages"`
}

const century = config.Duration(100 * 365 * 24 * time.Hour)

// timeless returns options under which nothing stored expires, and nothing names this machine.
func timeless(t *testing.T) server.Options {
	options := servertest.Options(t)
	options.Config.Dispatch.Name = "worker"
	options.Config.Retention = config.Retention{Requests: century, Output: century, Audit: century, Snapshots: century}
	return options
}

func printed() *sluice.Request {
	return &sluice.Request{
		Id:        "printed",
		Language:  "bash",
		Code:      "echo card " + cardNumber + "; cp in.txt out.txt",
		Artifacts: []string{"out.txt"},
		Labels:    map[string]string{"suite": "stored"},
	}
}

func withUpload(request *sluice.Request, object string) *sluice.Request {
	request.Files = []*sluicev1.File{{Path: "in.txt", Content: &sluicev1.File_Object{Object: object}}}
	return request
}

func expect(t *testing.T, status string) func(*sluice.Result, error) *sluice.Result {
	return func(result *sluice.Result, err error) *sluice.Result {
		t.Helper()
		if err != nil || result.Status.Name() != status {
			t.Fatalf("want %s, got %v, %v", status, result, err)
		}
		return result
	}
}

// TestWriteADataFolder is how a release adds its folder:
//
//	go test ./internal/e2e/operate -run WriteADataFolder -write-data NAME
func TestWriteADataFolder(t *testing.T) {
	ctx, options := within(t), timeless(t)
	options.PolicyDir = servertest.Policy(t, map[string]string{"soft.rego": softLimits, "stored.rego": `package sluice.admission

quotas contains {"per": "tenant", "executions_per_month": 1000}
`})
	server := servertest.Start(t, options)
	var held contents
	var err error
	held.Upload, err = server.Client.Upload(ctx, strings.NewReader("uploaded\n"))
	check(t, err)
	expect(t, "succeeded")(server.Client.Run(ctx, withUpload(printed(), held.Upload)))
	expect(t, "denied")(server.Client.Run(ctx, &sluice.Request{Id: "denied", Command: []string{"true"}, Cpus: 999}))
	expect(t, "succeeded")(server.Client.Run(ctx, &sluice.Request{
		Id: "turn", Session: "kept", Command: []string{"sh", "-c", "echo saved > note"}, Snapshot: "snapshot",
	}))
	_, err = server.Client.CloseSession(ctx, "kept")
	check(t, err)
	held.Volume = "shelf"
	expect(t, "succeeded")(server.Client.Run(ctx, &sluice.Request{
		Id: "writer", Command: []string{"sh", "-c", "echo shelved > v/note"}, Volumes: []*sluice.Mount{{Name: held.Volume, Path: "v", Write: true}},
	}))
	server.Close()

	// With no analysis stage, this one stays in its queue.
	options.Stages = []string{broker.Admission}
	server = servertest.Start(t, options)
	expect(t, "accepted")(server.Client.Submit(ctx, echo("queued", "at last")))
	eventually(t, "admission", func() bool {
		status, err := adminapi.New(server.Admin).GetStatus(ctx, &adminv1.Empty{})
		check(t, err)
		held.AuditKey, held.Policy = status.AuditKey, status.Policy
		return len(status.Queues) == 1 && status.Queues[0].Step == pipeline.StepAnalysis
	})
	server.Close()

	options.Stages, held.Messages = nil, map[string]uint64{}
	server = servertest.Start(t, options)
	st := openStore(t, server)
	_, err = st.Erasable().Create(ctx, "sample", []byte("a value"))
	check(t, err)
	_, err = st.JS.Publish(ctx, pipeline.StepMarkSubject(pipeline.StepAdmission), []byte("1")) // A stage takes 30 s to store one.
	check(t, err)
	for _, stream := range st.Health(ctx) {
		held.Messages[stream.Name] = stream.Messages
	}
	server.Close()
	for _, stream := range store.Streams() {
		if held.Messages[stream.Name] == 0 {
			t.Errorf("%s is empty, so a later release would not be tried on it", stream.Name)
		}
		if stream.MaxAge > 0 {
			delete(held.Messages, stream.Name)
		}
	}
	if *writeFolder == "" || t.Failed() {
		return
	}
	dir := filepath.Join("testdata", "data", *writeFolder)
	check(t, os.CopyFS(filepath.Join(dir, "jetstream"), os.DirFS(filepath.Join(options.DataDir, "jetstream"))))
	text, err := json.MarshalIndent(held, "", "  ")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "contents.json"), append(text, '\n'), 0o644))
}

// A folder is never changed or removed: every later release must open it.
func TestEveryCommittedDataFolderOpens(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/data/*")
	if len(folders) == 0 {
		t.Fatal("there is no folder")
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			options, held := openFolder(t, folder)
			options.Stages = nil
			server := servertest.Start(t, options)
			st := openStore(t, server)
			readEveryMessage(t, st, held)
			journal, err := st.Stream(pipeline.JournalStream).Open(within(t))
			check(t, err)
			if format := journal.CachedInfo().Config.Metadata["sluice_format"]; format != fmt.Sprint(pipeline.Format) {
				t.Errorf("the journal still has format %s, so an earlier release would open it", format)
			}
			server.Close()

			options.Stages = broker.Stages
			server = servertest.Start(t, options)
			result := expect(t, "succeeded")(server.Client.Wait(within(t), "queued"))
			if result.Stdout != "at last\n" || result.PolicyRevision != held.Policy {
				t.Errorf("the queued execution: %v", result)
			}
			checkContents(t, server.Client, server.Admin, held)
		})
	}
}

func openFolder(t *testing.T, folder string) (options server.Options, held contents) {
	options = timeless(t)
	check(t, os.CopyFS(options.DataDir, os.DirFS(folder)))
	text, err := os.ReadFile(filepath.Join(folder, "contents.json"))
	check(t, err)
	check(t, json.Unmarshal(text, &held))
	return options, held
}

func openStore(t *testing.T, server *servertest.Server) *store.Store {
	st, err := store.Open(within(t), servertest.Connect(t, broker.Remote{URL: server.URL(), DataDir: server.DataDir}, broker.Admission))
	check(t, err)
	t.Cleanup(st.Close)
	return st
}

func readEveryMessage(t *testing.T, st *store.Store, held contents) {
	for name, want := range held.Messages {
		count := uint64(0)
		for msg, err := st.Stream(name).Next(within(t), ">",
			1); err == nil; msg, err = st.Stream(name).Next(within(t), ">", msg.Sequence+1) {
			count++
			if strings.HasPrefix(msg.Subject, "sluice.journal.") {
				_, err = pipeline.Decode(msg.Data, msg.Sequence, msg.Time)
				check(t, err)
			}
		}
		if count != want {
			t.Errorf("%s has %d messages, and had %d", name, count, want)
		}
	}
}

// checkContents uses what [TestWriteADataFolder] stored, as its users would.
func checkContents(t *testing.T, client *sluice.Client, operator *nats.Conn, held contents) {
	ctx := within(t)
	const output = "card [REDACTED:card]\n"
	result := expect(t, "succeeded")(client.Run(ctx, withUpload(printed(), held.Upload)))
	if result.Stdout != output || string(result.Artifacts[0].GetBase64()) != "uploaded\n" || ranAgain(result) {
		t.Errorf("the same request now gives %v", result)
	}
	var replayed, uploaded, export bytes.Buffer
	expect(t, "succeeded")(client.Follow(ctx, "printed", func(event *sluice.Event) error {
		_, err := replayed.Write(event.Data)
		return err
	}))
	check(t, client.Download(ctx, held.Upload, &uploaded))
	if replayed.String() != output || uploaded.String() != "uploaded\n" {
		t.Errorf("the events hold %q, and the upload %q", &replayed, &uploaded)
	}
	expect(t, "denied")(client.Wait(ctx, "denied"))
	if page, err := client.List(ctx, &sluicev1.ListRequest{Labels: printed().Labels}); err != nil || len(page.Results) != 1 {
		t.Errorf("the list is %v, %v", page, err)
	}
	resumed := finish(t, client, &sluice.Request{Id: "resumed", Session: "again", Resume: "snapshot", Command: []string{"cat", "note"}})
	if resumed.Stdout != "saved\n" {
		t.Errorf("from the snapshot: %v", resumed)
	}
	if held.Volume != "" {
		reader := &sluice.Request{Command: []string{"cat", "v/note"}, Volumes: []*sluice.Mount{{Name: held.Volume, Path: "v"}}}
		if read := finish(t, client, reader); read.Stdout != "shelved\n" {
			t.Errorf("from the volume: %v", read)
		}
	}
	status, err := adminapi.New(operator).GetStatus(ctx, &adminv1.Empty{})
	check(t, err)
	if status.Policy != held.Policy {
		t.Errorf("the live policy is %s", status.Policy)
	}
	for next := new(adminv1.Export); next != nil; {
		part, err := adminapi.New(operator).ExportAudit(ctx, next)
		check(t, err)
		export.Write(part.Lines)
		next = part.Next
	}
	if verified, err := audit.Verify(&export, append(strings.Fields(held.AuditKey), status.AuditKey)); err != nil ||
		verified.First != 1 || verified.Last <= held.Messages[pipeline.JournalStream] {
		t.Errorf("the audit log: %+v, %v", verified, err)
	}
}

// began is before anything that these tests run.
var began = time.Now()

// ranAgain reports whether a result was made by these tests, whatever this machine takes the date to be.
func ranAgain(result *sluice.Result) bool {
	finished := result.FinishedAt.AsTime()
	return finished.After(began) && finished.Before(time.Now())
}

func TestDataOfANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	options, _ := openFolder(t, "testdata/data/format-1")
	embedded, err := broker.Start(broker.Options{DataDir: options.DataDir, Log: options.Log})
	check(t, err)
	defer embedded.Close()
	conn, err := embedded.Connect(broker.Owner)
	check(t, err)
	defer conn.Close()
	js, err := store.JetStream(conn)
	check(t, err)
	journal, err := js.Stream(within(t), pipeline.JournalStream)
	check(t, err)
	newer := journal.CachedInfo().Config
	newer.Metadata["sluice_format"] = fmt.Sprint(pipeline.Format + 1)
	_, err = js.UpdateStream(within(t), newer)
	check(t, err)
	embedded.Close()
	if _, err := server.Start(within(t), options); err == nil || !strings.Contains(err.Error(), "upgrade it") {
		t.Error(err)
	}
}
