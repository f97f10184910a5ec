package marker

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan"
)

// In these tests a value is "V" and digits, a number that needs quotes is "N" and digits, and "@" is a marker.
var secret = regexp.MustCompile(`[VN]\d+|BEGIN[^@]*END`)

const at = "[REDACTED:password]"

func expand(text string) []byte { return []byte(strings.ReplaceAll(text, "@", at)) }

func editsOf(file []byte) (edits []scan.Edit) {
	for _, span := range secret.FindAllIndex(file, -1) {
		edit := scan.Edit{From: int64(span[0]), To: int64(span[1]), Text: at}
		if file[span[0]] == 'N' {
			edit.Text = `"` + at + `"`
		}
		edits = append(edits, edit)
	}
	return edits
}

func restore(file, written string) Restored {
	return Restore(expand(file), editsOf(expand(file)), expand(written))
}

func TestRestore(t *testing.T) {
	for name, c := range map[string]struct{ file, written, want string }{
		"no change":            {"a=V1\na=V2\n", "a=@\na=@\n", "a=V1\na=V2\n"},
		"a comment is added":   {"a=V1\na=V2", "# new\na=@\na=@\n# end\n", "# new\na=V1\na=V2\n# end\n"},
		"indented, with CRLF":  {"if x:\n a=V1\n", "if x:\r\n\t\ta=@\r\n", "if x:\r\n\t\ta=V1\r\n"},
		"lines change places":  {"a=V1\nb=V2\n", "b=@\na=@\n", "b=V2\na=V1\n"},
		"a line is deleted":    {"a=V1\nb=V2\n", "b=@\n", "b=V2\n"},
		"a value is replaced":  {"a=V1\nb=V2\n", "a=env()\nb=@\n", "a=env()\nb=V2\n"},
		"its line is edited":   {"x\nf(V1, V2)\ny\n", "x\nf(@, @, timeout=3)  # why\ny\n", "x\nf(V1, V2, timeout=3)  # why\ny\n"},
		"its line is wrapped":  {"f(a=V1, b=V2)\n", "f(\n  a=@,\n  b=@,\n)\n", "f(\n  a=V1,\n  b=V2,\n)\n"},
		"one of two is edited": {"[dev]\nk=V1\n[prod]\nk=V2\n", "[dev]\nk=@ # x\n[prod]\nk=@\n", "[dev]\nk=V1 # x\n[prod]\nk=V2\n"},
		"a section is deleted": {"[dev]\nk=V1\nd\n[prod]\nk=V2\np\n", "[prod]\nk=@\np\n", "[prod]\nk=V2\np\n"},
		"sections change places": {
			"[dev]\nk=V1\nd\n[prod]\nk=V2\np\n", "[prod]\nk=@\np\n[dev]\nk=@\nd\n", "[prod]\nk=V2\np\n[dev]\nk=V1\nd\n",
		},
		"equal values":          {"k=V1\nk=V1\nk=V1\n", "k=@\nk=@\n", "k=V1\nk=V1\n"},
		"a value of many lines": {"key:\nBEGIN\r\nx\r\nEND\nb\n", "key:\n@\nc\n", "key:\nBEGIN\r\nx\r\nEND\nc\n"},
		"added quotes":          {"{\n\"a\": N1\n}", "{\n\"z\": 0,\n\"a\": \"@\"\n}", "{\n\"z\": 0,\n\"a\": N1\n}"},
		"added quotes, edited":  {`{"a":N1,"b":1}`, `{"a": "@", "b": 2}`, `{"a": N1, "b": 2}`},
		"a list is renamed":     {"T = [V1, V2]\n", "TOKENS = [@, @]\n", "TOKENS = [V1, V2]\n"},
		"a block is nested":     {"k: |\r\n  BEGIN\r\n  x\r\n  END\r\n", "a:\n  k: |\n    @\n", "a:\n  k: |\n    BEGIN\n    x\n    END\n"},
		"a mention stays":       {"# shown as @\nk=V1\n", "# is shown as @\nk=@\n", "# is shown as @\nk=V1\n"},
	} {
		got := restore(c.file, c.written)
		if string(got.Text) != string(expand(c.want)) || len(got.Unmatched) > 0 {
			t.Errorf("%s: got %q, with %d unmatched", name, got.Text, len(got.Unmatched))
		}
		for _, span := range got.Values {
			if value := got.Text[span.From:span.To]; string(secret.Find(value)) != string(value) {
				t.Errorf("%s: %q is given as a value", name, value)
			}
		}
	}
}

func TestAQuotedScalarCanBeEdited(t *testing.T) {
	edits := []scan.Edit{{From: 5, To: 5, Text: `"`}, {From: 5, To: 7, Text: at}, {From: 10, To: 10, Text: `"`}}
	for written, want := range map[string]string{`cmd: "@ -v"`: `cmd: V1 -v`, `cmd: "@ -q"`: `cmd: "V1 -q"`} {
		if got := Restore([]byte("cmd: V1 -v"), edits, expand(written)); string(got.Text) != want {
			t.Errorf("got %s, want %s", got.Text, want)
		}
	}
}

