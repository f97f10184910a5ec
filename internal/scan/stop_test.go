package scan

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
)

// stop also checks that the edits are right, and that an earlier step changes nothing.
func stop(t *testing.T, text string) Step {
	t.Helper()
	step, err := standard.Stop(nil, []byte(text), lenient())
	if err != nil || applyEdits(t, text, step.Edits) != string(step.Out) {
		t.Fatalf("%q became %q, with the edits %v (error: %v)", text, step.Out, step.Edits, err)
	}
	first, err := standard.Step(nil, []byte(text[:len(text)*2/3]), false, lenient())
	if err != nil {
		t.Fatal(err)
	}
	rest, err := standard.Stop(first.Cursor, []byte(text[first.Consumed:]), lenient())
	if got := string(first.Out) + string(rest.Out); err != nil || got != string(step.Out) {
		t.Fatalf("%q became %q whole, and %q in two steps (error: %v)", text, step.Out, got, err)
	}
	return step
}

func TestStopReleasesOrdinaryEndings(t *testing.T) {
	for _, text := range []string{
		"", "progress 42", "progress 42%", "working", "Downloading", "epoch 3/10 loss=0.4532015112", "at 1766643125", "at 1766643125123",
		"4294967296", "1234567", "3.14159265358979", "2026-12-25", "2026-12-25 06:12", "1,234,567", "commit 9f86d081884c7d659a2f",
		"listening on http://localhost:8080", "http://[::1]:8080", "import sk-learn", "run npm_install", "hf_transformers",
		"ASIA", "s.something",
		"Password: ", "password_length=12", "tests_passed=42", "PWD=/home/build", "tokens: 4096", "key=orders", "auth: failed",
		"card 3", "ghp_",
		"getElementById", "test_parse_config_file_2", "write to ana@exam", "from 192.168.1", "4532015112830367", "v1.2.3", "100 200 300",
		"key=orders:29739", "id ae8948fa-287f-4c39-",
		"password incorrect", "passwords checked: 12", "token expired", "pass 2of3", "api v2beta1", "access_time=12ms", "passed: 1200",
		"50% \x1b[3", toBase64("nothing much to see here")[:22], keyMention, "[REDACTED:ca",
	} {
		if step := stop(t, text); string(step.Out) != text {
			t.Errorf("%q became %q", text, step.Out)
		}
	}
}

func TestStopMasksAPartialSecret(t *testing.T) {
	g := seeded(1)
	token := g.token()
	for _, c := range []sample{
		{"github-pat", "using %s", token[:20]},
		{"github-pat", "using %s", token[:39]},
		{"github-pat", "using %s", token[:12] + "\x1b[1m" + token[12:20] + `%4`},
		{"github-pat", "using %s", toBase64(token)[:30]},
		{"github-pat", "using %s", hex.EncodeToString([]byte(token))[:41]},
		{"github-pat", "using %s", toBase64(toBase64(token))[:44]},
		{"aws-access-token", "id %s", "AKIA" + "QX7TZ4MW2"},
		{"jwt", "got %s", g.jwt()[:60]},
		{"card", "paid with %s", "453201511283"},
		{"card", "paid with %s", "4532 0151 1283"},
		{"card", "paid with %s", "37828224631000"},
		{"iban", "to %s", "DE893704004405"},
		{"us-ssn", "for %s", "536-22-184"},
		{"password", "password=%s", "hunt3r"},
		{"password", `{"password": "%s`, "hunt3r"},
		{"password", "DB_PASSWORD=%s", "h"},
		{"password", "<password>%s", "hunt3r"},
		{"password", "mysql -u root -p%s", "hunt3r"},
		{"url-password", "postgres://app:%s", "hunt3r"},
		{"generic-api-key", "API_KEY=%s", "Xk9mP2v"},
		{"authorization-header", "> Authorization: Bearer %s", "Xk9mP2v"},
		{"private-key", "%s", g.privateKey(10)[:300]},
		{"private-key", "%s", g.privateKey(10)[:40]},
	} {
		text := fmt.Sprintf(c.text, c.value)
		step := stop(t, text)
		if want := fmt.Sprintf(c.text, "[REDACTED:"+c.class+"]"); string(step.Out) != want || len(step.Findings) != 1 {
			t.Errorf("%q became %q with %v, want %q", text, step.Out, step.Findings, want)
		}
	}
}

func TestStopMasksMostOfAnyVendorsToken(t *testing.T) {
	t.Parallel()
	g := seeded(2)
	for _, v := range vendors() {
		name, value := g.vendorToken(v)
		if name != "" {
			name += "="
		}
		text := "using " + name + value[:len(value)-2]
		if out := string(stop(t, text).Out); strings.Contains(out, text[len(text)-6:]) {
			t.Errorf("%s: %q became %q", v.ID, text, out)
		}
	}
}

func TestAStreamGoesOnAfterAStop(t *testing.T) {
	token := seeded(3).token()
	for _, cut := range []int{2, 20} {
		first := stop(t, "using "+token[:cut])
		pending := ("using " + token)[first.Consumed:] + " again\n"
		next, err := standard.Flush(first.Cursor, []byte(pending), lenient())
		if want := "[REDACTED:github-pat] again\n"; err != nil || string(next.Out) != want {
			t.Errorf("after %q came %q (error: %v)", first.Out, next.Out, err)
		}
	}
}

// Snapshots of sessions hold cursors of the first version.
func TestAVersion1CursorOpens(t *testing.T) {
	// This is what flushing "a ghp_" gave, with "ghp_" left unconsumed.
	cursor := []byte("\x01\x00\x04\x04\x0c\x0c\x0c\x00\x00\x04a ")
	step, err := standard.Flush(cursor, []byte(seeded(4).token()+" b"), Options{})
	if want := "[REDACTED:github-pat] b"; err != nil || string(step.Out) != want {
		t.Errorf("got %q, %v", step.Out, err)
	}
}
