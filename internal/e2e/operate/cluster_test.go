package operate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var quiet = nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})

// onNode returns a client that uses one node only.
func onNode(t *testing.T, c *clustertest.Cluster, node *clustertest.Node, tenant string) *sluice.Client {
	remote := c.As(tenant)
	remote.URL = node.URL()
	return sluice.New(servertest.Connect(t, remote, "client", quiet), tenant)
}

func TestOnACluster(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t)

	// The stages start before any node does.
	var starting sync.WaitGroup
	for _, stages := range [][]string{{broker.Analysis, broker.Dispatch, broker.DLP}, {broker.Admission}} {
		options, ctx := joining(t, c.Remote, stages...), within(t)
		starting.Go(func() {
			running, err := server.Start(ctx, options)
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(running.Close)
		})
	}
	for _, node := range c.Nodes {
		node.Start()
	}
	starting.Wait()
	if t.Failed() {
		return
	}
	st, err := store.Open(within(t), servertest.Connect(t, c.Remote, broker.Admission))
	check(t, err)
	t.Cleanup(st.Close)

	t.Run("every node serves, and names the caller", func(t *testing.T) {
		for _, node := range c.Nodes {
			if result := mustEcho(t, onNode(t, c, node, "default"), node.Name, "a plain phrase"); result.Caller != "default" {
				t.Errorf("on %s the caller is %q", node.Name, result.Caller)
			}
		}
	})
	t.Run("streams have three copies, read from the leader", func(t *testing.T) {
		for _, config := range store.Streams() {
			stream, err := st.JS.Stream(within(t), config.Name)
			check(t, err)
			if stream.CachedInfo().Config.Replicas != 3 || stream.CachedInfo().Config.AllowDirect {
				t.Errorf("%+v", stream.CachedInfo().Config)
			}
		}
	})
	t.Run("data is encrypted, and a node holds no password", func(t *testing.T) { testAtRest(t, c) })
	t.Run("rival writers cannot fork an execution", func(t *testing.T) { testRivals(t, st) })
	t.Run("doctor finds nothing wrong", func(t *testing.T) {
		if out := succeed(t, append([]string{"doctor"}, c.Flags()...)...); strings.Count(out, "works") != 3 {
			t.Error(out)
		}
	})
	t.Run("a key works on every node until it is revoked", func(t *testing.T) { testKeysOnACluster(t, c) })
	t.Run("a tenant is added and revoked", func(t *testing.T) { testRevoke(t, c) })

	// The stages have one replica each, so they must move off the node that is cut off.
	for _, fault := range []struct {
		name       string
		begin, end func(*clustertest.Node)
	}{
		{"killed", (*clustertest.Node).Kill, (*clustertest.Node).Start},
		{"partitioned", (*clustertest.Node).Partition, (*clustertest.Node).Heal},
		{"frozen", (*clustertest.Node).Freeze, (*clustertest.Node).Thaw},
	} {
		if fault.name != "killed" && !*everyFault {
			continue
		}
		t.Run("the leader is "+fault.name, func(t *testing.T) {
			var leader *clustertest.Node
			eventually(t, "a leader", func() bool { leader = c.Leader(pipeline.JournalStream); return leader != nil })
			client := onNode(t, c, c.Nodes[(slices.Index(c.Nodes, leader)+1)%3], "default")
			mustEcho(t, client, fault.name+"-before", "before")
			fault.begin(leader)
			defer fault.end(leader)
			mustEcho(t, client, fault.name+"-during", "during")
			if kept, err := client.Wait(within(t), fault.name+"-before"); err != nil || kept.Stdout != "before\n" {
				t.Errorf("the earlier result is now %v, %v", kept, err)
			}
			eventually(t, "the audit log", func() bool {
				out, code := command(t, append([]string{"audit", "show", fault.name + "-during"}, c.Flags()...)...)
				return code == 0 && strings.Contains(out, "succeeded")
			})
		})
	}
	if *everyFault {
		t.Run("two nodes are down", func(t *testing.T) {
			client := onNode(t, c, c.Nodes[0], "default")
			c.Nodes[1].Kill()
			c.Nodes[2].Kill()
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			defer cancel()
			if result, err := client.Submit(ctx, echo("alone", "later")); err == nil && result.Status != sluicev1.Status_STATUS_ERROR {
				t.Errorf("one node answered %v", result)
			}
			c.Nodes[1].Start()
			mustEcho(t, client, "alone", "later")
		})
	}
}