func TestRestoreDoesNotGuess(t *testing.T) {
	for name, c := range map[string]struct {
		file, written string
		line          int
	}{
		"one of equal lines is deleted": {"[\nV1,\nV2,\nV3,\n]\n", "[\n@,\n@,\n]\n", 2},
		"a line is copied":              {"a\nk=V1\nb\n", "a\nk=@\nb\nk=@\n", 4},
		"a marker is made up":           {"a\nk=V1\nb\n", "a\nk=@\nb\nother=@\n", 4},
		"it turns up elsewhere":         {"a\nk=V1\nb\nc\n", "a\nb\nother=@\nc\n", 3},
		"both names are changed":        {"dev=V1\nprod=V2\n", "live=@\ntest=@\n", 1},
		"blocks with one end alike":     {"def a\nx=1\nt=V1\ndef b\ny=1\nt=V2\n", "def b\ny=2\nt=@\ndef a\nx=2\nt=@\n", 3},
		"columns change places":         {"user,old,new\nal,V1,V2\n", "user,new,old\nal,@,@\n", 2},
		"a block is commented out":      {"K = 'BEGIN\nx\nEND'\n", "# K = '@'\n", 1},
		"its class is renamed":          {"password=V1\n", "pass=[REDACTED:pass]\n", 1},
		"the value has gone":            {"k=env()\n", "k=@\n", 1},
	} {
		if got := restore(c.file, c.written); len(got.Unmatched) == 0 || got.Unmatched[0].Line != c.line {
			t.Errorf("%s: got %q, with unmatched %v", name, got.Text, got.Unmatched)
		}
	}
}

// Files of named blocks are edited at random. Masking makes many lines equal, and no value may end up in another's place.
func TestRandomEditsNeverMoveAValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const rounds = 3000
	accepted := 0
	for range rounds {
		var blocks [][]string
		for b := range 2 + random.IntN(6) {
			block := []string{fmt.Sprintf("def test_%d():", b)}
			for i := range 1 + random.IntN(4) {
				forms := []string{"key = V%d%d", "call(V%d%d)", "step(%d, %d)", "pass%.0s%.0s"}
				block = append(block,
					fmt.Sprintf(strings.ReplaceAll(forms[random.IntN(len(forms))], "%d", "%s"), fmt.Sprint(b), fmt.Sprint(i)))
			}
			blocks = append(blocks, block)
		}
		file := strings.Join(slices.Concat(blocks...), "\n")
		for range 1 + random.IntN(2) {
			b, other := random.IntN(len(blocks)), random.IntN(len(blocks))
			line := random.IntN(len(blocks[b]))
			switch random.IntN(5) {
			case 0:
				blocks[b], blocks[other] = blocks[other], blocks[b]
			case 1:
				blocks[b] = slices.Insert(blocks[b], line+1, "log('new')")
			case 2:
				blocks[b][line] += "  # checked"
			case 3:
				if line > 0 {
					blocks[b] = slices.Delete(blocks[b], line, line+1)
				}
			case 4:
				blocks[b] = []string{fmt.Sprintf("def skipped_%d():", random.Int())}
			}
		}
		want := strings.Join(slices.Concat(blocks...), "\n")
		got := restore(file, secret.ReplaceAllString(want, "@"))
		if len(got.Unmatched) > 0 {
			continue
		}
		accepted++
		if string(got.Text) != want {
			t.Fatalf("from\n%s\n\nwant\n%s\n\ngot\n%s", file, want, got.Text)
		}
	}
	if accepted < rounds*3/4 {
		t.Errorf("only %d of %d edits were accepted", accepted, rounds)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add("a=V1\n b=N2 @\n", "b=\"@\" @ x\na=@")
	f.Fuzz(func(t *testing.T, file, written string) {
		restore(file, written)
		masked, _ := mask(expand(file), editsOf(expand(file)))
		if got := Restore(expand(file), editsOf(expand(file)), masked); string(got.Text) != string(expand(file)) || len(got.Unmatched) > 0 {
			t.Errorf("the masked form of %q gives %q", file, got.Text)
		}
	})
}

func TestReplacing(t *testing.T) {
	one := scan.Finding{Class: "password", Fingerprint: "1"}
	two := scan.Finding{Class: "password", Fingerprint: "2"}
	for name, c := range map[string]struct {
		before, after string
		had, has      []scan.Finding
		line          int
	}{
		"a value is replaced":   {"a\nk=V1\n", "a\nkey=@\n", []scan.Finding{one}, nil, 2},
		"one of two":            {"# @\nk=V1\nk=V1\n", "# @\nk=V1\nk=@\n", []scan.Finding{one, one}, []scan.Finding{one}, 3},
		"a mention is added":    {"k=V1\n", "k=V1\n# @\n", []scan.Finding{one}, []scan.Finding{one}, 0},
		"a value is removed":    {"# @\nk=V1\nj=V2\n", "# as @\nj=V2\n", []scan.Finding{one, two}, []scan.Finding{two}, 0},
		"another class is lost": {"k=V1\n", "# @\n", []scan.Finding{{Class: "email", Action: scan.Allow}}, nil, 0},
		"the class is renamed":  {"k=V1\n", "k=[REDACTED:PASS]\n", []scan.Finding{one}, nil, 1},
	} {
		if m, _ := Replacing(Added(expand(c.before), expand(c.after)), c.had, c.has); m.Line != c.line {
			t.Errorf("%s: line %d, want %d", name, m.Line, c.line)
		}
	}
}

func TestHides(t *testing.T) {
	for _, c := range []struct {
		masked, plain string
		want          bool
	}{
		{"a\nk=@;\nnew\n", "a\nk=V1;\n", true},
		{`{"a": "@"}`, `{"a": 4}`, true},
		{"card\n@\n@\n", "card\n@\n", false},
		{"export k=@\n", "k=V1\n", true},
		{"k=@\nj=@\n", "k=@\nj=V1\n", true},
		{"k=@\n", "\n", false},
	} {
		if got := Hides(expand(c.masked), expand(c.plain)); got != c.want {
			t.Errorf("Hides(%q, %q) = %v", c.masked, c.plain, got)
		}
	}
}
