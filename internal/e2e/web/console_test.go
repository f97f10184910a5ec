package web_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/browsertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

// A desk is a server, and the browser that its operators share.
type desk struct {
	*servertest.Server
	browser *browsertest.Browser
}

func TestConsole(t *testing.T) {
	t.Parallel()
	d := desk{scene(t), browsertest.Start(t)}
	lacks(t, d.ConsoleURL(), "link")
	// Each builds on what those before it left.
	t.Run("roles", d.roles)
	t.Run("executions", d.executions)
	t.Run("auditor", d.auditor)
	t.Run("approvals", d.approvals)
	t.Run("policy", d.policy)
	t.Run("signing out", d.signingOut)
}

// signIn uses the keyboard alone. The page must have logged no error when the test ends.
func (d desk) signIn(t *testing.T, name, path string) *browsertest.Page {
	t.Helper()
	page := d.browser.Open(t, d.ConsoleURL()+path)
	page.Await("h1", "Sign in")
	page.Press(name + "\t" + password + "\r")
	page.Await(".who", name)
	t.Cleanup(func() { wantNoProblems(t, page) })
	return page
}

// session signs in as a page's script does.
func (d desk) session(t *testing.T, name string) caller {
	t.Helper()
	reply := as(d.Server, "").want(t, "POST /console/api/sign-in", encode(t, object{"name": name, "password": password}), http.StatusOK)
	return as(d.Server, "").with("Authorization", fmt.Sprint("Bearer ", decode(t, reply)["token"]))
}

func (d desk) roles(t *testing.T) {
	for name, forbidden := range map[string][]string{
		"security": {
			"executions", "inspect", "audit-search", "usage", "status", "list", "policy-get", "policy-check", "policy-push",
			"rollback", "remove",
		},
		"compliance": {
			"inspect", "approvals", "review", "approve", "reject", "policy-check", "policy-eval", "policy-replay",
			"policy-push", "rollback", "remove",
		},
	} {
		operator := d.session(t, name)
		for _, operation := range forbidden {
			operator.want(t, "POST /console/api/"+operation, `{"id": "rotate-keys"}`, http.StatusForbidden, "may not do this")
		}
	}
	stranger := as(d.Server, "")
	stranger.want(t, "POST /console/api/sign-in",
		encode(t, object{"name": "build", "password": password}), http.StatusForbidden, "not an operator")
	stranger.want(t, "POST /console/api/sign-in", `{"name": "platform", "password": "x"}`, http.StatusUnauthorized)
	d.session(t, "build+approver").want(t, "POST /console/api/approve", `{"id": "settle-batch"}`, http.StatusBadRequest, "someone else")

	platform := d.session(t, "platform")
	platform.want(t, "POST /console/api/policy-check", `{"files": {"notes.txt": "x"}}`, http.StatusBadRequest, "would be left out")
	files := decode(t, platform.want(t, "POST /console/api/policy-get", "{}", http.StatusOK))["files"]
	platform.want(t, "POST /console/api/policy-push",
		encode(t, object{"files": files, "replaces": "sha256:stale"}), http.StatusBadRequest, "meanwhile")
	first := decode(t, platform.want(t, "POST /console/api/executions", `{"limit": 7}`, http.StatusOK, "daily-refunds"))
	lacks(t, platform.want(t, "POST /console/api/executions", encode(t, object{"before": first["next"]}), http.StatusOK, "fit-model-7"),
		"fit-model-8", `"next"`)
}

