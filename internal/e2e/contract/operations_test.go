package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestTheSubjectsOfAnUnconfiguredServer(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.PolicyDir = servertest.Policy(t, map[string]string{"unanalyzed.rego": unanalyzedPolicy})
	options.Config.MaxUploadMB = 2
	server := servertest.Start(t, options)
	t.Run("JSON", func(t *testing.T) { testJSON(t, server.Conn) })
	t.Run("protobuf", func(t *testing.T) { testProtobuf(t, server.Conn) })
	t.Run("bad input", func(t *testing.T) { testBadInput(t, server.Conn) })
	t.Run("events", func(t *testing.T) { testEvents(t, server.Conn) })
	t.Run("list", func(t *testing.T) { testList(t, server.Client) })
	t.Run("a sealed object never changes", func(t *testing.T) { testSeal(t, server) })
	t.Run("what runs is what was judged", func(t *testing.T) { testWhatRunsIsWhatWasJudged(t, server.Client) })
	t.Run("uploads have a budget", func(t *testing.T) {
		_, err := server.Client.Upload(within(t), bytes.NewReader(make([]byte, 3<<20)))
		if err == nil || !strings.Contains(err.Error(), "max_upload_mb") {
			t.Error(err)
		}
	})
	t.Run("an anonymous client has a client's rights", func(t *testing.T) {
		anonymous := login{servertest.Connect(t, broker.Remote{URL: server.URL()}, "client", quiet), t}
		anonymous.mayNotPublish(append(slices.Clone(inner), "sluice.v1.acme.run",
			"sluice.v1.default.events.x", "sluice.admin.v1.status")...)
	})
}

func testJSON(t *testing.T, conn *nats.Conn) {
	msg, err := conn.RequestWithContext(within(t), subject("run"),
		[]byte("\uFEFF{\"id\": \"json\",\r\n\"language\": \"PY\", \"code\": \"print(6 * 7)\", \"timeout\": 120}\r\n"))
	check(t, err)
	var got map[string]any
	check(t, json.Unmarshal(msg.Data, &got))
	for field, want := range map[string]any{
		"id": "json", "status": "succeeded", "exit_code": 0.0, "stdout": "42\n", "stderr": "", "truncated": false, "backend": "local",
		"reasons": []any{}, "findings": []any{}, "redactions": []any{}, "caller": "anonymous",
	} {
		if !reflect.DeepEqual(got[field], want) {
			t.Errorf("%s is %#v, want %#v", field, got[field], want)
		}
	}

	msg, err = conn.RequestWithContext(within(t), subject("submit"),
		[]byte(`{"id":"later","language":"python","code":"print('€' * 100000); exit(3)"}`))
	check(t, err)
	if string(msg.Data) != `{"id":"later","status":"accepted"}` {
		t.Errorf("submit: %s", msg.Data)
	}
	if r := ask(t, conn, subject("get"), `{"id":"later","wait":"3m"}`); r.Status != "failed" ||
		!r.Truncated || r.Stdout != strings.Repeat("€", (256<<10)/3) {
		t.Errorf("get: %s, truncated %v, %d bytes", r.Status, r.Truncated, len(r.Stdout))
	}
	if r := ask(t, conn, subject("get"), `{"id":"never"}`); r.Status != "not_found" || r.ID != "never" {
		t.Errorf("get: %+v", r)
	}
	if r := ask(t, conn, subject("run"), `{"command":["true"],"memory_mb":100000}`); r.Status != "denied" ||
		!strings.Contains(r.Reasons[0].Message, "8192") {
		t.Errorf("past the ceiling: %+v", r)
	}
}

func testProtobuf(t *testing.T, conn *nats.Conn) {
	valid, err := proto.Marshal(python("", "print(6 * 7)"))
	check(t, err)
	for body, want := range map[string]string{string(valid): "succeeded", string(valid) + "\xf8\x07\x01": "invalid", "{}": "invalid"} {
		msg, err := conn.RequestMsgWithContext(within(t), &nats.Msg{
			Subject: subject("run"),
			Data:    []byte(body),
			Header:  nats.Header{"content-type": {"application/x-protobuf"}},
		})
		check(t, err)
		result := new(sluice.Result)
		expect(t, want)(result, proto.Unmarshal(msg.Data, result))
		if msg.Header.Get("Content-Type") != "application/protobuf" {
			t.Errorf("the reply's header is %v", msg.Header)
		}
	}
}

type event struct {
	Seq, Attempt, Offset int
	Type, Stream, Status string
	Data                 []byte
}

