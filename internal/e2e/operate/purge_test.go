package operate

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/disktest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const countsUsers = softLimits + `quotas contains {"per": "user", "executions_per_day": 100000} if input.request.user != ""` + "\n"

// An erasure is a deployment in which one user has left traces of every kind.
type erasure struct {
	t      *testing.T
	client *sluice.Client
	store  *store.Store
	// flags are those of an administrator's command.
	flags []string
	// nodes are the folders that each hold a copy of the streams.
	nodes []string

	user string
	// canaries are strings that only the user's content has, with what each stands for.
	canaries map[string]string
}

func (e *erasure) canary(place string) string {
	word := strings.ToLower(rand.Text())
	e.canaries[word] = place
	return word
}

func (e *erasure) upload(place string) []*sluicev1.File {
	object, err := e.client.Upload(within(e.t), strings.NewReader(e.canary(place)))
	check(e.t, err)
	return []*sluicev1.File{{Path: "uploaded", Content: &sluicev1.File_Object{Object: object}}}
}

func (e *erasure) run(request *sluice.Request) *sluice.Result {
	e.t.Helper()
	request.Language = "bash"
	return expect(e.t, "succeeded")(finish(e.t, e.client, request), nil)
}

// printing returns a command that prints a new canary, and does not itself contain it.
func (e *erasure) printing(place string) string {
	word := e.canary(place)
	return fmt.Sprintf("echo %s''%s", word[:13], word[13:])
}

// noteImages takes a canary from each chunk of images or volumes. They are encrypted, under a key on the same disks.
func (e *erasure) noteImages(chunks *store.Chunks) {
	for seq := uint64(1); ; seq++ {
		msg, err := chunks.Next(within(e.t), ">", seq)
		if errors.Is(err, store.ErrNotFound) {
			return
		}
		check(e.t, err)
		if seq = msg.Sequence; !strings.HasSuffix(msg.Subject, ".seal") && len(msg.Data) >= 16 {
			e.canaries[string(msg.Data[len(msg.Data)-16:])] = msg.Subject
		}
	}
}

func (e *erasure) leaveTraces() {
	testenv.Sluice(e.t) // On a busy machine, building it later would use up a deadline.
	t, ctx := e.t, within(e.t)
	e.canaries = map[string]string{}
	e.user = e.canary("the name")
	e.canaries[store.QuotaKey("default", "user", e.user)] = "the quota's key"
	e.run(&sluice.Request{Id: "bystander", User: "bob", Code: "echo kept"})

	result := e.run(&sluice.Request{
		Id: "whole", User: e.user, Stdin: e.canary("stdin"), Files: e.upload("an upload"), Artifacts: []string{"large"},
		Volumes: []*sluice.Mount{{Name: "written", Path: "v", Write: true}},
		Code: fmt.Sprintf("# %s\n%s; (%s; yes | head -c 1500000) >large",
			e.canary("code"), e.printing("stdout"), e.printing("an artifact")),
	})
	// An attempt that is lost leaves an object that is named like this one, and that no result lists.
	lost := strings.Replace(result.Artifacts[0].GetObject(), "artifact-", "diff-", 1)
	check(t, e.store.Objects.Put(ctx, "default", lost, 0, []byte(e.canary("a lost attempt's object"))))

	deleted := e.upload("an upload that the tenant deleted")
	_, err := e.client.Delete(ctx, deleted[0].GetObject())
	check(t, err)

	// Retention will take this turn from the journal, while its upload and its session's snapshot stay.
	e.run(&sluice.Request{
		Id: "expired", User: e.user, Session: "closed", Snapshot: "saved", Files: e.upload("an expired request's upload"),
		Code: "# " + e.canary("expired code") + "\n" + e.printing("expired output"),
	})
	_, err = e.client.CloseSession(ctx, "closed")
	check(t, err)

	e.run(&sluice.Request{Id: "shares", User: e.user, Session: "shared", Code: "echo private >note"})
	e.run(&sluice.Request{Id: "joins", User: "bob", Session: "shared", Snapshot: "bobs", Code: "true"})
	e.noteImages(e.store.Images)
	e.noteImages(e.store.VolumeFiles)
	_, err = e.client.Submit(ctx, &sluice.Request{
		Id: "sleeps", User: "bob", Session: "shared", Timeout: durationpb.New(5 * time.Minute), Command: []string{"sleep", "300"},
	})
	check(t, err)
	eventually(t, "the other user's turn to run", func() bool {
		result, err := e.client.Get(ctx, "sleeps")
		return err == nil && result.Status == sluicev1.Status_STATUS_RUNNING
	})

	if usage := e.sluice("usage", "--by", "user"); !strings.Contains(usage, e.user) { // This also waits for the audit log.
		t.Fatalf("the usage does not name the user:\n%s", usage)
	}
	check(t, e.store.Stream(pipeline.JournalStream).Purge(ctx, pipeline.EntrySubject("*", "default", "expired"), 0))
	check(t, e.store.Events.Purge(ctx, "sluice.event.default.expired", 0))
	for _, node := range e.nodes {
		eventually(t, "every canary to be found in "+node, func() bool { return len(e.search(node)) == len(e.canaries) })
	}
}