func (d desk) executions(t *testing.T) {
	page := d.signIn(t, "platform", "")
	page.Await("tbody", "daily-refunds")
	as(d.Server, "build").want(t, "POST /v1/submit",
		`{"id": "watch-logs", "language": "bash", "code": "echo following the log.; sleep 600", "timeout": "20m"}`, http.StatusOK)
	page.Await("tbody tr:first-child", "running")
	page.Await(".tiles", "Running now\n1")
	shoot(t, page, "executions")
	page.Press("j\r")
	page.Await("main", "As released by DLP\nfollowing the log.")
	page.Press("6")
	for _, want := range []string{"held", "running", "worker-1", "local"} {
		page.Await("tbody", want)
	}
	shoot(t, page, "workers")
	as(d.Server, "build").want(t, "POST /v1/cancel", `{"id": "watch-logs"}`, http.StatusOK)

	page.Go(d.ConsoleURL() + "#/executions?status=denied")
	page.Await("tbody", "scrape-prices")
	lacks(t, page.Text("tbody"), "daily-refunds")
	contains(t, fmt.Sprint(page.Eval(`[...document.querySelectorAll(".marks")].map(e => e.title)`)),
		"Admission: denied, Analysis: not reached", "Admission: passed, Analysis: denied")
	page.Press("/nothing")
	page.Await("main", "No execution matches")

	page.Go(d.ConsoleURL() + "#/executions/acme/daily-refunds")
	page.Await(".listing mark", "[REDACTED:")
	contains(t, page.Text(".gates"), "1 host", "exit code 0", "1 masked")
	contains(t, page.Text(".line:has(+ .finding)"), "subprocess.run")
	contains(t, page.Text("table"), "/rates/eur", "allowed")
	lacks(t, page.Text("main"), "4539")
	shoot(t, page, "execution")
	page.Go(d.ConsoleURL() + "#/executions/acme/install-helper")
	page.Await(".line:has(+ .finding.bad)", "rm -rf")
	shoot(t, page, "denied")

	page.Go(d.ConsoleURL() + "#/executions/acme/markup")
	page.Await(".listing", "<img src=x onerror=alert(1)>U+001B[2JU+202E")
	contains(t, page.Text(".heading"), "<b>ticket-4471</b>")
	if n := page.Eval(`document.querySelectorAll("main img, main b").length`); n != 0.0 {
		t.Errorf("text became %v elements", n)
	}
	foreign := page.Eval(
		`performance.getEntriesByType("resource").filter(e => !e.name.startsWith(location.origin + "/console/")).map(e => e.name).join()`)
	if foreign != "" {
		t.Errorf("the page loaded %v", foreign)
	}
	page.Go(d.ConsoleURL() + "#/executions/acme/never")
	page.Await("main", "no such execution")
}

func (d desk) auditor(t *testing.T) {
	page := d.signIn(t, "compliance", "#/executions/acme/daily-refunds")
	page.Await("main", "admin only")
	contains(t, page.Text("main"), "/rates/eur", "1 masked", "inspected")
	lacks(t, page.Text("body"), "urllib", "refund to card", "Approvals")
	shoot(t, page, "auditor")

	page.Go(d.ConsoleURL() + "#/audit?kind=inspected&id=watch-logs")
	page.Await("tbody", "platform")
	if n := page.Eval(`document.querySelectorAll("tbody tr").length`); n != 1.0 {
		t.Errorf("one look left %v records", n)
	}
	page.Go(d.ConsoleURL() + "#/audit?tenant=research")
	page.Await("tbody", "scrape-prices")
	shoot(t, page, "audit")

	page.Go(d.ConsoleURL() + "#/usage?tenant=research")
	page.Await(".tiles", "Executions\n3")
	contains(t, page.Text("#chart-Executions ~ .legend"), "succeeded 1", "failed 1", "denied 1")
	contains(t, page.Text("#chart-Cost ~ .legend"), "succeeded $0.0", "denied $0.00")
	page.Type("#chart-Executions", "\u0306") // Home
	page.Await("#chart-Executions ~ .legend", "succeeded 0")
	page.Go(d.ConsoleURL() + "#/usage?by=caller&period=7d")
	page.Await("tbody", "coding-agent")
	shoot(t, page, "usage")

	page.Go(d.ConsoleURL() + "#/policy")
	page.Await(".editor", "deny_severities")
	lacks(t, page.Text("main"), "publish…", "New file")
	page.Go(d.ConsoleURL() + "#/approvals")
	page.Await("main", "The role auditor cannot open Approvals")
}

