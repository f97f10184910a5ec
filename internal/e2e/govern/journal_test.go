package govern

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func TestCodeDoesNotRunWhileItsStartCannotBeRecorded(t *testing.T) {
	s := start(t, "")
	js, err := jetstream.New(servertest.Connect(t, broker.Remote{URL: s.URL(), DataDir: s.DataDir}, broker.Admission))
	if err != nil {
		t.Fatal(err)
	}
	info := func(name string) *jetstream.StreamInfo {
		stream, err := js.Stream(t.Context(), name)
		if err != nil {
			t.Fatal(err)
		}
		return stream.CachedInfo()
	}
	limitJournal := func(most int64) {
		config := info(pipeline.JournalStream).Config
		config.MaxMsgs, config.Discard = most, jetstream.DiscardNew
		if _, err := js.UpdateStream(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	}
	request := onHold("unrecorded")
	request.Code = "echo ran"
	s.run(request, held)
	limitJournal(int64(info(pipeline.JournalStream).State.Msgs) + 1) // Room for the approval alone.
	call(s, adminapi.Client.Approve, &adminv1.Target{Id: "unrecorded"})
	time.Sleep(time.Second) // Nothing is awaited: a longer wait only gives a fault more time to show.
	if events := info(store.EventStream).State.Msgs; events != 0 {
		t.Fatalf("the code ran, and made %d events", events)
	}
	limitJournal(-1)
	if result := s.reaches("unrecorded", succeeded); result.Stdout != "ran\n" || len(s.records(&adminv1.Filter{Kind: "started"})) != 1 {
		t.Fatal(result)
	}
}
