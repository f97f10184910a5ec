package plugin

import (
	"errors"
	"fmt"
	"testing"
)

func TestReplies(t *testing.T) {
	items := []string{`{"path":"a.py","entry":true}`, "source", "{}", `{"calls":[{"name":"f","line":2,"column":3,"args":[null,"x"]}]}`}
	for want, analyze := range map[string]func(*File, *Report) error{
		`{"findings":[{"rule":"r","severity":"low","line":2,"column":3,"message":"a.py true source x"}],"capabilities":["eval"]}`: func(f *File, r *Report) error {
			arg, _ := f.Calls[0].Arg(1)
			r.Findf(Rule{ID: "r", Severity: Low}, f.Calls[0].Position, "%s %t %s %s", f.Path, f.Entry, f.Source, arg)
			r.Can(Eval)
			r.Can(Eval)
			return nil
		},
		`{"error":{"message":"no","line":0,"column":0}}`: func(*File, *Report) error { return errors.New("no") },
		`{"error":{"message":"no","line":4,"column":5}}`: func(*File, *Report) error {
			return fmt.Errorf("wrapped: %w", &Error{"no", Position{4, 5}})
		},
	} {
		p := Plugin{NeedsFacts: true, Analyze: analyze}
		if got := p.analyze(func(item uint32) []byte { return []byte(items[item]) }); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDescription(t *testing.T) {
	p := Plugin{Name: "n", Version: "1", Languages: []string{"*"}, Rules: []Rule{{"r", Low, "d"}}, Analyze: func(*File, *Report) error { return nil }}
	const want = `{"name":"n","version":"1","languages":["*"],"rules":[{"id":"r","severity":"low","description":"d"}],"needs_facts":false}`
	if got := p.describe(); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestPositionsDoNotDependOnTheOrderOfAsking(t *testing.T) {
	source := []byte("é€\n\nab\r\n😀c")
	for first := range len(source) + 2 {
		for second := range len(source) + 2 {
			used, fresh := File{Source: source}, File{Source: source}
			used.PositionOf(first)
			if got, want := used.PositionOf(second), fresh.PositionOf(second); got != want {
				t.Errorf("%d after %d: got %v, want %v", second, first, got, want)
			}
		}
	}
}
