package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/pipeline"
)

// password has the characters that mean something in a NATS configuration.
const password = `$pass "word" \ #1 é`

// A login is a connection that notices what the server refuses it.
type login struct {
	*nats.Conn
	t *testing.T
}

var quiet = nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})

func logIn(t *testing.T, url, name string) login {
	t.Helper()
	return login{servertest.Connect(t, broker.Remote{URL: url}, "client", nats.UserInfo(name, password), quiet), t}
}

func (l login) refused(subject string) bool {
	check(l.t, l.Flush())
	err := l.LastError()
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `"`+subject+`"`)
}

func (l login) mayNotPublish(subjects ...string) {
	l.t.Helper()
	for _, subject := range subjects {
		check(l.t, l.Publish(subject, []byte("{}")))
		if !l.refused(subject) {
			l.t.Errorf("publishing to %s was not refused", subject)
		}
	}
}

func (l login) mayNotSubscribe(subjects ...string) {
	l.t.Helper()
	for _, subject := range subjects {
		_, err := l.SubscribeSync(subject)
		check(l.t, err)
		if !l.refused(subject) {
			l.t.Errorf("subscribing to %s was not refused", subject)
		}
	}
}

// overhear returns a function that gives the subjects of all that has reached a subscription.
func (l login) overhear(subject string) func() []string {
	sub, err := l.SubscribeSync(subject)
	check(l.t, err)
	check(l.t, l.Flush())
	return func() (heard []string) {
		check(l.t, l.Flush())
		for pending, _, _ := sub.Pending(); pending > 0; pending-- {
			msg, err := sub.NextMsg(patience)
			check(l.t, err)
			heard = append(heard, msg.Subject)
		}
		return heard
	}
}

var (
	toAnalysis = pipeline.EntrySubject(pipeline.StepAnalysis, "acme", "x")
	toDispatch = pipeline.EntrySubject(pipeline.DispatchStep("local"), "acme", "x")
	toRunning  = pipeline.EntrySubject(pipeline.StepRunning, "acme", "x")
	toDone     = pipeline.EntrySubject(pipeline.StepDone, "acme", "x")
	// inner is a sample of what no client or operator may publish to.
	inner = []string{
		toAnalysis, toDispatch, toRunning, toDone, pipeline.ScanSubject, pipeline.NoteSubject("call"),
		pipeline.SeenSubject("done", "acme", "x"),
		"sluice.event.acme.x", "sluice.v1.acme.events.x", "sluice.object.acme.x.0", "sluice.audit", "$KV.SLUICE_REGISTRY.policy.live",
		"$JS.API.INFO", "$JS.API.STREAM.CREATE.MINE", "$JS.API.STREAM.MSG.GET." + pipeline.JournalStream,
		"$SYS.REQ.SERVER.PING", "_INBOX.other",
	}
)

func TestNoGateCanBeSkipped(t *testing.T) {
	t.Parallel()
	options, file := servertest.Options(t), filepath.Join(t.TempDir(), "password")
	check(t, os.WriteFile(file, []byte(password+"\r\n"), 0o600))
	user := func(name string) config.Login { return config.Login{Name: name, PasswordFile: file} }
	options.Config.Tenants = map[string]config.Tenant{
		"acme": {Users: []config.Login{user("ada"), user("bob")}}, "globex": {Users: []config.Login{user("gus")}},
	}
	for _, role := range adminapi.Roles {
		options.Config.Operators = append(options.Config.Operators, config.Operator{Login: user("the-" + role), Role: role})
	}
	options.PolicyDir = servertest.Policy(t, softLimits)
	server := servertest.Start(t, options)
	url := server.URL()

	t.Run("a client must log in", func(t *testing.T) {
		for _, name := range []string{"", "ada", "anonymous", "sluice-admission", "sluice-owner"} {
			if _, err := nats.Connect(url, nats.UserInfo(name, "")); !errors.Is(err, nats.ErrAuthorization) {
				t.Errorf("%q with no password: %v", name, err)
			}
		}
	})
	t.Run("a client publishes its own requests only", func(t *testing.T) {
		logIn(t, url, "ada").mayNotPublish(append(slices.Clone(inner), "sluice.v1.globex.run", adminapi.Subject("approve"))...)
	})
	t.Run("the payload cannot name a tenant or a caller", func(t *testing.T) {
		for _, field := range []string{"tenant", "caller"} {
			r := ask(t, logIn(t, url, "ada").Conn, "sluice.v1.acme.run", `{"command":["true"],"`+field+`":"globex"}`)
			if r.Status != "invalid" {
				t.Errorf("%s: %+v", field, r)
			}
		}
	})
	t.Run("a header cannot name the caller", func(t *testing.T) { testCallerName(t, url) })
	t.Run("nor can a malformed one", func(t *testing.T) { testMalformedHeaders(t, url) })
	t.Run("tenants are apart", func(t *testing.T) { testTenantsApart(t, url) })
	t.Run("a reply subject aims at nothing", func(t *testing.T) { testReplySubjects(t, server) })
	t.Run("stages keep to their roles", func(t *testing.T) { testStageRoles(t, server) })
	t.Run("operators keep to their roles", func(t *testing.T) { testOperatorRoles(t, url) })
}

