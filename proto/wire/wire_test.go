package wire_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

var spellings = map[string]string{
	``:                                       `{}`,
	"\uFEFF{\r\n\"code\": \"a\\r\\n\"}\r\n":  `{"code":"a\u000d\n"}`,
	`{"code":null,"args":null,"retry":true}`: `{"retry":true}`,
	`{"timeout":1.5}`:                        `{"timeout":"1.5s"}`,
	`{"timeout":"30"}`:                       `{"timeout":"30s"}`,
	`{"timeout":"1m 30s"}`:                   `{"timeout":"90s"}`,
	`{"memory_mb":512.0,"cpus":0.5}`:         `{"memory_mb":512,"cpus":0.5}`,
	`{"stdin_base64":"-_8"}`:                 `{"stdin_base64":"+/8="}`,
	`{"env":{"b":"\u001b\u009b","a":"€"}}`:   `{"env":{"a":"€","b":"\u001b\u009b"}}`,
	`{"files":[{"text":""},{"mode":"755"},{"mode":755},{"mode":493}]}`: `{"files":[{"text":""},{"mode":"0755"},{"mode":"0755"},{"mode":"0755"}]}`,
}

func TestSpellingsOfARequest(t *testing.T) {
	for text, want := range spellings {
		request := new(sluicev1.Request)
		err := wire.JSON.Unmarshal([]byte(text), request)
		if got, _ := wire.JSON.Marshal(request); err != nil || string(got) != want {
			t.Errorf("%s became %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestAResultAlwaysHasItsMainFields(t *testing.T) {
	const want = `{"id":"","status":"out_of_memory","exit_code":0,"stdout":"","stderr":"","truncated":false,"backend":"","reasons":[],` +
		`"findings":[],"redactions":[],"policy_revision":"","grant":{"output_bytes":1099511627776}}`
	got, err := wire.JSON.Marshal(&sluicev1.Result{
		Status: sluicev1.Status_STATUS_OUT_OF_MEMORY, Grant: &sluicev1.Grant{OutputBytes: 1 << 40},
	})
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOnlyAReplyMayHaveUnknownFields(t *testing.T) {
	for format, data := range map[wire.Format]string{
		wire.JSON: `{"repo":{"newer":{"a":[1]}},"id":"x"}`, wire.Protobuf: "\x0a\x01x\xaa\x01\x03\xf8\x07\x01",
	} {
		m := new(sluicev1.Request)
		if err := format.UnmarshalReply([]byte(data), m); err != nil || m.Id != "x" {
			t.Errorf("%s as a reply: %v, %v", format, m, err)
		}
		if format.Unmarshal([]byte(data), new(sluicev1.Request)) == nil {
			t.Errorf("%s as a request was taken", format)
		}
	}
}

func TestAFloodOfEmptyItemsIsRefused(t *testing.T) {
	for format, data := range map[wire.Format]string{
		wire.JSON:     `{"files":[{}` + strings.Repeat(",{}", 100_000) + `]}`,
		wire.Protobuf: strings.Repeat("\x4a\x00", 100_001),
	} {
		err := format.Unmarshal([]byte(data), new(sluicev1.Request))
		if err == nil || !strings.Contains(err.Error(), "more than 100000 items") {
			t.Errorf("%s: %v", format, err)
		}
	}
}

// FuzzJSON checks that what is read can be written as valid JSON, and read back the same.
func FuzzJSON(f *testing.F) {
	for text := range spellings {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, second := new(sluicev1.Request), new(sluicev1.Request)
		if err := wire.JSON.Unmarshal(data, first); err != nil {
			if strings.ContainsAny(err.Error(), "\x00\x1b\r\n") {
				t.Fatalf("the error holds a control character: %q", err)
			}
			return
		}
		written, err := wire.JSON.Marshal(first)
		if err != nil || !json.Valid(written) || bytes.ContainsRune(written, 0x1b) {
			t.Fatalf("wrote %q, %v", written, err)
		}
		if err := wire.JSON.Unmarshal(written, second); err != nil && first.Timeout == nil {
			t.Fatalf("cannot read %s: %v", written, err)
		} else if err == nil {
			// A duration is written as a float, which rounds a long one.
			first.Timeout, second.Timeout = nil, nil
			if !proto.Equal(first, second) {
				t.Fatalf("%v came back as %v", first, second)
			}
		}
	})
}
