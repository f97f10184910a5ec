package table

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// examples returns the texts of testdata/examples.txt, in which each value stands between ‹ and ›.
func examples(tb testing.TB) map[string]string {
	tb.Helper()
	data, err := os.ReadFile("testdata/examples.txt")
	if err != nil {
		tb.Fatal(err)
	}
	all := map[string]string{}
	for _, example := range strings.Split("\n"+string(data), "\n=== ")[1:] {
		title, text, _ := strings.Cut(example, "\n")
		all[title] = strings.NewReplacer("␍", "\r", "␛", "\x1b", "␣", " ", "␦", "\uFEFF").Replace(text) + "\n"
	}
	return all
}

var unmark = strings.NewReplacer("‹", "", "›", "")

// read passes the state through its encoding after each piece, and holds the promise that Read makes of open cells.
func read(tb testing.TB, text string, next func() int) []Cell {
	tb.Helper()
	var all []Cell
	var saved []byte
	whole := text
	var settled [len(Classes)]int64
	for final := false; !final; {
		var s State
		if saved != nil {
			if err := s.Decode(saved); err != nil {
				tb.Fatalf("%q before %.100q: %v", saved, text, err)
			}
		}
		n := min(next(), len(text))
		final = len(text) == 0
		found, open := readAll(&s, text[:n], final)
		for _, c := range found {
			if c.From < settled[c.Kind] || c.From >= c.To || c.To > s.Offset() {
				tb.Fatalf("in %.2000q, %q is found when all before %d was settled", whole, whole[c.From:c.To], settled[c.Kind])
			}
		}
		for kind := range settled {
			first := s.Offset()
			for _, c := range open {
				if c.Kind == Kind(kind) || c.Kind == ssn && Kind(kind) == nationalID {
					first = min(first, c.From)
				}
			}
			if settled[kind] = max(settled[kind], first); s.Offset()-first >= 32<<10 || final && first < s.Offset() {
				tb.Fatalf("%d bytes are open (final: %v)", s.Offset()-first, final)
			}
		}
		all, saved, text = append(all, found...), s.Append(nil), text[n:]
		if len(saved) > 256<<10 {
			tb.Fatalf("the state has %d bytes", len(saved))
		}
	}
	slices.SortFunc(all, func(a, b Cell) int { return cmp.Or(int(a.From-b.From), int(b.To-a.To), int(a.Kind)-int(b.Kind)) })
	return slices.Compact(all)
}

// readAll says that a cue could start anywhere.
func readAll(s *State, text string, final bool) (found, open []Cell) {
	places := make([]int, len(text))
	for i := range places {
		places[i] = i
	}
	return s.Read([]byte(text), places, final)
}

func TestEveryTermHasACue(t *testing.T) {
	for text, term := range vocabulary() {
		// Two letters are too few to search for. Such a column counts beside another.
		if term.kind.wanted() && text != "cc" && !hasStem([]byte(text+","), span{0, len(text)}) {
			t.Errorf("%q has no cue", text)
		}
	}
}

func atOnce() int { return 1 << 30 }

func mark(text string, cells []Cell) string {
	var out strings.Builder
	done := int64(0)
	for _, c := range cells {
		if c.From >= done {
			out.WriteString(text[done:c.From] + "‹" + text[c.From:c.To] + "›")
			done = c.To
		}
	}
	return out.String() + text[done:]
}

func checkCuts(tb testing.TB, text string, next func() int) {
	tb.Helper()
	if whole, cut := read(tb, text, atOnce), read(tb, text, next); !slices.Equal(whole, cut) {
		tb.Fatalf("whole: %.2000q\n  cut: %.2000q", mark(text, whole), mark(text, cut))
	}
}

func TestExamples(t *testing.T) {
	for title, want := range examples(t) {
		t.Run(title, func(t *testing.T) {
			for _, around := range [][2]string{{"", ""}, {"Loading, please wait\n", "Done, in 0.4 s\n"}} {
				want := around[0] + want + around[1]
				text := unmark.Replace(want)
				if got := mark(text, read(t, text, atOnce)); got != want {
					t.Fatalf("got\n%s\nwant\n%s", got, want)
				}
			}
			checkCuts(t, unmark.Replace(want), func() int { return 1 })
		})
	}
}

