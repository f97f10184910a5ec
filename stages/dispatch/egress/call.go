package egress

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/refusal"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress/dial"
)

// maxRecordText bounds each string of a record.
const maxRecordText = 16 << 10

// refuse says why a call did not go through. The sandbox chose part of the message.
func refuse(rule, format string, args ...any) *refusal.Error {
	return refusal.New(sluicev1.Status_STATUS_DENIED, "egress", rule, "%s", printable(fmt.Sprintf(format, args...)))
}

// printable keeps a string to one line that a terminal shows as text.
func printable(s string) string {
	if len(s) > maxRecordText {
		// Cutting could leave half of a secret, which no scanner would know.
		return fmt.Sprintf("(%d bytes of text)", len(s))
	}
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}

// asRefusal words any error for the tenant. The text of an unknown one is left
// out: it may name the operator's network, or quote a host's reply.
func asRefusal(err error) *refusal.Error {
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		return r
	}
	if errors.Is(err, dial.ErrPrivate) {
		return refuse(RuleAddress, "%v", err)
	}
	if e, ok := errors.AsType[*dial.Error](err); ok {
		return refuse(RuleUpstream, "%v", e)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refuse(RuleUpstream,
			"the host's certificate is not valid for its name, or is from an authority that is not in egress.ca_file")
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, net.ErrClosed) {
		return refuse(RuleUpstream, "the connection was closed before the call ended")
	}
	return refuse(RuleUpstream, "the connection broke, or the host gave no valid answer")
}

// A call is a [Record] in the making.
type call struct {
	session *Session
	Record
	// recorded is set once the call has been recorded, or replaced by others.
	recorded bool
	// permitted is set once policy has allowed the call.
	permitted bool
	// written is the host as the program wrote it.
	written string
}

// minKeyLabel is the length from which a label of a host name could be a key.
const minKeyLabel = 16

// respell gives long labels their letter case back. A scanner would not know a
// key in lower case, though a reader could still restore it.
func (c *call) respell(text string) string {
	for _, label := range strings.FieldsFunc(c.written, func(r rune) bool { return r == '.' || r == ':' }) {
		if len(label) >= minKeyLabel {
			text = strings.ReplaceAll(text, strings.ToLower(label), label)
		}
	}
	return text
}

// begin counts a call. Past the limit, one record stands for all the rest.
func (s *Session) begin() (*call, error) {
	c := &call{session: s, Record: Record{Call: access.Call{Kind: access.KindHTTP}}}
	n, limit := s.calls.Add(1), int64(s.exec.Grant.MaxCalls)
	if n <= limit {
		return c, nil
	}
	err := refuse(RuleLimit, "the execution has made its %d network calls; this one and all later ones are refused", limit)
	if n == limit+1 {
		c.end(err)
	}
	return c, err
}

// end records the call. It counts as allowed if it was let through, even if it
// then failed.
func (c *call) end(err error) {
	if c.recorded {
		return
	}
	c.session.recording.RLock()
	defer c.session.recording.RUnlock()
	c.recorded = true
	c.Allowed = c.permitted
	if err != nil {
		r := asRefusal(err)
		c.Allowed, c.Rule, c.Reason = c.permitted && r.Rule == RuleUpstream, r.Rule, r.Message
	}
	c.Record = c.readable()
	c.session.exec.Record(c.Record)
}

// readable returns the record with the text that the sandbox chose made fit to scan and to show.
func (c *call) readable() Record {
	r := c.Record
	for _, text := range []*string{&r.Call.Host, &r.Call.Method, &r.Call.Path, &r.Call.Repository, &r.Call.Ref.Name, &r.Reason} {
		*text = printable(c.respell(*text))
	}
	return r
}

// announce has the call audited before its host is contacted, so that a crash cannot hide it.
func (c *call) announce() error {
	c.ID = rand.Text()[:13]
	if err := c.session.exec.Announce(c.readable()); err != nil {
		return refuse(RuleAudit, "the call could not be recorded in the audit log, so it was not made")
	}
	return nil
}

// judge asks policy about the call.
func (c *call) judge(ctx context.Context) error {
	if err := c.session.spend(0); err != nil {
		return err
	}
	denials, err := c.session.exec.Judge(ctx, c.Call)
	if err != nil {
		return refuse(RulePolicy, "the egress policy could not decide, so the call is denied")
	}
	if len(denials) > 0 {
		return refuse(RulePolicy, "%s", strings.Join(denials, "; "))
	}
	c.permitted = true
	return nil
}

// errScanner refuses content that could not be scanned.
var errScanner = refuse(RuleDLP, "the content could not be scanned, so it was not sent")

// metered does work that counts as scanning.
func (s *Session) metered(ctx context.Context, work func(context.Context) error) error {
	if s.exec.Metered == nil {
		return work(ctx)
	}
	var own error
	err := s.exec.Metered(ctx, func(ctx context.Context) error {
		own = work(ctx)
		return own
	})
	if !errors.Is(err, own) {
		return errScanner
	}
	return err
}

// inspect scans content that is about to leave.
func (s *Session) inspect(ctx context.Context, destination, place string, content io.Reader) error {
	return s.inspectFile(ctx, destination, place, "", content)
}

// inspectFile is inspect for content that may be a file with a path.
func (s *Session) inspectFile(ctx context.Context, destination, place, path string, content io.Reader) error {
	verdict, err := s.exec.Inspect(ctx, destination, path, content)
	if err != nil {
		return errScanner
	}
	if !verdict.Refused {
		return nil
	}
	var classes []string
	for _, f := range verdict.Findings {
		if f.Action != "allow" {
			classes = append(classes, f.Class)
		}
	}
	if len(classes) == 0 {
		classes = []string{"content that the release policy refuses"}
	}
	return refuse(RuleDLP, "found %s in %s", strings.Join(classes, ", "), place)
}

// spend takes n bytes from the execution's allowance.
func (s *Session) spend(n int) error {
	if s.bytes.Add(int64(n)) > s.exec.Grant.MaxBytes {
		return refuse(RuleLimit, "the execution has used its %d bytes of network traffic", s.exec.Grant.MaxBytes)
	}
	return nil
}

// meter passes on what the allowance covers, and adds its size to total.
type meter struct {
	session *Session
	r       io.Reader
	total   *int64
}

func (m meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if err := m.session.spend(n); err != nil {
		return 0, err
	}
	*m.total += int64(n)
	return n, err
}
