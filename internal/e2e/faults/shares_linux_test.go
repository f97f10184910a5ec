package faults

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

var content = bytes.Repeat([]byte("x"), 1<<20)

// uploadUntilRefused uploads a megabyte at a time until the tenant has its share, and returns the objects.
func uploadUntilRefused(t *testing.T, client *sluice.Client) (objects []string) {
	for len(objects) < diskSize>>20 {
		object, err := client.Upload(t.Context(), bytes.NewReader(content))
		if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.Reasons[0].Rule == store.RuleShare && refused.RetryAfter > 0 {
			return objects
		}
		check(t, err)
		objects = append(objects, object)
	}
	t.Fatal("no upload was refused")
	return nil
}

func TestOnAClusterTheNodesLimitsAreKept(t *testing.T) {
	testenv.FullOnly(t, "starts a cluster")
	t.Parallel()
	const limit = 32 << 20
	cluster := clustertest.New(t, broker.Login{Name: "greedy", Tenant: "greedy"})
	for _, node := range cluster.Nodes {
		path := filepath.Join(node.Dir, "nats.conf")
		settings, err := os.ReadFile(path)
		check(t, err)
		settings = bytes.Replace(settings, []byte("jetstream {"), fmt.Appendf(nil, "jetstream {\n  max_file_store: %d", limit), 1)
		check(t, os.WriteFile(path, settings, 0o600))
		node.Start()
	}
	h := &host{site: &site{Cluster: cluster, t: t, dir: t.TempDir()}}
	h.server = &process{t: t, log: h.path("server.log"), args: append(h.Flags(), "--stages", "admission", "--data", h.path("data"), "--json")}
	h.stages = map[string][]*process{broker.Admission: {h.server}}
	t.Cleanup(h.stop)
	h.server.start()

	if uploaded := len(uploadUntilRefused(t, h.login("greedy"))) * len(content); uploaded < limit/2 || uploaded > limit*3/4 {
		t.Errorf("the tenant could upload %d bytes, of a limit of %d", uploaded, limit)
	}
	if result, err := h.login("default").Submit(t.Context(), shell("", "true")); err != nil || result.Status.Name() != "accepted" {
		t.Errorf("another tenant gets %v, %v", result, err)
	}
}

func TestNoTenantCanTakeTheStore(t *testing.T) {
	t.Parallel()
	h := newHost(t, newWitness(t))
	greedy, other := h.login("greedy"), h.login("default")
	expect(t, other, shell("kept", "echo saved > note"), "succeeded", "")

	uploads := uploadUntilRefused(t, greedy)
	if uploaded := len(uploads) * len(content); uploaded < diskSize*2/3 {
		t.Errorf("a tenant alone could upload only %d of %d bytes", uploaded, diskSize)
	}

	// What its programs produce counts too.
	producing := shell("", "yes | head -c 8000000 > large")
	producing.Artifacts = []string{"large"}
	if result := expect(t, greedy, producing, "succeeded", ""); !strings.Contains(result.Artifacts[0].GetWithheld(), "its share") {
		t.Errorf("the artifact is %v", result.Artifacts[0])
	}
	expect(t, greedy, shell("", "yes | head -c 8000000"), "output_limit", store.RuleShare)
	expect(t, greedy, shell("", "true"), "denied", store.RuleShare)

	// Nor can it grow the audit log by being refused.
	for range 100 {
		expect(t, greedy, shell("", "true"), "denied", store.RuleShare)
	}
	if records := bytes.Count(h.sluice(t, "audit", "export"), []byte(`"outcome":"`+store.RuleShare)); records == 0 || records > 30 {
		t.Errorf("the audit log has %d refusals", records)
	}

	h.awaitProbe("/readyz", http.StatusOK, "ready")
	_, err := other.Upload(t.Context(), bytes.NewReader(content))
	check(t, err)
	expect(t, other, shell("", "true"), "succeeded", "")
	h.sluice(t, "halt", "greedy")
	if status := h.sluice(t, "status"); !regexp.MustCompile(`tenant greedy .* at its share`).Match(status) {
		t.Errorf("the status is:\n%s", status)
	}
	h.awaitProbe("/metrics", http.StatusOK, `sluice_storage_tenant_bytes{tenant="greedy"}`)

	h.restart(0)
	expect(t, greedy, shell("", "true"), "denied", store.RuleShare)
	if result := expect(t, other, shell("kept", "cat note"), "succeeded", ""); result.Stdout != "saved\n" {
		t.Errorf("the session has %q", result.Stdout)
	}

	// It can make room for itself.
	if listed, err := greedy.Objects(t.Context()); err != nil || len(listed) != len(uploads) {
		t.Errorf("%d objects are listed, of %d: %v", len(listed), len(uploads), err)
	}
	for _, object := range uploads[:len(uploads)/3] {
		_, err := greedy.Delete(t.Context(), object)
		check(t, err)
	}
	_, err = greedy.Upload(t.Context(), bytes.NewReader(content))
	check(t, err)
	expect(t, greedy, shell("", "true"), "succeeded", "")
}