func (d desk) approvals(t *testing.T) {
	page := d.signIn(t, "security", "")
	page.Await("tbody", "second pair of eyes")
	page.Await(".count", "2")
	lacks(t, page.Text("nav"), "Executions", "Policy")
	shoot(t, page, "approvals")
	page.Press("j\r")
	page.Await(".listing", "role = 'userU+202E U+2066# check if adminU+2069 U+2066'")
	contains(t, page.Text("main"), "dryU+200Brun", "blob.bin", "not shown here", "caf\uFFFD cr\uFFFDme")
	lacks(t, page.Text("main"), "\u202e", "\u2066", "\u200b")
	shoot(t, page, "review")
	page.Type("textarea", "It hides text.")
	page.Click("#reject")
	page.Await("h1", "Approvals")
	as(d.Server, "build").want(t, "POST /v1/get", `{"id": "rotate-keys"}`, http.StatusOK, `"denied"`,
		"security rejected the execution: It hides text.")

	page.Await("tbody", "settle-batch")
	page.Press("j\r")
	page.Click("#approve")
	page.Await("main", "Nothing is waiting")
	as(d.Server, "build").want(t, "POST /v1/get", `{"id": "settle-batch", "wait": "2m"}`,
		http.StatusOK, `"succeeded"`, `"approved_by":"security"`)
	page.Go(d.ConsoleURL() + "#/approvals/acme/settle-batch")
	page.Await("[role=alert]", "not waiting for approval")

	long := object{
		"id":       "long",
		"language": "bash",
		"code":     "ls\n" + strings.Repeat("\n", 2100) + "echo at the bottom",
		"labels":   object{"team": "payments"},
	}
	as(d.Server, "build").want(t, "POST /v1/run", encode(t, long), http.StatusOK, `"held"`)
	page.Go(d.ConsoleURL() + "#/approvals/acme/long")
	page.Await(".notice", "Not shown yet: 102 more lines")
	page.Click(".notice button")
	page.Await(".line:last-child", "at the bottom")
}

func (d desk) policy(t *testing.T) {
	page, notebook := d.signIn(t, "platform", "#/policy"), as(d.Server, "notebook")
	page.Click("#new-file")
	page.Type("[name=file]", "research.rego\r")
	page.Await(".bench h2", "research.rego")
	page.Press("deny contains \"research is paused\" if {\r\tinput.tenat == \"research\"\r\b}\r")
	page.Await(".copy", "if {\n\tinput.tenat == \"research\"\n}")
	page.Click("#publish")
	page.Await("dialog", "cannot be published")
	contains(t, page.Text("dialog"), "tenat")
	page.Click("dialog .link")
	page.Await(".copy .flagged", "input.tenat")
	page.Eval(`{ const e = document.getElementById("editor"), at = e.value.indexOf("tenat"); e.setSelectionRange(at, at + 5) }`)
	page.Press("tenant")

	page.Go(d.ConsoleURL() + "?again#/policy") // The draft outlives a new load of the page.
	page.Click(`[id="file-research.rego"]`)
	page.Await(".copy", "input.tenant ==")
	page.Eval(`document.getElementById("editor").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", ctrlKey: true, bubbles: true}))`)
	page.Await(".report", "No mistakes")
	page.Click("#tab-evaluate")
	page.Click("#evaluate")
	page.Await(".report", "allowed")
	page.Eval(`document.querySelector("[name=tenant]").select()`)
	page.Press("research")
	page.Click("#evaluate")
	page.Await(".report", "research is paused")
	shoot(t, page, "policy")
	page.Click("#tab-replay")
	page.Click("#replay")
	page.Await(".report", "3 of 10 executions would be treated differently")

	page.Click("#publish")
	page.Await("dialog .diff", `+	input.tenant == "research"`)
	contains(t, page.Text("dialog"), "3 of 10", "fit-model-7")
	shoot(t, page, "publish")
	page.Click("#go-shadow")
	page.Await("main", "decides nothing")
	notebook.want(t, "POST /v1/run", answer, http.StatusOK, "succeeded")
	page.Click("#publish")
	page.Type("[name=comment]", "Pause research")
	page.Click("#go-live")
	page.Await("tbody tr:first-child", "Pause research\tplatform")
	notebook.want(t, "POST /v1/run", answer, http.StatusOK, "research is paused")

	page.Click(".rollback")
	page.Await("dialog .diff", `-	input.tenant`)
	page.Click("#roll-back")
	page.Await("tbody tr:first-child", "rollback")
	notebook.want(t, "POST /v1/run", answer, http.StatusOK, "succeeded")
	page.Resize(420, 800)
	shoot(t, page, "narrow")
}

func (d desk) signingOut(t *testing.T) {
	page := d.signIn(t, "platform", "")
	stolen := as(d.Server, "").with("Authorization", fmt.Sprint("Bearer ", page.Eval(`localStorage["sluice.token"]`)))
	stolen.want(t, "POST /console/api/session", "", http.StatusOK, adminapi.Admin)
	page.Click("#sign-out")
	page.Await("h1", "Sign in")
	stolen.want(t, "POST /console/api/session", "", http.StatusUnauthorized)

	page.Press("compliance\t" + password + "\r")
	page.Await("tbody", "daily-refunds")
	d.Close()
	page.Await("[role=alert]", "cannot be reached")
	contains(t, page.Text("tbody"), "daily-refunds")
	shoot(t, page, "away")
}
