package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func testBadInput(t *testing.T, conn *nats.Conn) {
	with := func(fields string) string { return `{"language":"python","code":"pass",` + fields + `}` }
	text := func(size int) string { return `"` + strings.Repeat("a", size) + `"` }
	many := func(count int, format string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	before := len(ask(t, conn, subject("list"), `{"limit":500}`).Results)
	for _, c := range []struct{ operation, body, want string }{
		{"run", ``, "code or command is required"},
		{"run", `{"language":"python",`, "not valid JSON"},
		{"run", "{\n'code': 1}", "not valid JSON near line"},
		{"run", `[]`, "must be an object, not a list"},
		{"run", `{} {}`, "more follows"},
		{"run", "{\"code\":\"\xff\"}", "not UTF-8"},
		{"run", with(`"args":` + strings.Repeat("[", 100_000)), "args[0] must be a string"},
		{"run", with(`"code":"1"`), `"code" is given twice`},
		{"run", with(`"timout":5`), `unknown field "timout": did you mean "timeout"?`},
		{"submit", with(`"memoryMb":64`), `did you mean "memory_mb"?`},
		{"run", with(`"repo":{"ulr":""}`), `"repo.ulr": did you mean "url"?`},
		{"run", `{"language":"pyhton","code":"1"}`, `language: there is no "pyhton": did you mean "python"?`},
		{"run", `{"code":"1"}`, "language is required"},
		{"run", with(`"command":["ls"]`), "code and command are both given"},
		{"run", `{"command":"ls -l"}`, "command must be a list"},
		{"run", with(`"memory_mb":"512"`), "memory_mb must be a whole number"},
		{"run", with(`"memory_mb":1e12`), "memory_mb must be a whole number up to 2147483647"},
		{"run", with(`"memory_mb":-1`), "memory_mb is -1, and the least is 32"},
		{"run", with(`"cpus":-1`), "cpus is -1"},
		{"run", with(`"timeout":"soon"`), "timeout must be a duration"},
		{"run", with(`"timeout":-5`), "timeout is -5s, and the least is 1ms"},
		{"run", with(`"retry":"yes"`), "retry must be true or false"},
		{"run", with(`"env":{"A":1}`), `env["A"] must be a string`},
		{"run", with(`"env":{"A=B":""}`), `env: "A=B" cannot be the name`},
		{"run", with(`"args":["a\u0000"]`), "args[0] holds a NUL byte"},
		{"run", with(`"backend":"gvizor"`), `did you mean "gvisor"?`},
		{"run", with(`"template":"nowhere"`), "template: "},
		{"run", with(`"template":"../x.>"`), "template"},
		{"run", with(`"session":"a.b"`), "session"},
		{"run", with(`"network":["http://a b"]`), "network[0]: "},
		{"run", with(`"repo":{"url":"file:///etc"}`), "repo.url: "},
		{"run", with(`"files":[{"path":"../x","text":""}]`), `files[0].path: "../x" must be inside`},
		{"run", with(`"files":[{"path":"/etc/x","text":""}]`), `files[0].path: "/etc/x" must be inside`},
		{"run", with(`"files":[{"path":"x","base64":"!"}]`), "files[0].base64 must be base64"},
		{"run", with(`"files":[{"path":"x","text":"","object":"o"}]`), "files[0] has both text and object"},
		{"run", with(`"files":[{"path":"x","object":"a.>"}]`), "files[0].object must be 1 to 128"},
		{"run", with(`"files":[{"path":"x","object":"missing"}]`), "files[0].object: there is no complete object"},
		{"run", with(`"files":[{"path":"x","text":"","mode":"4755"}]`), "files[0].mode must be permission bits"},
		{"run", with(`"artifacts":["a/../../*"]`), "artifacts[0]: "},
		{"run", with(`"id":"a.b"`), "id must be 1 to 128 letters"},
		{"submit", with(`"id":"*"`), "id must be 1 to 128 letters"},
		{"run", with(`"id":"a\r\nPUB x 0"`), "id must be 1 to 128 letters"},
		{"run", with(`"id":` + text(129)), "id must be 1 to 128 letters"},

		{"run", with(`"stdin":` + text(7_000_000)), "the limit is 6291456"},
		{"run", `{"language":"python","code":` + text(1<<20+1) + `}`, "code is 1048577 bytes, and the limit is 1048576"},
		{"run", with(`"stdin":` + text(4<<20+1)), "stdin is 4194305 bytes, and the limit is 4194304"},
		{
			"run", with(`"files":[{"path":"x","text":` + text(4<<20+1) + `}]`),
			"files: the inline content is 4194305 bytes, and the limit is 4194304",
		},
		{"run", with(`"files":[` + many(1001, `{"path":"%d","text":""}`) + `]`), "files has 1001 items, and the limit is 1000"},
		{"run", with(`"files":[{"text":"","path":` + text(1025) + `}]`), "files[0].path is 1025 bytes, and the limit is 1024"},
		{"run", with(`"files":[{"text":"","path":` + text(256) + `}]`), "files[0].path has a name longer than the limit of 255"},
		{"run", with(`"args":[` + many(1001, `"%d"`) + `]`), "args has 1001 items, and the limit is 1000"},
		{"run", `{"command":[` + many(1001, `"%d"`) + `]}`, "command has 1001 items, and the limit is 1000"},
		{"run", with(`"args":[` + text(100<<10+1) + `]`), "args[0] is 102401 bytes, and the limit is 102400"},
		{"run", with(`"env":{` + many(1001, `"V%d":""`) + `}`), "env has 1001 items, and the limit is 1000"},
		{"run", with(`"env":{` + many(6, `"V%d":`+text(100_000)) + `}`), "together is 600012 bytes, and the limit is 524288"},
		{"run", with(`"artifacts":[` + many(101, `"%d"`) + `]`), "artifacts has 101 items, and the limit is 100"},
		{"run", with(`"network":[` + many(101, `"h%d.test"`) + `]`), "network has 101 items, and the limit is 100"},
		{"run", with(`"secrets":[` + many(101, `"S%d"`) + `]`), "secrets has 101 items, and the limit is 100"},
		{"run", with(`"packages":[` + many(101, `"p%d"`) + `]`), "packages has 101 items, and the limit is 100"},
		{"run", with(`"labels":{` + many(33, `"%d":""`) + `}`), "labels has 33 items, and the limit is 32"},
		{"run", with(`"labels":{"a":` + text(257) + `}`), `labels["a"] is 257 bytes, and the limit is 256`},
		{"run", with(`"user":` + text(257)), "user is 257 bytes, and the limit is 256"},

		{"rnu", `{}`, `did you mean "run"?`},
		{"get", `{}`, "id must be"},
		{"get", `{"id":">"}`, "id must be"},
		{"cancel", `{"id":"*"}`, "id must be"},
		{"replay", `{"id":"*"}`, "id must be"},
		{"replay", `{"id":"a","from":-1}`, "from must be a whole number from 0"},
		{"list", `{"limit":501}`, "limit is 501, and must be from 1 to 500"},
		{"list", `{"cursor":"x"}`, "cursor must be"},
		{"list", `{"status":"fine"}`, "status must be one of"},
		{"download", `{"object":"*"}`, "object must be"},
		{"upload", `{"object":"artifact-1","data":"AA=="}`, "object must be"},
		{"upload", `{"data":` + text(700_000) + `}`, "data is 525000 bytes, and the limit for one chunk is 524288"},
		{"upload", `{"object":"upload-a","offset":1073741824,"data":"AA=="}`, "at most 1073741824 bytes"},
		{"upload", `{"object":"upload-a","offset":5,"data":"AA==","last":true}`, "do not join up at offset 0"},
	} {
		r := ask(t, conn, subject(c.operation), c.body)
		if r.Status != "invalid" || len(r.Reasons) != 1 ||
			!strings.Contains(r.Reasons[0].Message, c.want) || len(r.Reasons[0].Message) > 600 {
			t.Errorf("%s %.100q:\n got %s %.700v\nwant invalid with %q", c.operation, c.body, r.Status, r.Reasons, c.want)
		}
	}
	if after := len(ask(t, conn, subject("list"), `{"limit":500}`).Results); after != before {
		t.Errorf("%d bad requests were stored", after-before)
	}

	large := `{"command":["wc","-c","x.dat","-"],"stdin":` + text(2_500_000) + `,"files":[{"path":"x.dat","text":` + text(2_500_000) + `}]}`
	if r := ask(t, conn, subject("run"), large); r.Status != "succeeded" || !strings.Contains(r.Stdout, "5000000 total") {
		t.Errorf("a request of 5 MB: %+v", r)
	}
}