func (e *erasure) sluice(args ...string) string {
	e.t.Helper()
	return succeed(e.t, append(args, e.flags...)...)
}

// search returns the files in which each canary is, by what it stands for.
func (e *erasure) search(dir string) map[string][]string {
	found := map[string][]string{}
	for word, files := range disktest.Search(e.t, dir, slices.Collect(maps.Keys(e.canaries))...) {
		found[e.canaries[word]] = files
	}
	return found
}

func (e *erasure) purge() []string {
	return append([]string{"purge", "--tenant", "default", "--user", e.user}, e.flags...)
}

func (e *erasure) wantErased(more ...string) {
	t := e.t
	for _, dir := range append(more, e.nodes...) {
		if found := e.search(dir); len(found) > 0 {
			t.Errorf("still in %s: %v", dir, found)
		}
	}
	result, err := e.client.Get(within(t), "whole")
	if err != nil || !result.Purged || result.User != "" || result.Status.Name() != "succeeded" {
		t.Errorf("the purged execution: %v, %v", result, err)
	}
	if result, err := e.client.Get(within(t), "bystander"); err != nil || result.Stdout != "kept\n" {
		t.Errorf("another user's execution: %v, %v", result, err)
	}
	expect(t, "interrupted")(e.client.Wait(within(t), "sleeps"))
	export, key := filepath.Join(t.TempDir(), "export"), filepath.Join(t.TempDir(), "key")
	log, usage := e.sluice("audit", "export"), e.sluice("usage", "--by", "user")
	if strings.Contains(log+usage, e.user) || !strings.Contains(usage, "bob") || !strings.Contains(log, `"kind":"scrub"`) {
		t.Errorf("the log and the usage:\n%s\n%s", log, usage)
	}
	check(t, errors.Join(os.WriteFile(export, []byte(log), 0o600), os.WriteFile(key, []byte(e.sluice("audit", "key")), 0o600)))
	succeed(t, "audit", "verify", export, "--key", key)
}

func TestPurgeOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.PolicyDir = servertest.Policy(t, map[string]string{"users.rego": countsUsers})
	s := servertest.Start(t, options)
	e := &erasure{
		t: t, client: s.Client, store: openStore(t, s), nodes: []string{s.DataDir},
		flags: []string{"--server", s.URL(), "--data", s.DataDir},
	}
	e.leaveTraces()

	out, code := command(t, append([]string{"purge", "--user", e.user}, e.flags...)...)
	if code == 0 || !strings.Contains(out, "--tenant") {
		t.Errorf("with no tenant, exit %d: %s", code, out)
	}
	if _, err := adminapi.New(s.Admin).Purge(within(t), &adminv1.PurgeRequest{User: e.user}); err == nil {
		t.Error("the API purged with no tenant")
	}
	if out := e.sluice("purge", "--tenant", "other", "--user", e.user); !strings.Contains(out, "erased 0 executions") {
		t.Errorf("in another tenant: %s", out)
	}
	const wouldDo = `would erase 2 executions and 4 objects
would end session shared, shared with "bob"
would interrupt turn sleeps of "bob"
would discard snapshot bobs
would discard snapshot saved
would delete volume written
would remove the user's name from usage, search and quotas
`
	if out := succeed(t, append(e.purge(), "--dry-run")...); out != wouldDo {
		t.Errorf("the dry run:\n%s", out)
	}
	did := strings.NewReplacer(
		"would erase", "erased", "would end", "ended", "would interrupt", "interrupted",
		"would discard", "discarded", "would delete", "deleted", "would remove", "removed",
	).Replace(wouldDo)
	if out := succeed(t, e.purge()...); !strings.HasSuffix(out, did) {
		t.Errorf("the purge:\n%s", out)
	}
	e.wantErased()

	second := filepath.Join(t.TempDir(), "after.zip")
	e.sluice("backup", second)
	if content, err := os.ReadFile(second); err != nil || bytes.Contains(content, []byte(e.user)) {
		t.Errorf("a later backup has the name: %v", err)
	}
}