func testAtRest(t *testing.T, c *clustertest.Cluster) {
	login, err := os.ReadFile(c.As("default").Credentials)
	check(t, err)
	_, password, _ := bytes.Cut(bytes.TrimSpace(login), []byte(":"))
	blocks := 0
	check(t, filepath.WalkDir(filepath.Join(c.Dir, "nodes"), func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // It may be a folder, or gone.
		if strings.Contains(path, pipeline.JournalStream) && strings.HasSuffix(path, ".blk") && len(content) > 0 {
			blocks++
		}
		if bytes.Contains(content, []byte("a plain phrase")) || bytes.Contains(content, password) {
			t.Errorf("%s can be read", path)
		}
		return nil
	}))
	if blocks < 2 {
		t.Errorf("the journal has %d files", blocks)
	}
	stranger := c.As("default")
	stranger.CAFile = ""
	if _, err := stranger.Connect("client"); err == nil || !strings.Contains(err.Error(), "--ca") {
		t.Errorf("with no authority: %v", err)
	}
	stranger.CAFile, stranger.Credentials = c.Remote.CAFile, ""
	if _, err := stranger.Connect("client"); err == nil || !strings.Contains(err.Error(), "refused the login") {
		t.Errorf("with no login: %v", err)
	}
}

// The rivals write to different subjects, under one condition, while each other's writes are being replicated.
func testRivals(t *testing.T, st *store.Store) {
	for round := range 10 {
		var won atomic.Int32
		var rivals sync.WaitGroup
		for _, step := range []string{
			pipeline.StepHeld, pipeline.StepDone, pipeline.StepDone, pipeline.StepAnalysis, pipeline.StepAdmission,
		} {
			rivals.Go(func() {
				result := &sluicev1.Result{Id: fmt.Sprint("rival-", round), Timings: new(sluicev1.Timings), Hold: &sluicev1.Hold{}}
				err := st.Journal.Commit(within(t),
					&pipeline.Execution{Entry: &sluicev1.Entry{Tenant: "unserved", Step: step, Result: result}})
				if err == nil {
					won.Add(1)
				} else if !errors.Is(err, pipeline.ErrConflict) {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		if won.Load() != 1 {
			t.Fatalf("%d writers won", won.Load())
		}
	}
}

func testRevoke(t *testing.T, c *clustertest.Cluster) {
	bystander := servertest.Connect(t, c.As("default"), "client", nats.NoReconnect())
	operator := servertest.Connect(t, c.Remote, adminapi.Admin, nats.NoReconnect())
	// This request is answered only after all the reloads.
	pending, err := bystander.SubscribeSync(nats.NewInbox())
	check(t, err)
	check(t, bystander.PublishRequest("sluice.v1.default.run", pending.Subject,
		[]byte(`{"id":"pending","command":["sleep","600"],"timeout":"10m"}`)))
	succeed(t, "cluster", "add", c.Dir, "--tenant", "acme")
	succeed(t, "cluster", "reload", c.Dir)
	kept := c.As("acme")
	var open []*nats.Conn
	for _, node := range c.Nodes {
		kept.URL = node.URL()
		open = append(open, servertest.Connect(t, kept, "client", nats.NoReconnect(), quiet))
	}
	mustEcho(t, sluice.New(open[0], "acme"), "first", "welcome")
	login, err := os.ReadFile(kept.Credentials)
	check(t, err)
	kept.Credentials = filepath.Join(t.TempDir(), "kept.login")
	check(t, os.WriteFile(kept.Credentials, login, 0o600))

	// One node is not given the new file.
	forgotten := filepath.Join(c.Nodes[2].Dir, "accounts.conf")
	before, err := os.ReadFile(forgotten)
	check(t, err)
	succeed(t, "cluster", "revoke", c.Dir, "--tenant", "acme")
	check(t, os.WriteFile(forgotten, before, 0o600))
	out, code := command(t, "cluster", "reload", c.Dir)
	if code == 0 || strings.Count(out, "still has other accounts") != 1 || !strings.Contains(out, c.Nodes[2].Name) {
		t.Errorf("exit %d: %s", code, out)
	}
	succeed(t, "cluster", "renew", c.Dir)
	succeed(t, "cluster", "reload", c.Dir)
	eventually(t, "the revoked connections to end", func() bool { return !slices.ContainsFunc(open, (*nats.Conn).IsConnected) })
	if _, err := kept.Connect("client"); err == nil || !strings.Contains(err.Error(), "refused the login") {
		t.Errorf("after revoking: %v", err)
	}
	mustEcho(t, sluice.New(bystander, "default"), "bystander", "still here")
	_, err = adminapi.New(operator).Halt(within(t), &adminv1.Target{Tenant: "default"})
	check(t, err)
	if reply, err := pending.NextMsgWithContext(within(t)); err != nil || !bytes.Contains(reply.Data, []byte(`"canceled"`)) {
		t.Errorf("the reply that was pending: %v, %v", reply, err)
	}
}
