package scan

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

// tableExamples holds the examples of package table, without the marks around their values.
var tableExamples = sync.OnceValue(func() []string {
	data, err := os.ReadFile("table/testdata/examples.txt")
	if err != nil {
		panic(err)
	}
	text := strings.NewReplacer("‹", "", "›", "", "␍", "\r", "␛", "\x1b", "␣", " ", "␦", "\uFEFF").Replace(string(data))
	return strings.Split(text, "=== ")[1:]
})

func (g generator) table() string {
	_, text, _ := strings.Cut(pick(g, tableExamples()...), "\n")
	return text
}

func TestTablesAreTheSameHoweverCut(t *testing.T) {
	t.Parallel()
	replicas := []*Scanner{mustNew(t, testDetectors...), mustNew(t, testDetectors...)}
	g := seeded(1)
	for _, text := range tableExamples() {
		o := pick(g, Options{}, Options{Key: testKey, Decide: byFingerprint}, lenient())
		checkCuts(t, []byte(text), o, func() int { return g.IntN(8) }, replicas...)
	}
	// These run over checkpoints, where what is undecided for too long is forced.
	for _, text := range []string{
		"id,ssn,notes\n" + strings.Repeat("1,536221847,"+strings.Repeat("a b ", 900)+"\n", 20),
		`{"ssn": [` + strings.Repeat("536221847, ", 7000) + "null]}",
		"id,ssn\n1,token=" + g.like(`[a-z0-9]{99}`) + "\n-----BEGIN PRIVATE" + " KEY-----\n" + strings.Repeat("2,536221847\n", 6000),
	} {
		checkCuts(t, []byte(text), Options{}, func() int { return g.IntN(window) }, standard)
	}
}

func TestColumnsAreMaskedOrReported(t *testing.T) {
	const text = `name,address,dob,phone,ssn,tax_id,passport,account_no,card,cvv,password,api_key,visits
Ana Silva,12 High St,1980-01-31,5550142,536221847,12345678901,X1234567,00123456,4539578763621480,123,sunshine,f3a9c1e7b2d84f60,1234567
`
	// The policy of an earlier release allows these categories, and masks any other.
	step := scanAll(t, standard, text, lenient())
	_, got, _ := strings.Cut(string(step.Out), "\n")
	want := "Ana Silva,12 High St,1980-01-31,5550142,[REDACTED:us-ssn],[REDACTED:national-id-number],[REDACTED:passport-number]," +
		"[REDACTED:account-number],[REDACTED:card],[REDACTED:card-security-code],[REDACTED:password],[REDACTED:generic-api-key],1234567\n"
	if got != want {
		t.Errorf("got %q", got)
	}
	var reported []string
	for _, f := range step.Findings {
		if f.Action == Allow {
			reported = append(reported, f.Class)
		}
	}
	if want := []string{"person-name", "street-address", "birth-date", "phone"}; !slices.Equal(reported, want) {
		t.Errorf("reported %v, want %v", reported, want)
	}
}

func TestASecretInACellKeepsItsOwnClass(t *testing.T) {
	g := seeded(1)
	o := byClass(map[string]Action{"jwt": Allow, "cookie": Allow, "csrf-token": Allow})
	for _, text := range []string{
		`{"token": "` + g.jwt() + `"}`,
		`[{"access_token":"` + g.jwt() + `"}]`,
		"user,token\nana," + g.jwt() + "\n",
		`{"csrf_token": "` + g.like(`[a-zA-Z0-9]{32}`) + `", "authenticity_token": "` + g.like(`[a-zA-Z0-9]{32}`) + `"}`,
	} {
		if step := scanAll(t, standard, text, o); string(step.Out) != text || len(step.Findings) == 0 {
			t.Errorf("%q became %q, with %v", text, step.Out, step.Findings)
		}
	}
}

func TestMaskedTablesKeepTheirStructure(t *testing.T) {
	t.Parallel()
	for seed := range uint64(rounds(40)) {
		g := seeded(seed)
		rows := [][]string{{"user", "password", "notes", "ssn"}}
		var records []map[string]any
		for range 1 + g.IntN(5) {
			password, ssn := "a"+g.like(`[!-~]{8,14}`), 1e8+g.IntN(5e8)
			rows = append(rows, []string{"ana", password, pick(g, "", "a, \"b\"", "two\nlines"), fmt.Sprint(ssn)})
			records = append(records, map[string]any{"password": password, "ssn": ssn, "user": "ana"})
		}
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = pick(g, ',', ';', '\t'), g.IntN(2) == 0
		if err := w.WriteAll(rows); err != nil {
			t.Fatal(err)
		}
		r := csv.NewReader(strings.NewReader(string(scanAll(t, standard, text.String(), Options{}).Out)))
		r.Comma = w.Comma
		got, err := r.ReadAll()
		for _, row := range rows[1:] {
			row[1], row[3] = "[REDACTED:password]", "[REDACTED:us-ssn]"
		}
		if err != nil || !slices.EqualFunc(got, rows, slices.Equal) {
			t.Errorf("%q became %q (error: %v)", text.String(), got, err)
		}

		data, _ := json.Marshal(records)
		out := scanAll(t, standard, string(data), Options{}).Out
		var parsed []struct{ Password, SSN, User string }
		if err := json.Unmarshal(out, &parsed); err != nil || len(parsed) != len(records) {
			t.Fatalf("%s became %s (error: %v)", data, out, err)
		}
		for _, p := range parsed {
			if p.Password != "[REDACTED:password]" || p.SSN != "[REDACTED:us-ssn]" || p.User != "ana" {
				t.Errorf("%s became %s", data, out)
			}
		}
	}
}

