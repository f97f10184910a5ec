package scan

import (
	"fmt"
	"strings"
	"testing"
)

func TestCustomDetectors(t *testing.T) {
	s := mustNew(t,
		Detector{Class: "employee", Pattern: `\bEMP-(\d{3}|X)\d{3}\b`},
		Detector{Class: "patient", Pattern: `MRN: (?P<value>\d+)`},
		Detector{Class: "member", Pattern: `\b\d{8}\b`, Keywords: []string{"Member"}, Validator: "luhn"},
		Detector{Class: "project", Words: []string{"Blue Heron", "Öl", "c++", "Чайка"}},
		Detector{Class: "line", Pattern: `^\p{Greek}{3}$`},
	)
	member := withLuhn("1234567")
	for text, want := range map[string]string{
		"EMP-123456 EMP-1234567":                  "[REDACTED:employee] EMP-1234567",
		"MRN: 55, ok":                             `MRN: "[REDACTED:patient], ok"`,
		"MEMBERS: " + member + ", " + member:      `MEMBERS: "[REDACTED:member], [REDACTED:member]"`,
		"order " + member + " member 12345670":    "order " + member + " member 12345670",
		"blue\nheron, bluE herons, öL C++ чайка.": "[REDACTED:project], bluE herons, [REDACTED:project] [REDACTED:project] [REDACTED:project].",
		"αβγ\r\nαβγδ\n":                           "[REDACTED:line]\r\nαβγδ\n",
		toBase64("it is EMP-123456"):              "aXQgaXMg[REDACTED:employee]==",
	} {
		if got := string(scanAll(t, s, text, Options{}).Out); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		checkCuts(t, []byte(text), Options{}, func() int { return 1 }, s)
	}
}

func TestBadDetectorsAreExplained(t *testing.T) {
	for want, d := range map[string]Detector{
		"class must be":            {Class: "Has Space]", Pattern: "a"},
		`category "marker"`:        {Class: "a", Pattern: "a", Category: Marker},
		"card, entropy, iban":      {Class: "a", Pattern: "a", Validator: "crc"},
		"a pattern or words":       {Class: "a", Keywords: []string{"a"}},
		"missing closing )":        {Class: "a", Pattern: "(a"},
		"matches empty text":       {Class: "a", Pattern: `\d*`},
		"a part that can be empty": {Class: "a", Pattern: `x(a?b?)*`},
		"each word":                {Class: "a", Words: []string{" "}},
		"each keyword":             {Class: "a", Pattern: "a", Keywords: []string{""}},
		"over 4096 bytes":          {Class: "a", Pattern: strings.Repeat("a", 5000)},
	} {
		if _, err := New([]Detector{d}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), d.Class) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestCheckExamples(t *testing.T) {
	d := Detector{Class: "ticket", Pattern: `T-\d{3}`, Examples: Examples{Match: []string{"see T-123"}, NoMatch: []string{"T-12", "a@example.com"}}}
	if err := CheckExamples([]Detector{d}); err != nil {
		t.Error(err)
	}
	d.Examples = Examples{Match: []string{"T-12"}, NoMatch: []string{"T-123"}}
	err := fmt.Sprint(CheckExamples([]Detector{d}))
	if !strings.Contains(err, `nothing in its match example "T-12"`) || !strings.Contains(err, `no_match example "T-123"`) {
		t.Errorf("got %s", err)
	}
}

func ExampleScanner_Step() {
	s, _ := New(nil)
	var cursor, pending []byte
	for i, piece := range []string{"Paid with 4111 11", "11 1111 1111", "\n"} {
		pending = append(pending, piece...)
		step, _ := s.Step(cursor, pending, i == 2, Options{})
		cursor, pending = step.Cursor, pending[step.Consumed:]
		fmt.Printf("%q\n", step.Out)
	}
	// Output:
	// "Paid with "
	// ""
	// "[REDACTED:card]\n"
}
