package intake

import (
	"container/list"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// The turns that one connection sends to a session must be numbered in that order, but the queue group gives each
// to any replica, and there to a goroutine of its own. So every replica also overhears all of them, in the order
// sent, and keeps a line for each connection and session. A call is served when it is first in its line. Its
// replica then tells the others that the line may move.

// orderTimeout is how long a line waits for another replica, which may have died.
const orderTimeout = 5 * time.Second

// orderedOperations are those that name a session and change it.
var orderedOperations = []string{"run", "submit", "close"}

type order struct {
	conn *nats.Conn
	// self tells this replica's notices from the others'.
	self    string
	notices *nats.Subscription

	mu    sync.Mutex
	lines map[string]*list.List
	// early counts the notices that came before their call was overheard.
	early map[notice]int
}

// A notice names a call alike in every replica.
type notice struct{ Line, Call string }

// A place is one call's position in its line.
type place struct {
	notice
	// element is nil once the call has left the line.
	element *list.Element
	// here says that this replica serves the call.
	here bool
	// first is closed when the call may be served.
	first chan struct{}
}

func startOrder(conn *nats.Conn) (o *order, err error) {
	o = &order{conn: conn, self: rand.Text(), lines: map[string]*list.List{}, early: map[notice]int{}}
	o.notices, err = conn.Subscribe(sessions.NumberedSubject, o.noticed)
	return o, err
}

func (o *order) close() { _ = o.notices.Unsubscribe() }

// orderedSubjects returns the subjects whose calls every replica must overhear.
func orderedSubjects() (subjects []string) {
	for _, operation := range orderedOperations {
		subjects = append(subjects, wire.Subject("*", operation))
	}
	return subjects
}

// sessionOf returns the session that a call names, or "". It is quick, since all tenants' calls pass it in turn.
func sessionOf(msg *nats.Msg) string {
	operation := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]
	if !slices.Contains(orderedOperations, operation) {
		return ""
	}
	if wire.FormatOf(contentType(msg.Header)) == wire.JSON {
		return gjson.GetBytes(msg.Data, "session").Str
	}
	var body proto.Message = (*sluicev1.Request)(nil)
	if operation == "close" {
		body = (*sluicev1.CloseRequest)(nil)
	}
	return wire.PeekString(msg.Data, body.ProtoReflect().Descriptor().Fields().ByName("session").Number())
}

// join puts a call at the end of its line, and returns nil if it has none. A call that this replica serves joins
// twice, first as overheard, and keeps that place. It must then leave, once it has its number or is refused.
func (o *order) join(msg *nats.Msg, here bool) *place {
	session := sessionOf(msg)
	if session == "" {
		return nil
	}
	n := notice{
		Line: fmt.Sprintf("%s %s %.256q", strings.Split(msg.Subject, ".")[2], rpc.Connection(msg), session),
		Call: fmt.Sprintf("%s %.256q %x", msg.Subject, msg.Reply, crc32.ChecksumIEEE(msg.Data)),
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !here && o.takeEarly(n) {
		return nil
	}
	line := o.lines[n.Line]
	if line == nil {
		line = list.New()
		o.lines[n.Line] = line
	} else if last := line.Back().Value.(*place); here && !last.here && last.notice == n {
		last.here = true
		return last
	}
	p := &place{notice: n, here: here, first: make(chan struct{})}
	p.element = line.PushBack(p)
	if line.Len() == 1 {
		o.admit(p)
	}
	return p
}

// await returns when the calls before this one have left the line. A nil place waits for nothing.
func (p *place) await() {
	if p != nil {
		<-p.first
	}
}

// leave lets the line move on, in every replica. It does nothing the second time, or for a nil place.
func (o *order) leave(p *place) {
	if p == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if p.element == nil {
		return
	}
	o.remove(p)
	// If the notice is lost, the others time out.
	_ = o.conn.Publish(sessions.NumberedSubject, []byte(o.self+"\n"+p.Line+"\n"+p.Call))
}

func (o *order) noticed(msg *nats.Msg) {
	fields := strings.Split(string(msg.Data), "\n")
	if len(fields) != 3 || fields[0] == o.self {
		return
	}
	n := notice{Line: fields[1], Call: fields[2]}
	o.mu.Lock()
	defer o.mu.Unlock()
	if line := o.lines[n.Line]; line != nil {
		for element := line.Front(); element != nil; element = element.Next() {
			if p := element.Value.(*place); !p.here && p.notice == n {
				o.remove(p)
				return
			}
		}
	}
	o.early[n]++
	time.AfterFunc(orderTimeout, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.takeEarly(n)
	})
}

func (o *order) takeEarly(n notice) bool {
	count := o.early[n]
	if count > 1 {
		o.early[n]--
	} else {
		delete(o.early, n)
	}
	return count > 0
}

// admit lets the first of a line go on. If it is another replica's, that has a limited time.
func (o *order) admit(p *place) {
	close(p.first)
	time.AfterFunc(orderTimeout, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !p.here && p.element != nil {
			o.remove(p)
		}
	})
}

func (o *order) remove(p *place) {
	line := o.lines[p.Line]
	wasFirst := line.Front() == p.element
	line.Remove(p.element)
	p.element = nil
	if line.Len() == 0 {
		delete(o.lines, p.Line)
	} else if wasFirst {
		o.admit(line.Front().Value.(*place))
	}
}
