package plugins_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-run/sluice/plugins"
)

// The plugins in these tests are assembled here. They compile in a moment, and
// can misbehave in ways that no SDK allows.

// Function indexes in an assembled module.
const (
	fnRead = iota
	fnReply
	fnLog
	fnExtra // the import that a test adds
	fnDescribe
	fnAnalyze
	fnHelper // takes an i32
)

const buffer = 4096 // an address past the description

func i32(v int) []byte {
	out := []byte{0x41}
	for ; v >= 0x40; v >>= 7 {
		out = append(out, byte(v)|0x80)
	}
	return append(out, byte(v))
}

func call(function byte, args ...[]byte) []byte {
	return append(slices.Concat(args...), 0x10, function)
}

func forever(body ...[]byte) []byte {
	return slices.Concat([]byte{0x03, 0x40}, slices.Concat(body...), []byte{0x0c, 0, 0x0b})
}

func trapIf(condition ...[]byte) []byte {
	return append(slices.Concat(condition...), 0x04, 0x40, 0x00, 0x0b)
}

func load(address int) []byte { return append(i32(address), 0x28, 2, 0) }

// send passes one of the ABI's items to reply or log.
func send(function byte, item int) []byte {
	return call(function, i32(buffer), call(fnRead, i32(item), i32(buffer), i32(1<<20)))
}

var (
	replyWithSource   = send(fnReply, 1)
	replyWithSettings = send(fnReply, 2)
	unreachable       = []byte{0x00}
)

type module struct {
	name, language string
	needsFacts     bool
	description    string // in place of the one made from the above
	analyze        []byte
	helper         []byte
	abi            string
	extra          [2]string // a function of two i32 that returns one
	pages          int
	table          []byte
	start          bool
	analyzeName    string
}

func (m module) wasm() []byte {
	number := func(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }
	sized := func(parts ...[]byte) []byte {
		return append(number(len(slices.Concat(parts...))), slices.Concat(parts...)...)
	}
	text := func(s string) []byte { return sized([]byte(s)) }
	section := func(id byte, items ...[]byte) []byte {
		return append([]byte{id}, sized(number(len(items)), slices.Concat(items...))...)
	}
	imported := func(from, name string, signature byte) []byte {
		return slices.Concat(text(from), text(name), []byte{0, signature})
	}
	body := func(code []byte) []byte { return sized([]byte{0}, code, []byte{0x0b}) }

	abi := cmp.Or(m.abi, "sluice_v1")
	description := cmp.Or(m.description, fmt.Sprintf(`{"name":%q,"version":"1","languages":[%q],"needs_facts":%t,`+
		`"rules":[{"id":"bad","severity":"critical","description":"It is bad"},{"id":"meh","severity":"low"}]}`,
		cmp.Or(m.name, "probe"), cmp.Or(m.language, "python"), m.needsFacts))
	extra := imported(abi, "log", 2)
	if m.extra[0] != "" {
		extra = imported(m.extra[0], m.extra[1], 4)
	}
	var table, start []byte
	if m.table != nil {
		table = section(4, m.table)
	}
	if m.start {
		start = []byte{8, 1, fnAnalyze}
	}
	const i = 0x7f
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(1, []byte{0x60, 0, 0}, []byte{0x60, 3, i, i, i, 1, i},
			[]byte{0x60, 2, i, i, 0}, []byte{0x60, 1, i, 0}, []byte{0x60, 2, i, i, 1, i}),
		section(2, imported(abi, "read", 1), imported(abi, "reply", 2), imported(abi, "log", 2), extra),
		section(3, []byte{0}, []byte{0}, []byte{3}),
		table,
		section(5, append([]byte{0}, number(cmp.Or(m.pages, 32))...)),
		section(7, append(text("memory"), 2, 0), append(text("sluice_describe"), 0, fnDescribe),
			append(text(cmp.Or(m.analyzeName, "sluice_analyze")), 0, fnAnalyze)),
		start,
		section(10, body(call(fnReply, i32(64), i32(len(description)))), body(m.analyze), body(m.helper)),
		section(11, slices.Concat([]byte{0}, i32(64), []byte{0x0b}, text(description))),
		append([]byte{0}, sized(text("name"), section(1, append([]byte{fnHelper}, text("the_helper")...)))...))
}

func newHost(t *testing.T, config plugins.Config) *plugins.Host {
	t.Helper()
	config.CacheDir = cmp.Or(config.CacheDir, t.TempDir())
	host, err := plugins.NewHost(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(host.Close)
	return host
}

func (m module) use(t *testing.T, host *plugins.Host) plugins.Use {
	t.Helper()
	p, err := host.Load(t.Context(), m.wasm())
	if err != nil {
		t.Fatal(err)
	}
	return plugins.Use{Plugin: p}
}

// analyze gives the plugins one Python file.
func analyze(t *testing.T, host *plugins.Host, content string, uses ...plugins.Use) plugins.FileReport {
	t.Helper()
	return run(t, host, plugins.Job{Files: []plugins.File{{Path: "a.py", Content: []byte(content)}}, Analyzers: uses}).Files[0]
}

func run(t *testing.T, host *plugins.Host, job plugins.Job) *plugins.Report {
	t.Helper()
	report, err := host.Analyze(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	return report
}
