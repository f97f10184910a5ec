package intake

import (
	"container/list"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// The turns that one connection sends to a session must be numbered in that order, but the queue group gives each
// to any replica, and there to a goroutine of its own. So every replica also overhears all of them, in the order
// sent, and keeps a line for each connection and session. A call is served when it is first in its line. Its
// replica then tells the others that the line may move. What one connection sends to a running program is kept in order
// in the same way.

// orderTimeout is how long a line waits for another replica, which may have died.
const orderTimeout = 5 * time.Second

// An ordering says which line an operation's calls join.
type ordering struct {
	// kind and the value of a field of the body name the line.
	kind  string
	body  proto.Message
	field protoreflect.Name
	// longest is how long a call may be at the head of its line, besides orderTimeout.
	longest time.Duration
}

// orderings has the operations that change a session, or reach a program. A signal does not wait behind input that the
// program is not reading.
var orderings = map[string]ordering{
	"run":    {"session", (*sluicev1.Request)(nil), "session", 0},
	"submit": {"session", (*sluicev1.Request)(nil), "session", 0},
	"close":  {"session", (*sluicev1.CloseRequest)(nil), "session", 0},
	"input":  {"input", (*sluicev1.InputRequest)(nil), "id", startWait + workerWait},
	"resize": {"input", (*sluicev1.ResizeRequest)(nil), "id", startWait + workerWait},
	"signal": {"signal", (*sluicev1.SignalRequest)(nil), "id", startWait + workerWait},
}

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
	here    bool
	longest time.Duration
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
	for operation := range orderings {
		subjects = append(subjects, wire.Subject("*", operation))
	}
	return subjects
}

// lineOf returns the session or execution that a call names, or "". It is quick, since all tenants' calls pass it in turn.
func lineOf(msg *nats.Msg) (how ordering, name string) {
	how, ordered := orderings[msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]]
	switch {
	case !ordered:
		return how, ""
	case wire.FormatOf(contentType(msg.Header)) == wire.JSON:
		return how, gjson.GetBytes(msg.Data, string(how.field)).Str
	}
	return how, wire.PeekString(msg.Data, how.body.ProtoReflect().Descriptor().Fields().ByName(how.field).Number())
}

// join puts a call at the end of its line, and returns nil if it has none. A call that this replica serves joins
// twice, first as overheard, and keeps that place. It must then leave, once it has its number or is refused.
func (o *order) join(msg *nats.Msg, here bool) *place {
	how, name := lineOf(msg)
	if name == "" {
		return nil
	}
	n := notice{
		Line: fmt.Sprintf("%s %s %s %.256q", strings.Split(msg.Subject, ".")[2], rpc.Connection(msg), how.kind, name),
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
	p := &place{notice: n, here: here, longest: how.longest, first: make(chan struct{})}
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
	time.AfterFunc(p.longest+orderTimeout, func() {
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