func TestRowsAndPromptsShowAtOnce(t *testing.T) {
	for _, table := range []string{
		"password,ssn\nsunshine,536221847\n",
		"   n        ssn\n0  1  536221847\n",
		"| n | password |\n|---|---|\n| 1 | sunshine |\n",
		"[\n {\"ssn\": 536221847}]\n",
		"INSERT INTO t (ssn) VALUES\n(536221847),\n",
		"<table><tr><th>ssn</th></tr>\n<tr><td>536221847</td></tr>\n",
		"0    536221847\nName: ssn, dtype: int64\n",
		"0    12.5\n1    running\n2    42\n",
		"0    536221847\nsomething else\n",
	} {
		for _, after := range []string{"", ">>> ", "Password: ", "Continue? [y/N] ", "$ "} {
			if after != "" && table[0] == '<' {
				after = "</table>\n" + after
			}
			step, err := standard.Step(nil, []byte(table+after), false, lenient())
			if want := scanAll(t, standard, table+after, lenient()).Out; err != nil || string(step.Out) != string(want) {
				t.Errorf("of %q, %q shows (error: %v)", want, step.Out, err)
			}
		}
	}
}

func TestATableAfterAFlush(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{
		{"no line end", "ssn,n\n536221847,1\n", "ssn,n\n[REDACTED:us-ssn],1\n"},
		{"n,ssn\n1,53", "6221847\n2,412736590\n", "[REDACTED:us-ssn]\n2,[REDACTED:us-ssn]\n"},
	} {
		first, err := standard.Flush(nil, []byte(c.first), Options{})
		if err != nil {
			t.Fatal(err)
		}
		next, err := standard.Flush(first.Cursor, []byte(c.first[first.Consumed:]+c.second), Options{})
		if err != nil || string(next.Out) != c.want {
			t.Errorf("after %q came %q (error: %v)", first.Out, next.Out, err)
		}
	}
}

func TestAColumnOfIdsHoldsNoCards(t *testing.T) {
	t.Parallel()
	const rows, card = 2000, "4539578763621486"
	g := seeded(1)
	id := func() int64 { return g.Int64N(1 << 53) }
	for name, line := range map[string]func() string{
		"ids":            func() string { return fmt.Sprintln(id()) },
		"ids that are 4": func() string { return g.like(`4\d{15}\n`) },
		"named ids":      func() string { return fmt.Sprintf("{\"id\": %d}\n", id()) },
		"decimal commas": func() string { return strings.ReplaceAll(fmt.Sprintf("%v;%v\n", g.Float64(), g.Float64()), ".", ",") },
		"rows of four":   func() string { return g.like(` \[[1-9]\d{3}( [1-9]\d{3}){3}\]\n`) },
	} {
		var text strings.Builder
		for range rows {
			text.WriteString(line())
		}
		if found := scanAll(t, standard, text.String(), Options{}).Findings; len(found) > rows/1000 {
			t.Errorf("%s: %d findings in %d lines", name, len(found), rows)
		}
		for _, after := range []string{"paid with " + card, "other\n" + card, "1,2,3," + card} {
			if out := masked(t, text.String()+after); strings.Contains(out, card) {
				t.Errorf("%s: a card in another column is shown: %q", name, after)
			}
		}
		checkCuts(t, []byte(text.String()[:3000]), Options{}, func() int { return g.IntN(50) }, standard)
	}

	var beside, mixed strings.Builder
	for i := range 200 {
		fmt.Fprintf(&beside, "%d,%s\n", id(), pick(g, card, "", "", "", ""))
		fmt.Fprintln(&mixed, []any{id(), id(), card}[i%3])
	}
	for _, text := range []string{beside.String(), mixed.String()} {
		if strings.Contains(masked(t, text), card) {
			t.Errorf("a card is shown among the ids of %.100q", text)
		}
	}
}

func TestMemoryIsFlatOnAnEndlessTable(t *testing.T) {
	for start, unit := range map[string]string{
		"n,ssn\n":                      "1,\n" + strings.Repeat("x", 500) + ",536221847\n",
		"ssn,n\n536221847,\"":          "no end, ",
		`[{"ssn": [`:                   `[{"a":`,
		"<table><tr><th>ssn</th></tr>": "<td rowspan=9>1</td>",
	} {
		piece := []byte(strings.Repeat(unit, window/len(unit)))
		w := standard.NewWriter(io.Discard, Options{}, nil)
		fmt.Fprint(w, start)
		for range 16 {
			if _, err := w.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if size := len(w.stream.encode()); size > 2*window {
			t.Errorf("after %q and 512 KiB more, the cursor has %d bytes", start, size)
		}
	}
}