func testEvents(t *testing.T, conn *nats.Conn) {
	sub, err := conn.SubscribeSync(subject("events.live"))
	check(t, err)
	ask(t, conn, subject("submit"),
		`{"id":"live","language":"python","timeout":"10m","code":"import os, time\nos.write(1, b'a\\xff\\n')\nos.write(2, b'b\\n')\ntime.sleep(600)"}`)
	var live []event
	streams := map[string]string{}
	for canceled := false; len(live) == 0 || live[len(live)-1].Type != "end"; {
		msg, err := sub.NextMsg(patience)
		check(t, err)
		var e event
		check(t, json.Unmarshal(msg.Data, &e))
		if e.Seq != len(live)+1 || e.Attempt != 1 || e.Offset != len(streams[e.Stream]) {
			t.Fatalf("%s follows %v", msg.Data, live)
		}
		live, streams[e.Stream] = append(live, e), streams[e.Stream]+string(e.Data)
		// The program never ends by itself, so this output came while it ran.
		if streams["stdout"] == "a\xff\n" && streams["stderr"] == "b\n" && !canceled {
			if r := ask(t, conn, subject("get"), `{"id":"live"}`); r.Status != "running" || r.Stdout != "a\uFFFD\n" {
				t.Errorf("get while it runs: %+v", r)
			}
			ask(t, conn, subject("cancel"), `{"id":"live"}`)
			canceled = true
		}
	}
	if end := live[len(live)-1]; end.Status != "canceled" {
		t.Errorf("the last event is %+v", end)
	}
	for from := 1; from <= len(live)+1; from++ {
		msg, err := conn.RequestWithContext(within(t), subject("replay"), fmt.Appendf(nil, `{"id":"live","from":%d}`, from))
		check(t, err)
		var page struct {
			Events []event
			Done   bool
		}
		check(t, json.Unmarshal(msg.Data, &page))
		if !page.Done || !reflect.DeepEqual(page.Events, live[from-1:]) {
			t.Errorf("replay from %d is %s, and live was %v", from, msg.Data, live)
		}
	}
}

func testList(t *testing.T, client *sluice.Client) {
	ctx, labels := within(t), map[string]string{"suite": "list"}
	var want []string
	for i := range 7 {
		request := &sluice.Request{
			Id:      fmt.Sprint("listed-", i),
			Command: []string{"true"},
			Cpus:    999,
			Labels:  labels,
			User:    fmt.Sprint("user-", i%2),
		}
		expect(t, "denied")(client.Run(ctx, request))
		want = slices.Insert(want, 0, request.Id)
	}
	pages := func(request *sluicev1.ListRequest) (ids []string, count int) {
		for request.Labels = labels; count == 0 || request.Cursor != ""; count++ {
			page, err := client.List(ctx, request)
			check(t, err)
			for _, result := range page.Results {
				ids = append(ids, result.Id)
			}
			request.Cursor = page.Cursor
		}
		return ids, count
	}
	if got, count := pages(&sluicev1.ListRequest{Limit: 3, Status: sluicev1.Status_STATUS_DENIED}); !slices.Equal(got, want) || count != 3 {
		t.Errorf("%d pages: %v", count, got)
	}
	if got, _ := pages(&sluicev1.ListRequest{User: "user-1"}); !slices.Equal(got, []string{"listed-5", "listed-3", "listed-1"}) {
		t.Errorf("by user: %v", got)
	}
	if got, _ := pages(&sluicev1.ListRequest{Status: sluicev1.Status_STATUS_SUCCEEDED}); len(got) > 0 {
		t.Errorf("by status: %v", got)
	}
}

func testSeal(t *testing.T, server *servertest.Server) {
	object, err := server.Client.Upload(within(t), strings.NewReader("abc"))
	check(t, err)
	for chunk, want := range map[string]string{
		`"offset":3`: "", `"data":"YWJj"`: "invalid", `"data":"eHl6"`: "invalid", `"offset":3,"data":"eHl6"`: "invalid",
	} {
		if r := ask(t, server.Conn, subject("upload"), `{"last":true,"object":"`+object+`",`+chunk+`}`); r.Status != want {
			t.Errorf("%s: %+v", chunk, r)
		}
	}
	var got bytes.Buffer
	if err := server.Client.Download(within(t), object, &got); err != nil || got.String() != "abc" {
		t.Errorf("the object is now %q, %v", got.String(), err)
	}
}

func testObjects(t *testing.T, client *sluice.Client) {
	ctx := within(t)
	for _, size := range []int{0, 1 << 20, 3_000_001} {
		content := bytes.Repeat([]byte("plain words\n"), size/12+1)[:size]
		object, err := client.Upload(ctx, bytes.NewReader(content))
		check(t, err)
		result := expect(t, "succeeded")(client.Run(ctx, &sluice.Request{
			Command: []string{"cp", "in.txt", "out.txt"}, Artifacts: []string{"out.*"},
			Files: []*sluicev1.File{{Path: "in.txt", Content: &sluicev1.File_Object{Object: object}}},
		}))
		got := bytes.NewBuffer(result.Artifacts[0].GetBase64())
		if size > 0 {
			check(t, client.Download(ctx, result.Artifacts[0].GetObject(), got))
		}
		if !bytes.Equal(got.Bytes(), content) {
			t.Errorf("%d bytes went in, and %d other bytes came out", size, got.Len())
		}
	}
	var refusal *sluice.Refusal
	if err := client.Download(ctx, "missing", new(bytes.Buffer)); !errors.As(err, &refusal) ||
		refusal.Status != sluicev1.Status_STATUS_NOT_FOUND {
		t.Errorf("a missing object: %v", err)
	}
}
