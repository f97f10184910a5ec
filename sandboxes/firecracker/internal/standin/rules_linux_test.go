package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestTheRulesRefuseWrongCalls(t *testing.T) {
	for call, want := range map[string]string{
		`fresh PUT /network-interfaces/eth0 {}`:                                           "no route",
		`fresh POST /vsock {"guest_cid":3,"uds_path":"v"}`:                                "no route",
		`fresh PUT /vsock {"guest_cid":2,"uds_path":"v"}`:                                 "guest_cid cannot be",
		`fresh PUT /vsock {"guest_cid":3,"uds_path":"v","vsock_id":"a"}`:                  "vsock_id cannot be",
		`running PUT /vsock {"guest_cid":3,"uds_path":"v"}`:                               "not allowed while",
		`fresh PUT /machine-config {"vcpu_count":0.5,"mem_size_mib":128}`:                 "vcpu_count cannot be",
		`fresh PUT /machine-config {"vcpu_count":1}`:                                      "mem_size_mib is missing",
		`fresh PUT /drives/a {"drive_id":"b"}`:                                            "the path names",
		`running PUT /snapshot/create {"snapshot_path":"s","mem_file_path":"m"}`:          "not allowed while",
		`fresh PUT /snapshot/load {"snapshot_path":"s","mem_backend":{"backend_type":1}}`: "mem_backend cannot be",
		`configured PUT /snapshot/load {}`:                                                "not allowed while",
	} {
		parts := strings.Fields(call)
		var b body
		if err := json.Unmarshal([]byte(parts[3]), &b); err != nil {
			t.Fatal(err)
		}
		if _, err := checkCall(parts[1], parts[2], phase(parts[0]), b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", call, err, want)
		}
	}
}
