package govern

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func TestAPushedDetectorMasksTheAuditLog(t *testing.T) {
	s := start(t, "", func(options *server.Options) { options.PolicyDir = "" })
	run := func(id, badge string) {
		request := shell(id, "true")
		request.User, request.Labels = badge, map[string]string{"badge": badge}
		s.run(request, succeeded)
	}
	run("before", "EMP-111111")
	bundle := policies.Default()
	bundle["data.yaml"] = bytes.Replace(bundle["data.yaml"], []byte("detectors: []"),
		[]byte(`detectors: [{class: employee-id, pattern: '\bEMP-\d{6}\b'}]`), 1)
	packed, err := bundle.Pack()
	if err != nil {
		t.Fatal(err)
	}
	call(s, adminapi.Client.PushPolicy, &adminv1.PolicyPush{Bundle: packed})
	run("after", "EMP-222222")

	if export := s.verify(); strings.Contains(export, "EMP-222222") || !strings.Contains(export, "EMP-111111") {
		t.Errorf("the export is %s", export)
	}
	records := s.records(&adminv1.Filter{User: "EMP-222222"})
	if len(records) == 0 {
		t.Error("the masked user is not found")
	}
	for _, record := range records {
		if record.ID != "after" || record.Labels["badge"] != "[REDACTED:employee-id]" || !strings.HasPrefix(record.User, "masked:") {
			t.Errorf("got %+v", record)
		}
	}
}
