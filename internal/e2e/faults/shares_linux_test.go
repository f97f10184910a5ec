package faults

import (
	"bytes"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/store"
)

func TestNoTenantCanTakeTheStore(t *testing.T) {
	t.Parallel()
	h := newHost(t, newWitness(t))
	greedy, other := h.login("greedy"), h.login("default")
	expect(t, other, shell("kept", "echo saved > note"), "succeeded", "")

	content := bytes.Repeat([]byte("x"), 1<<20)
	var uploads []string
	for {
		object, err := greedy.Upload(t.Context(), bytes.NewReader(content))
		if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.Reasons[0].Rule == store.RuleShare && refused.RetryAfter > 0 {
			break
		}
		check(t, err)
		uploads = append(uploads, object)
	}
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