func TestLabels(t *testing.T) {
	for kind, labels := range map[Kind]string{
		password:     "password,DB_PASS,userPwd,Password (temp),Contraseña",
		key:          "api_key,Client Secret,accessToken",
		card:         "card,Card No.,credit_card_number,cc_num,PAN,Card #",
		ssn:          "ssn,SSN,customer_ssn,ssn_spouse,customerssn,Social Security Number,user.ssn",
		nationalID:   "national_id,Tax ID,idNumber,id_card,CPF,身份证号",
		passport:     "passport,Passport No.",
		account:      "account_number,acct_no,Account #,Kontonummer",
		name:         "first_name,Full Name,Surname,cardholder_name,CardholderName,Payee Name,name_of_patient,name_last,Spouse's name",
		phone:        "phone_home,customerphone,Phone Work",
		name | vague: "name,Name",
		birthDate:    "dob,Date of Birth,birthDate",
		none: "id,file_name,card_id,card_type,has_ssn,ssn_hash,token_count,password_changed_at,account_id,address_type,span," +
			"key_primary,driver_name",
	} {
		for label := range strings.SplitSeq(labels, ",") {
			if got := kindOf([]byte(label)); got != kind {
				t.Errorf("%q is of kind %d, want %d", label, got, kind)
			}
		}
	}
}

// mutated splices and damages examples.
func mutated(r *rand.Rand, texts []string) string {
	signs := append(strings.Split("\"',;|│ \t\r\n\\[]{()<>", ""), "  ", `\n`, ": ", "\x1b[1m", "ssn")
	text := texts[r.IntN(len(texts))]
	for range r.IntN(6) {
		pos, other := r.IntN(len(text)+1), texts[r.IntN(len(texts))]
		switch r.IntN(4) {
		case 0:
			text = text[:pos] + other[r.IntN(len(other)):]
		case 1:
			text = text[:pos] + text[min(len(text), pos+1+r.IntN(4)):]
		default:
			text = text[:pos] + signs[r.IntN(len(signs))] + text[pos:]
		}
	}
	return text
}

func plainExamples(tb testing.TB) (texts []string) {
	for _, text := range examples(tb) {
		texts = append(texts, unmark.Replace(text))
	}
	slices.Sort(texts)
	return texts
}

func TestDamagedTablesAreTheSameHoweverCut(t *testing.T) {
	t.Parallel()
	texts := plainExamples(t)
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 1))
		checkCuts(t, mutated(r, texts), func() int { return r.IntN(12) })
	}
}

func TestLongRowsAndValues(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("lorem ipsum, ", 3*maxLine/13)
	r := rand.New(rand.NewPCG(1, 2))
	for _, want := range []string{
		"ssn,notes,password\n‹536221847›,\"" + long + "\",‹sunshine›\n‹412736590›,,‹Xk9mP2vL›\n",
		"id," + strings.Repeat("x,", 5000) + "ssn\n1," + strings.Repeat("0.123456,", 5000) + "‹536221847›\n",
		`[{"notes": "` + long + `", "ssn": [` + strings.Repeat("‹536221847›, ", 4000) + "null]}]",
		"INSERT INTO t (notes, ssn) VALUES ('" + long + "',‹536221847›)" + strings.Repeat(",('a','‹536221847›')", 2000) + ";\n",
		"<table><tr><th>notes<th>ssn<tr><td>" + long + "<td>‹536221847›</table>",
		strings.Repeat("[", 3*maxDepth) + `{"ssn": [‹536221847›]}`,
	} {
		text := unmark.Replace(want)
		if got := mark(text, read(t, text, atOnce)); got != want {
			t.Errorf("got %.60q…%q, want %q", got, got[len(got)-60:], want[len(want)-60:])
		}
		checkCuts(t, text, func() int { return r.IntN(maxLine) })
	}
}

func FuzzCuts(f *testing.F) {
	for _, text := range plainExamples(f) {
		f.Add(text, uint64(0))
	}
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		r := rand.New(rand.NewPCG(seed, 1))
		checkCuts(t, text, func() int { return r.IntN(3 + len(text)/40) })
	})
}

func FuzzState(f *testing.F) {
	for _, text := range plainExamples(f) {
		var s State
		readAll(&s, text[:len(text)*2/3], false)
		f.Add(s.Append(nil), text[len(text)*2/3:])
	}
	f.Fuzz(func(t *testing.T, saved []byte, rest string) {
		var s State
		if s.Decode(saved) != nil {
			return
		}
		found, _ := readAll(&s, rest, true)
		for _, c := range found {
			if c.From > c.To || c.To > s.Offset() || !c.Kind.wanted() {
				t.Fatalf("found %v in %d bytes", c, s.Offset())
			}
		}
	})
}