func TestPurgeOnACluster(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t)
	options := joining(t, c.Remote, broker.Stages...)
	options.PolicyDir = servertest.Policy(t, map[string]string{"users.rego": countsUsers})
	servertest.Start(t, options)
	st, err := store.Open(within(t), servertest.Connect(t, c.Remote, broker.Admission))
	check(t, err)
	t.Cleanup(st.Close)
	e := &erasure{t: t, client: sluice.New(servertest.Connect(t, c.As("default"), "client"), "default"), store: st, flags: c.Flags()}
	for _, node := range c.Nodes {
		e.nodes = append(e.nodes, node.Dir)
	}
	e.leaveTraces()
	files := strings.Join(e.search(e.nodes[0])["stdout"], " ")
	if !strings.Contains(files, "/streams/") || !strings.Contains(files, "/_js_/") {
		t.Fatalf("the search must see both a stream and a Raft log, and sees %s", files)
	}

	if *everyFault {
		e.purgeThroughFaults(c)
	}
	// The service goes on while its replicas are replaced.
	working, stop := context.WithCancel(t.Context())
	var work sync.WaitGroup
	work.Go(func() {
		for i := 0; working.Err() == nil; i++ {
			result, err := e.client.Run(within(t), &sluice.Request{Id: fmt.Sprint("during-", i), Command: []string{"sleep", "0.5"}})
			if err != nil || result.Status.Name() != "succeeded" {
				t.Errorf("during the purge: %v, %v", result, err)
				return
			}
		}
	})
	out, code := command(t, e.purge()...)
	stop()
	work.Wait()
	if code != 0 {
		t.Fatalf("exit %d: %s", code, out)
	}
	e.wantErased(options.DataDir)
	for _, stream := range st.Health(within(t)) {
		if stream.Replicas != 3 {
			t.Errorf("%s has %d replicas", stream.Name, stream.Replicas)
		}
	}
}

// purgeThroughFaults purges while a node is down, and then kills another in the middle of the scrub.
func (e *erasure) purgeThroughFaults(c *clustertest.Cluster) {
	t, down := e.t, c.Nodes[2]
	down.Kill()
	mustEcho(t, e.client, "one-down", "still serving")
	eventually(t, "a purge to name the node that is down", func() bool {
		out, code := command(t, e.purge()...)
		if code == 0 {
			t.Fatalf("the purge claims success: %s", out)
		}
		return strings.Contains(out, "may still be recovered") && strings.Contains(out, down.Name)
	})
	down.Start()
	eventually(t, "the scrub to start by itself", func() bool {
		journal, err := e.store.JS.Stream(within(t), pipeline.JournalStream)
		return err == nil && journal.CachedInfo().Config.Replicas == 2 && len(journal.CachedInfo().Cluster.Replicas) == 1
	})
	var leader *clustertest.Node
	eventually(t, "a leader", func() bool { leader = c.Leader(pipeline.JournalStream); return leader != nil })
	leader.Kill()
	leader.Start()
	eventually(t, "the scrub to end by itself", func() bool {
		return !slices.ContainsFunc(e.nodes, func(dir string) bool { return len(e.search(dir)) > 0 })
	})
}
