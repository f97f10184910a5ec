package intake_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// A caller sends calls on one connection without waiting for their replies.
type caller struct {
	t       *testing.T
	conn    *nats.Conn
	replies *nats.Subscription
	format  wire.Format
}

func newCaller(t *testing.T, d *simulation.Deployment, format wire.Format) caller {
	conn := d.Connect()
	replies, err := conn.SubscribeSync(nats.NewInbox())
	if err != nil {
		t.Fatal(err)
	}
	return caller{t, conn, replies, format}
}

func (c caller) send(operation, reply string, body proto.Message) {
	data, _ := c.format.Marshal(body)
	msg := &nats.Msg{Subject: wire.Subject(broker.DefaultTenant, operation), Reply: reply, Data: data}
	msg.Header = nats.Header{"Content-Type": {string(c.format)}}
	if err := c.conn.PublishMsg(msg); err != nil {
		c.t.Fatal(err)
	}
}

func (c caller) result() *sluicev1.Result {
	c.t.Helper()
	result := new(sluicev1.Result)
	msg, err := c.replies.NextMsg(time.Hour)
	if err == nil {
		err = c.format.UnmarshalReply(msg.Data, result)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return result
}

func TestTurnsRunInTheOrderSentThroughAnyReplica(t *testing.T) {
	for replicas, format := range map[int]wire.Format{1: wire.JSON, 3: wire.Protobuf} {
		simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
			d.StartAll(simulation.NewBackend("gvisor"))
			for i := range replicas - 1 {
				d.Start(fmt.Sprint("replica-", i), []string{broker.Admission})
			}
			c := newCaller(t, d, format)
			began, want := time.Now(), ""
			for i := range 50 {
				// Calls with no reply subject can be equal in every byte. A refused one must not hold up the line.
				reply, line := []string{c.replies.Subject, ""}[i%2], fmt.Sprint(i%6)
				c.send([]string{"run", "submit", "submit"}[i%3], reply, simulation.Turn("s", "append "+line))
				c.send("submit", "", &sluicev1.Request{Session: "s", Language: "none"})
				want += line + "\n"
			}
			last := simulation.Turn("s", "cat")
			last.Id = "last"
			c.send("run", c.replies.Subject, last)
			result := c.result()
			for result.Id != "last" {
				result = c.result()
			}
			if result.Stdout != want || result.Turn != 51 {
				t.Errorf("with %d replicas, turn %d printed %q", replicas, result.Turn, result.Stdout)
			}
			if waited := time.Since(began); waited >= 5*time.Second {
				t.Errorf("with %d replicas a line timed out: the turns took %v on the fake clock", replicas, waited)
			}
		})
	}
}

func TestALineMovesOnWhenAReplicaIsSilent(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		// This member of the queue group takes calls, and never serves them.
		taken, err := d.Store.Conn.QueueSubscribeSync(wire.Subject("*", "*"), "front")
		if err != nil {
			t.Fatal(err)
		}
		natstest.Advance(0)
		c := newCaller(t, d, wire.JSON)
		const sent = 30
		for i := range sent {
			turn := simulation.Turn("s", "exit 0")
			turn.Id = fmt.Sprintf("%02d", i)
			c.send("submit", c.replies.Subject, turn)
		}
		natstest.Advance(0)
		lost, _, _ := taken.Pending()
		if lost == 0 || lost == sent {
			t.Fatalf("%d calls were lost", lost)
		}
		for turn, before := 1, ""; turn <= sent-lost; turn++ {
			result := c.result()
			if result.Id <= before {
				t.Fatalf("%s was accepted after %s", result.Id, before)
			}
			before = result.Id
		}
		if err := taken.Unsubscribe(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestResendsShareOneWaitAndCancelGetsThrough(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		c := newCaller(t, d, wire.Protobuf)
		request := simulation.Program("sleep 600")
		request.Id, request.Stdin = "large", strings.Repeat("x", 4<<20)
		const resends = 70
		for range resends {
			c.send("run", c.replies.Subject, request)
			natstest.Advance(10 * time.Millisecond)
		}
		if answered, _, _ := c.replies.Pending(); answered != 0 {
			t.Fatalf("a resend was answered: %v", c.result())
		}
		d.Run(simulation.Program("exit 0"), "succeeded")
		if result, err := d.Client.Cancel(t.Context(), "large"); err != nil || result.Status.Name() != "canceled" {
			t.Fatalf("cancel: %v, %v", result, err)
		}
		for range resends {
			if result := c.result(); result.Status.Name() != "canceled" {
				t.Fatalf("a resend got %v", result)
			}
		}
	})
}
