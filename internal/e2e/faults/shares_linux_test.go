package faults

import (
	"bytes"
	"errors"
	"net/http"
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
		if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.Reasons[0].Rule == store.RuleShare {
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

	h.restart(0)
	expect(t, greedy, shell("", "true"), "denied", store.RuleShare)
	if result := expect(t, other, shell("kept", "cat note"), "succeeded", ""); result.Stdout != "saved\n" {
		t.Errorf("the session has %q", result.Stdout)
	}
}