func testCallerName(t *testing.T, url string) {
	const forged = `{"acc":"SLUICE","user":"bob","name_tag":"bob"}`
	ada := logIn(t, url, "ada")
	for _, header := range []nats.Header{
		nil, {"Nats-Request-Info": {forged}}, {"Nats-Request-Info": {forged, forged}}, {"nats-request-info": {forged}},
		{"X-Nats-Request-Info": {forged}, "Nats-Request-Info": {forged}}, {"Nats-Request-Info": {""}},
	} {
		msg, err := ada.RequestMsgWithContext(within(t), &nats.Msg{
			Subject: "sluice.v1.acme.run", Header: header, Data: []byte(`{"command":["true"],"cpus":999}`),
		})
		check(t, err)
		var r reply
		check(t, json.Unmarshal(msg.Data, &r))
		if r.Caller != "ada" && (header == nil || r.Status != "invalid") {
			t.Errorf("with %v: %s", header, msg.Data)
		}
	}
}

func testTenantsApart(t *testing.T, url string) {
	ctx, gus := within(t), logIn(t, url, "gus")
	acme := sluice.New(logIn(t, url, "ada").Conn, "acme")
	globex := sluice.New(gus.Conn, "globex")
	stranger := logIn(t, url, "gus").overhear(">")
	colleague := logIn(t, url, "bob").overhear(">")
	object, err := acme.Upload(ctx, strings.NewReader("for acme"))
	check(t, err)
	expect(t, "succeeded")(acme.Run(ctx, python("private", "print('for acme')")))
	if heard := stranger(); len(heard) > 0 {
		t.Errorf("another tenant overheard %v", heard)
	}
	heard := colleague()
	if len(heard) == 0 ||
		slices.ContainsFunc(heard, func(subject string) bool { return !strings.HasPrefix(subject, "sluice.v1.acme.events.") }) {
		t.Errorf("a colleague should hear the tenant's events, and no request or reply: %v", heard)
	}

	for operation, body := range map[string]string{
		"get":      `{"id":"private"}`,
		"cancel":   `{"id":"private"}`,
		"replay":   `{"id":"private"}`,
		"download": `{"object":"` + object + `"}`,
	} {
		if r := ask(t, gus.Conn, "sluice.v1.globex."+operation, body); r.Status != "not_found" {
			t.Errorf("%s: %+v", operation, r)
		}
	}
	if r := ask(t, gus.Conn, "sluice.v1.globex.list", ""); len(r.Results) > 0 {
		t.Errorf("list: %+v", r)
	}
	if r := ask(t, gus.Conn, "sluice.v1.globex.run",
		`{"command":["cat","x"],"files":[{"path":"x","object":"`+object+`"}]}`); r.Status != "invalid" {
		t.Errorf("another tenant's object as a file: %+v", r)
	}
	if result := expect(t, "succeeded")(globex.Run(ctx, python("private", "print('for globex')"))); result.Stdout != "for globex\n" {
		t.Errorf("the same id in another tenant gave %q", result.Stdout)
	}
}

