package dlp_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dlp"
)

// startReplica starts the stage as a process of its own, and returns its link.
func startReplica(t *testing.T, st *storetest.Store) *natstest.Link {
	own := st.Join()
	stop, err := dlp.Start(t.Context(), dlp.Config{Store: own.Store, Policies: policy.NewCache(own.Store), Log: storetest.Log(t)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	natstest.Advance(0)
	return own.Link
}

func ask(conn *nats.Conn, request *innerv1.ScanRequest) (*innerv1.ScanResponse, error) {
	data, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	msg, err := conn.Request(pipeline.ScanSubject, data, 10*time.Second)
	if err != nil {
		return nil, err
	}
	response := new(innerv1.ScanResponse)
	return response, proto.Unmarshal(msg.Data, response)
}

func TestOutputIsPublishedOnceThoughRepliesAreLostAndTheReplicaChanges(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		token := "ghp" + "_" + "k7Qm2Xv9Lp4Rt8Zw3Nb6" + "Hc1Yd5Fg0Js7Ua2E"
		request := &innerv1.ScanRequest{
			Tenant: storetest.Tenant, Id: "x", PolicyRevision: storetest.SetPolicy(t, st.Store, ""), Destination: "stdout",
			Data: []byte("key " + token + "\n"), Final: true, Event: &innerv1.EventPosition{Attempt: 1},
		}
		first := startReplica(t, st)
		first.DropNextAck("sluice.event.")
		st.Link.DropNextAck(pipeline.ScanSubject)
		if _, err := ask(st.Conn, request); !errors.Is(err, nats.ErrTimeout) {
			t.Fatalf("the reply should have been lost: %v", err)
		}

		first.Cut()
		startReplica(t, st)
		response, err := ask(st.Conn, request)
		if err != nil || response.Error != "" || response.Event.LastSeq != 1 {
			t.Fatalf("got %v, %v", response, err)
		}
		var published []string
		err = st.Events.Each(t.Context(), storetest.Tenant, "x", 1, func(event *sluicev1.Event) bool {
			published = append(published, string(event.Data))
			return true
		})
		if err != nil || len(published) != 1 || !strings.HasPrefix(published[0], "key [REDACTED:") ||
			published[0] != string(response.Released) {
			t.Errorf("published %q, and released %q: %v", published, response.Released, err)
		}
	})
}

func TestNothingIsReleasedUnderAPolicyThatCannotBeLoaded(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		startReplica(t, st)
		response, err := ask(st.Conn, &innerv1.ScanRequest{
			Tenant: storetest.Tenant, Id: "x", PolicyRevision: "sha256:missing", Destination: "stdout", Data: []byte("text\n"), Final: true,
		})
		if err != nil || !response.Temporary || len(response.Released) > 0 {
			t.Errorf("got %v, %v", response, err)
		}
	})
}
