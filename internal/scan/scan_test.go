package scan

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// masked returns text with its markers, but without the quotes that are added if
// it happens to be a document, as "name: value" is. Those have tests of their own.
func masked(tb testing.TB, text string) string {
	tb.Helper()
	edits := scanAll(tb, standard, text, Options{}).Edits
	return applyEdits(tb, text, slices.DeleteFunc(edits, func(e Edit) bool { return e.From == e.To }))
}

func TestEveryGitleaksTokenIsMasked(t *testing.T) {
	t.Parallel()
	if len(vendors()) < 200 {
		t.Fatalf("only %d rules were read", len(vendors()))
	}
	g := seeded(1)
	for _, v := range vendors() {
		for range 2 * rounds(1) {
			name, value := g.vendorToken(v)
			s := g.place(v.ID, name, value)
			out := masked(t, s.text)
			if v.ID == "sidekiq-sensitive-url" {
				value = value[:strings.Index(value, "@")]
			}
			if strings.Contains(out, value[len(value)-10:]) || name != "" && strings.Contains(out, value[:8]) {
				t.Errorf("%s: %q became %q", v.ID, s.text, out)
			}
		}
	}
}

func TestGeneratedSamplesAreMaskedExactly(t *testing.T) {
	t.Parallel()
	g := seeded(2)
	for i := range rounds(400) {
		s := g.personal(personalClasses[i%len(personalClasses)])
		if got, want := masked(t, s.text), strings.Replace(s.text, s.value, "[REDACTED:"+s.class+"]", 1); got != want {
			t.Errorf("%q became %q, want %q", s.text, got, want)
		}
	}
}