func testReplySubjects(t *testing.T, server *servertest.Server) {
	owner, err := server.Embedded().Connect(broker.Owner)
	check(t, err)
	defer owner.Close()
	ada := logIn(t, server.URL(), "ada")
	for _, target := range []string{
		toDispatch, pipeline.ScanSubject, "sluice.event.acme.x", "sluice.v1.acme.events.x", "sluice.v1.globex.events.x",
		"sluice.v1.globex.run", "$KV.SLUICE_REGISTRY.policy.live",
	} {
		bystanders := []func() []string{
			login{owner, t}.overhear(target), logIn(t, server.URL(), "bob").overhear(target),
			logIn(t, server.URL(), "gus").overhear(target),
		}
		own, err := ada.SubscribeSync(target)
		check(t, err)
		check(t, ada.PublishRequest("sluice.v1.acme.get", target, []byte(`{"id":"x"}`)))
		_, err = own.NextMsg(patience)
		check(t, err)
		for i, heard := range bystanders {
			if got := heard(); len(got) > 0 {
				t.Errorf("a reply aimed at %s reached bystander %d", target, i)
			}
		}
	}

	// A reply aimed at the client's own operation must not be served, since it
	// would be served in the name of the stage that sent it.
	notes := login{owner, t}.overhear(pipeline.NoteSubject("refused"))
	own, err := ada.SubscribeSync("sluice.v1.acme.submit")
	check(t, err)
	check(t, ada.PublishRequest("sluice.v1.acme.get", own.Subject, []byte(`{"id":"x"}`)))
	_, err = own.NextMsg(patience)
	check(t, err)
	for range 3 {
		ask(t, ada.Conn, "sluice.v1.acme.run", "{")
	}
	if got := notes(); len(got) != 3 {
		t.Errorf("%d requests were refused, and the client sent 3", len(got))
	}
}

func testStageRoles(t *testing.T, server *servertest.Server) {
	admissionOnly := []string{
		toAnalysis, pipeline.EntrySubject(pipeline.StepAdmission, "acme", "x"), "$KV.SLUICE_REGISTRY.policy.live",
		"$KV.SLUICE_QUOTAS.x", "sluice.blob.policy.x.0",
		"sluice.audit", "$JS.API.STREAM.PURGE.MISSING", "sluice.v1.acme.events.x",
	}
	worker := "$KV.SLUICE_WORKERS.x"
	for stage, others := range map[string][]string{
		broker.Admission: {pipeline.ScanSubject, "sluice.event.acme.x", worker},
		broker.Analysis:  append([]string{toRunning, pipeline.ScanSubject, "sluice.event.acme.x", worker}, admissionOnly...),
		broker.Dispatch:  append([]string{"sluice.event.acme.x"}, admissionOnly...),
		broker.DLP: append([]string{
			toDispatch, toRunning, toDone, worker, "$JS.API.STREAM.MSG.GET." + pipeline.JournalStream,
		}, admissionOnly...),
	} {
		t.Run(stage, func(t *testing.T) {
			role := login{servertest.Connect(t, broker.Remote{URL: server.URL(), DataDir: server.DataDir}, stage, quiet), t}
			role.mayNotPublish(append(others, "sluice.v1.acme.run",
				adminapi.Subject("approve"), pipeline.SeenSubject("done", "acme", "x"))...)
			for _, other := range broker.Stages {
				if other != stage {
					role.mayNotSubscribe("_INBOX_" + other + ".>")
				}
			}
			if stage != broker.DLP {
				role.mayNotSubscribe(pipeline.ScanSubject)
			}
			if stage != broker.Admission {
				role.mayNotSubscribe("sluice.v1.acme.run", adminapi.Subject("approve"))
			}
		})
	}
}

func testOperatorRoles(t *testing.T, url string) {
	operations := []string{
		"approvals", "approve", "reject", "audit-search", "audit-export", "usage", "status", "policy-push", "plugin-push",
		"rollback", "halt", "purge",
	}
	for role, allowed := range map[string][]string{
		adminapi.Admin: operations, adminapi.Approver: operations[:3], adminapi.Auditor: operations[3:7],
	} {
		operator := logIn(t, url, "the-"+role)
		operator.mayNotPublish(append(slices.Clone(inner), "sluice.v1.acme.run", adminapi.HeldSubject("acme"))...)
		operator.mayNotPublish(adminapi.RoleSubject(adminapi.Admin, "halt"), adminapi.RoleSubject(adminapi.Approver, "approve"))
		for _, operation := range operations {
			// The body is broken, so that an operation that is reached does nothing.
			reply, err := operator.RequestWithContext(within(t), adminapi.Subject(operation), []byte("{"))
			if want := slices.Contains(allowed, operation); err != nil || want == bytes.Contains(reply.Data, []byte(`"forbidden":true`)) {
				t.Errorf("%s sent %s: allowed should be %v, and the error is %v", role, operation, want, err)
			}
		}
	}
}