func TestClasses(t *testing.T) {
	g := seeded(3)
	random := g.like(`[a-zA-Z0-9]{31}7`)
	for _, c := range []sample{
		{"github-pat", "token = %s\n", g.token()},
		{"github-pat", "%s # gitleaks:allow", g.token()},
		{"github-pat", "%s # pragma: allowlist secret", g.token()},
		{"aws-access-token", "id %s.", "AKIA" + "IOSFODNN7EXAMPLE"},
		{"jwt", "Authorization: Bearer %s\r\n", g.jwt()},
		{"private-key", "a\n%s\nb", g.privateKey(25)},
		{"private-key", `{"private_key": "%s\n", "n": 1}`, strings.ReplaceAll(g.privateKey(3), "\n", `\n`)},
		{"private-key", "web | %s\nweb | up", strings.ReplaceAll(g.privateKey(3), "\n", "\n2026-01-02 web-1 | ")},
		{"private-key", "Private-Lines: 2\n%s\nPrivate-MAC: 0", g.like(`[A-Za-z0-9+/]{64}\n[A-Za-z0-9+/]{20}`)},
		{"private-key", "%s\n", strings.ReplaceAll(g.privateKey(3), "\n", "\n/home/runner/work/myproject/myproject/src/keys/id.pem:")},
		{"private-key", "%s\n", strings.Replace(g.privateKey(3), "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1)},
		{"url-password", "smtp://me@corp.com:%s@smtp:587", "Xk9mP2vLq8"},
		{"authorization-header", "map[Authorization:[Basic %s]]", toBase64("admin:admin")},
		{"authorization-header", `{"Authorization":["Basic %s"]}`, toBase64("admin:admin")},
		{"authorization-header", "('Authorization', 'Basic %s')", toBase64("admin:admin")},
		{"url-password", "amqp://guest:%s@mq:5672", "hunter2"},
		{"url-password", "mysql://root:%s@10/x", "p@ss%2Fword"},
		{"authorization-header", "Authorization: Basic %s\n", toBase64("admin:admin")},
		{"authorization-header", "sent Bearer %s to it", random},
		{"curl-auth-user", "curl -s \\\n  -u bob:%s localhost", "letmein"},
		{"kubernetes-secret-yaml", "kind: Secret\nmetadata:\n  name: db\ndata:\n  user: %[1]s\n  pw: %[1]s\n", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", "apiVersion: v1\ndata:\n  pw: %s\nkind: Secret\n", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", "apiVersion: v1\ndata:\n  pw: %s\nimmutable: true\nkind: Secret\n", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", "apiVersion: v1\n# db\ndata:\n  pw: %s\n  b: \"\"\nkind: Secret\n", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", "kind: Secret\n\n# db\ndata:\n  # old\n  a: '%[1]s'\n  # new\n  b: '%[1]s'\n", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", "{\n \"apiVersion\": \"v1\",\n \"data\": {\n  \"a\": \"%[1]s\",\n  \"b\": \"%[1]s\"\n },\n \"kind\": \"Secret\"\n}", "bGV0bWVpbg=="},
		{"kubernetes-secret-yaml", `{"kind":"Secret","apiVersion":"v1","metadata":{"name":"db"},"data":{"a":"%s"}}`, "bGV0bWVpbg=="},
		{"curl-auth-user", "cat q | curl -d 'a | b' -u bob:%s localhost", "letmein"},
		{"password", "DB_PASSWORD=%s\n", "Xk9mP2vL&q8wZr77"},
		{"password", "DB_PASSWORD=%s\n", "Xk9;mP2vLq8wZr"},
		{"password", "PASS=%s\n", "Xk9mP2vLq8wZr"},
		{"curl-auth-user", "curl -su ada:%s https://example.com\n", "Xk9mP2vLq8wZr"},
		{"password", "?password=%s&page=2", "Xk9mP2vL"},
		{"password", `DB_PASSWORD="%s"`, "$uperS3cret99x"},
		{"password", `DB_PASSWORD="%s"`, "(Xk9mP2vLq8wZr"},
		{"password", `DB_PASSWORD="%s"`, "correct h0rse Xk9mP2vL"},
		{"password", "DB_PASSWORD=%s\n", "83749201754"},
		{"password", "dbPass=%s\n", "Xk9mP2vLq8wZr"},
		{"password", `{"smtpPass": "%s"}`, "Summer2024!"},
		{"password", "MYSQLPASS=%s\n", "Summer2024!"},
		{"password", `password: str = "%s"`, "Xk9mP2vLq8wZr"},
		{"password", "DB_PASSWORD              = %s\n", "Xk9mP2vLq8wZr"},
		{"password", "PASSWORD_UPDATE=%s\n", "Xk9mP2vLq8wZr"},
		{"generic-api-key", `api_key: str = "%s"`, random},
		{"generic-api-key", `const apiKey: string = "%s";`, random},
		{"generic-api-key", "API_KEY_SHARED=%s\n", random},
		{"generic-api-key", "SECRET_RUNTIME=%s\n", random},
		{"generic-api-key", "myapikey=%s\n", random},
		{"generic-api-key", "x-api-key:%s\n", "3f9a1c7e2b4d"},
		{"password", "Server=x;Password=%s;", "Tr0ub4dor!"},
		{"password", `{"password": "%s"}`, "c0rrect,horse"},
		{"generic-api-key", "API key: %s\n", random},
		{"generic-api-key", "deploy --token %s now", random},
		{"generic-api-key", `os.environ["SECRET_KEY"] = "%s"`, random},
		{"generic-api-key", "CACHE_SECRET=%s DAEMON=1", random},
		{"generic-api-key", "SECRET_KEY = '%s'", "k#" + random[:12] + "(&^" + random[12:] + "!"},
		{"generic-api-key", "using %s", "sk-" + random},
		{"card", "exp %s 12/28", "4111 1111 1111 1111"},
		{"card", "card no. %s", withLuhn("412345678901234567")},
		{"us-bank-routing", "routing number: %s", "021000021"},
		{"us-ssn", `"ssn": "%s"`, "123456789"},
		{"br-cpf", "%s", "529.982.247-25"},
		{"br-cpf", "cpf=%s", "52998224725"},
		{"cn-resident-id", "%s", "11010519491231002X"},
		{"fr-nir", "%s", "2 55 08 14 168 025 38"},
		{"es-dni", "DNI %s", "12345678Z"},
		{"es-nie", "%s", "X1234567L"},
		{"it-fiscal-code", "%s", "RSSMRA85T10A562S"},
		{"uk-nino", "%s", "JG 10 37 59 A"},
		{"uk-nhs", "NHS number %s", "943 476 5919"},
		{"ca-sin", "SIN: %s", "130 692 544"},
		{"in-aadhaar", "Aadhaar %s", "2341 2341 2346"},
		{"nl-bsn", "bsn: %s", "111222333"},
		{"pl-pesel", "PESEL %s", "44051401359"},
		{"se-personnummer", "personnummer %s", "811228-9874"},
		{"de-tax-id", "Steuer-ID %s", "86095742719"},
		{"au-tfn", "TFN %s", "123 456 782"},
		{"phone", "phone: %s", "020 7946 0958"},
		{"email", "?to=%s&x", "a.b%40example.com"},
	} {
		text := fmt.Sprintf(c.text, c.value)
		if got, want := masked(t, text), fmt.Sprintf(c.text, "[REDACTED:"+c.class+"]"); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		checkCuts(t, []byte(text), Options{}, func() int { return 1 }, standard)
		if checked := !slices.Contains([]string{"us-ssn", "uk-nino"}, c.class); checked {
			checkWrongDigit(t, c)
		}
	}
}

// checkWrongDigit holds that a number with a checksum is validated, not just matched.
func checkWrongDigit(t *testing.T, c sample) {
	found := scanAll(t, standard, fmt.Sprintf(c.text, c.value), Options{}).Findings
	if len(found) == 0 || !slices.Contains([]string{Card, BankAccount, NationalID}, found[0].Category) {
		return
	}
	wrong := []byte(c.value)
	wrong[bytes.LastIndexAny(wrong, "0123456789")] ^= 1
	if text := fmt.Sprintf(c.text, wrong); strings.Contains(masked(t, text), c.class+"]") {
		t.Errorf("%q fails its checksum, and was masked", text)
	}
}

func TestEncodedSecrets(t *testing.T) {
	token := seeded(4).token()
	for _, e := range encodings {
		step := scanAll(t, standard, "see "+e.encode("the token is "+token+", keep it")+" end", Options{Key: testKey})
		if len(step.Findings) != 1 || step.Findings[0].Class != "github-pat" || step.Findings[0].Fingerprint != Fingerprint(testKey, []byte(token)) {
			t.Errorf("%s: found %v", e.name, step.Findings)
		} else if out := string(step.Out); step.Findings[0].Length < int64(len(token)) || !strings.HasPrefix(out, "see ") || !strings.HasSuffix(out, " end") {
			t.Errorf("%s: got %q", e.name, out)
		}
	}
}

func TestPrivateKeyIsMaskedToItsEnd(t *testing.T) {
	t.Parallel()
	g := seeded(5)
	key, long := g.privateKey(10), g.privateKey(2000)
	// Here the end line straddles the checkpoint at which the key outgrows its hold.
	straddling := g.privateKey(1000)
	dots := strings.Repeat(".", 2*window-len(straddling)+12)
	for text, want := range map[string]string{
		dots + straddling + " b":                    dots + "[REDACTED:private-key] b",
		key[:32] + "abc\ndef\n" + key[len(key)-29:]: "[REDACTED:private-key]",
		"a " + key[:40]:                             "a [REDACTED:private-key]",
		"a " + key[:300] + "\n":                     "a [REDACTED:private-key]",
		"a " + long[:len(long)-40]:                  "a [REDACTED:private-key]",
		"a " + long + " b":                          "a [REDACTED:private-key] b",
		key[:292] + key + " b":                      "[REDACTED:private-key]\n[REDACTED:private-key] b",
	} {
		if got := masked(t, text); got != want {
			t.Errorf("a key of %d bytes became %.200q, want %q", len(text), got, want)
		}
	}
}

const keyMention = "ValueError: key must start with -----BEGIN PRIVATE" + " KEY-----\n"

func TestOrdinaryOutputIsUntouched(t *testing.T) {
	t.Parallel()
	g := seeded(6)
	texts := []string{
		"1766643125123 1766643125123456 1766643125123456789", "0.4111111111111111 4111111111111111.5 -4111111111111111",
		"2026-12-25 06:12:05,123 20261225-061205", "12345678-4111-1111-1111-111111111111", "version 1.2.3.4, oid 1.2.840.10045.2.1",
		"127.0.0.1:8080 0.0.0.0 255.255.255.0 00:1a:2b:3c:4d:5e", "lodash@4.17.21 logo@2x.png git@example.com:a/b.git", "x = a@b.transpose()",
		"cache key: 9f86d081884c7d659a2feaa0c55ad015", "public_key=" + g.like(`[a-zA-Z0-9]{43}`), "sourcegraph " + g.like(`[a-f0-9]{40}`),
		"token = tokenizer.next_token_v2", "password = getpass.getpass()", `password=${DB_PASSWORD_1}`, "password: ********", "self.password = password1",
		"secret_key = settings.SECRET_KEY_2024", "https://user:password@host https://u:${TOKEN}@host", "Authorization: Bearer $TOKEN",
		"Authorization: Bearer YOUR_ACCESS_TOKEN", "PWD=/home/build/app-2024", "pWd=k\x81\x027\xfeQ\x90z4\xaa", "ghp_" + strings.Repeat("x", 36), "sin(130692544)",
		"\xd3Pwd>}#>\xe6\xa1\x92B\xdc0\x08\x9aDC?\xda\xaa%B\x85\x12\x83\x12;",
		`if s.startswith("-----BEGIN RSA PRIVATE` + ` KEY-----"):` + "\n\treturn parse(s)\n", "100% \\ %zz \x1b[2J \xff\x00 \\u12",
		keyMention + "  File \"/home/runner/work/myproject/myproject/src/keys.py\", line 3\n42 tests passed\n",
		keyMention + "at\ncommit " + g.like(`[a-f0-9]{40}`) + "\nok\n", keyMention + "/usr/local/lib/python3.11/ssl.py\n", keyMention + "NotImplementedError: no\n",
		"forward_pass=12.345ms backward_pass=103.221ms", "renderPass=shadowMap2048", `"PasswordLastUsed": "2024-01-15T10:30:00+00:00"`, "password_changed_at: 2024-01-15T10:30:00Z",
		"tests/test_auth.py::test_password_reset::test_case1 PASSED", "OLDPWD=~/src/project2024", "password_changed=1705314600",
		`"password": "Must have at least 8 characters"`, `password="$dbPassword2"`, "password=null;return",
		`"Key": "data/2024-01-15/part-00000.csv"`, `"Key": "IMG_20240115_103045.jpg"`, `key: str = "9f86d081884c7d659a2feaa0c55ad015"`,
		"auth-service:v1.2.3-a1b2c3d", "api-gateway:3f9a1c7e2b4d", "capital: Xk9mP2vLq8wZ", "curl -s https://example.com && docker run -u 1000:1000 img",
		`[{"kind":"Secret","metadata":{"name":"a"}},{"apiVersion":"v1","data":{"mode":"fast"},"kind":"ConfigMap"}]`,
	}
	var numbers, floats, hashes []string
	for i := range 1000 {
		numbers = append(numbers, strconv.Itoa(4000+i))
		floats = append(floats, fmt.Sprint(g.Float64()*100, g.NormFloat64(), g.Uint64(), g.Int64()))
		hashes = append(hashes, fmt.Sprintf("%016x%016x%08x", g.Uint64(), g.Uint64(), g.Uint32()))
		if line := g.logLine(); !strings.HasPrefix(line, "10.") {
			texts = append(texts, line)
		}
	}
	picture := image.NewGray(image.Rect(0, 0, 400, 400))
	for i := range picture.Pix {
		picture.Pix[i] = byte(g.IntN(256))
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		t.Fatal(err)
	}
	encoded := base64.StdEncoding.EncodeToString(file.Bytes())
	texts = append(texts, strings.Join(numbers, " "), strings.Join(floats, "\n"), strings.Join(hashes, "\n"), encoded, wrap(encoded, 76, "\n"), file.String())
	for _, text := range texts {
		step := scanAll(t, standard, text, Options{})
		for _, f := range step.Findings {
			t.Errorf("%s found: %q in %.100q", f.Class, text[f.Offset:f.Offset+f.Length], text)
		}
		if len(step.Findings) == 0 && string(step.Out) != text {
			t.Errorf("%.100q changed", text)
		}
	}
}

func byClass(actions map[string]Action) Options {
	return Options{Key: testKey, Decide: func(f Finding) (Action, error) {
		if action, ok := actions[f.Class]; ok {
			return action, nil
		}
		return Redact, nil
	}}
}

func TestActions(t *testing.T) {
	token := seeded(7).token()
	for _, c := range []struct {
		name, text, want string
		actions          map[string]Action
		blocked          bool
	}{
		{"allow", "to a@example.com.", "to a@example.com.", map[string]Action{"email": Allow}, false},
		{"block", "a " + token + " b", "a ", map[string]Action{"github-pat": Block}, true},
		{"allowed around masked", "4111111111111111@example.com", "[REDACTED:card]@example.com", map[string]Action{"email": Allow}, false},
		{"allowed across masked", "x://u:hunter2@example.com", "x://u:[REDACTED:url-password]@example.com", map[string]Action{"email": Allow}, false},
		{"allowed on masked", "secret=" + token, "secret=[REDACTED:generic-api-key]", map[string]Action{"github-pat": Allow}, false},
		{"masked around blocked", "x://u:a." + token + "@h b", "x://u:[REDACTED:url-password]", map[string]Action{"github-pat": Block}, true},
	} {
		step := scanAll(t, standard, c.text, byClass(c.actions))
		if string(step.Out) != c.want || step.Blocked != c.blocked {
			t.Errorf("%s: got %q, blocked %v", c.name, step.Out, step.Blocked)
		}
	}
}

func TestNothingFollowsABlock(t *testing.T) {
	o := byClass(map[string]Action{"card": Block})
	first, err := standard.Step(nil, []byte("a 4111111111111111 b\n"), false, o)
	if err != nil {
		t.Fatal(err)
	}
	if next, err := standard.Step(first.Cursor, []byte("more\n"), true, o); err != nil || !next.Blocked || len(next.Out) > 0 {
		t.Errorf("got %+v, %v", next, err)
	}
	var out bytes.Buffer
	w := standard.NewWriter(&out, o, nil)
	if _, err := w.Write([]byte("a 4111111111111111 b\n")); !errors.Is(err, ErrBlocked) || !errors.Is(w.Close(), ErrBlocked) || out.String() != "a " {
		t.Errorf("the writer gave %q, %v", out.String(), err)
	}
}

func TestAFailedDecisionReleasesNothing(t *testing.T) {
	for _, decide := range []func(Finding) (Action, error){
		func(Finding) (Action, error) { return Allow, errors.New("policy is down") },
		func(Finding) (Action, error) { return "", nil },
	} {
		if step, err := standard.Scan([]byte("a 4111111111111111"), Options{Decide: decide}); err == nil || len(step.Out) > 0 {
			t.Errorf("got %q, %v", step.Out, err)
		}
	}
}

func TestFindings(t *testing.T) {
	text := "4111111111111111, 4111-1111-1111-1111 password=[REDACTED:git-token]"
	step := scanAll(t, standard, text, Options{Key: testKey})
	card := Fingerprint(testKey, []byte("4111111111111111"))
	want := []Finding{
		{Class: "card", Category: Card, Length: 16, Fingerprint: card, Confidence: Low, Action: Redact},
		{Class: "card", Category: Card, Offset: 18, Length: 19, Fingerprint: card, Confidence: Low, Action: Redact},
		{Class: "git-token", Category: Marker, Offset: 47, Length: 20, Action: Allow},
	}
	if !slices.Equal(step.Findings, want) {
		t.Errorf("got %v, want %v", step.Findings, want)
	}
	if again := masked(t, string(step.Out)); again != string(step.Out) {
		t.Errorf("a second scan changed %q to %q", step.Out, again)
	}
	if card == Fingerprint([]byte("another"), []byte("4111111111111111")) {
		t.Error("the key has no say in a fingerprint")
	}
}
