package scan

import (
	"encoding/json"
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"

	betterleaks "github.com/betterleaks/betterleaks/config"
	"github.com/pelletier/go-toml/v2"
)

// passwordForms are the ways in which tools print and store a password, with PW in its place.
var passwordForms = []string{
	"<r><password>PW</password><a>1</a></r>", `<db:Password type="text">PW</db:Password>`, "<password><![CDATA[PW]]></password>",
	"<password>\n  PW\n</password>", `<add key="DbPassword" value="PW"/><add key="b" value="c"/>`, `<db user="a" password="PW"/>`,
	"<name>db.password</name>\n<value>PW</value>", "<key>Password</key>\n<string>PW</string>", `<entry key="password">PW</entry>`,
	`<input type="password" name="pw" value="PW">`, "<td>password=PW</td><td>2</td>", `<a href="/?password=PW&amp;n=1">x</a>`,
	"1,password=PW,x\n", "password=PW,b1,c2\n", "| password=PW|b |", "/login?password=PW&next=/a#top", "/login?u=a&pwd=PW#top",
	"{user: a, password: PW}", "{a: [{password: PW}], b: 1}", "Login(user=a, password=PW)", "[password=PW] done",
	`{"a":"{\"password\":\"PW\",\"b\":1}"}`, `{"env":"A=1\nDB_PASSWORD=PW\nB=2","n":"Zk3j9"}`, `["DB_PASSWORD=PW","B=2"]`,
	`"{""password"": ""PW""}",2`, "password:\n  PW\nuser: a\n", "password: |\n  PW\n", "\"password\":\n  \"PW\",", `password = """PW"""`,
	"- name: DB_PASSWORD\n  value: PW\n", "- name: DB_PASSWORD\r\n  value: \"PW\"\r\n", `{"name":"DB_PASSWORD","value":"PW"}`,
	"{\n  \"Name\": \"/prod/db/password\",\n  \"Type\": \"SecureString\",\n  \"Value\": \"PW\"\n}", "{name: DB_PASSWORD, value: PW}",
	"ParameterKey=DBPassword,ParameterValue=PW ParameterKey=b", "variable \"db_password\" {\n  default = \"PW\"\n}",
	"ENV DB_PASSWORD PW\n", "setenv PGPASSWORD PW\n", "DB_PASSWORD    PW\n", "| password | PW |", "The password is PW\n",
	"define('DB_PASSWORD', 'PW');", `ds.setPassword("PW");`, `{user: "a", pass: "PW"}`, "db_pw=PW\n", "requirepass PW\n",
	"machine a.example login ana password PW\n", "machine a.example\n  login ana\n  password PW\n", "db:5432:shop:ana:PW\n", "*:*:*:ana:PW  \r\n",
	"mysql -u root -pPW shop", "mysqldump -h db -p'PW' shop", "psql --password PW", "tool --db-password=PW -v", "sshpass -p PW ssh a",
	"docker login -u a -p PW r", "redis-cli -h a -a PW ping", "sqlcmd -S a -U sa -P 'PW'", "ldapsearch -x -D cn=a -w PW", "<c>mysql -pPW</c>",
	"openssl rsa -passin pass:PW -in a", "keytool -list -storepass PW", "htpasswd -bc .htpasswd ana PW\n", "echo 'ana:PW' | chpasswd",
	`ConvertTo-SecureString "PW" -AsPlainText`, "CREATE USER a WITH PASSWORD 'PW';", "CREATE USER 'a'@'%' IDENTIFIED BY 'PW';",
	"ALTER USER a IDENTIFIED BY PW;", "CREATE LOGIN a WITH PASSWORD = N'PW';", "get(url, auth=('app', 'PW'))", `HTTPBasicAuth("app", "PW")`,
	`smtp.login(user, "PW")`, `DriverManager.getConnection(url, "app", "PW")`, "Server=a;Password=PW;Encrypt=true",
	"Server=a;Pwd={PW};Uid=a", "SET PASSWORD FOR 'a'@'%' = 'PW';", "sqlplus scott/PW@orcl", "root:PW@tcp(db:3306)/shop", `psk="PW"`,
	`<setting name="Password" serializeAs="String"><value>PW</value></setting>`,
	"export PASSWORD=PW;echo hi", "PASSWORD=PW&&run", "PASSWORD=PW||exit 1", "PASSWORD=PW;./deploy.sh", "mysql -pPW>dump.sql",
	"\x1b[31mpassword=PW\x1b[0m", "**password: PW**", "- **Password:** PW", "- **Password**: PW", "*password: PW*",
	`{"value": "PW", "name": "DB_PASSWORD"}`, `<add value="PW" key="DbPassword"/>`, "- value: PW\n  name: DB_PASSWORD\n",
}

// keyForms are the same for a key.
var keyForms = []string{
	`azure_openai_key = "PW"`, "AZURE_DEVOPS_PAT=PW\n", "access_token:\n  PW\n", "access_token:\nPW\n", "- name: API_TOKEN\n  value: PW\n",
	"<apiKey>PW</apiKey><a/>", `<add key="ApiKey" value="PW"/>`, "ENV API_KEY PW\n", "aws configure set aws_secret_access_key PW\n",
	"token    PW\n", "Your API key is PW.", "deploy --api-key PW -v", `client.setApiKey("PW")`, "{token: PW}", "1,token=PW,x",
	"?api_key=PW&a=1", "API_KEY=PW;echo hi", "**API key:** PW", "PAT=PW\n", "token_32chars=PW\n", "githubPat: PW\n",
	"{\n  \"Value\": \"PW\",\n  \"Type\": \"SecureString\",\n  \"Name\": \"/prod/api_key\"\n}",
	"Name=a;AccountKey=PW;Suffix=b", "//registry.example/:_authToken=PW\n",
}

func checkForm(t *testing.T, form, value, class string) {
	t.Helper()
	at := strings.LastIndex(form, "PW")
	before, after := form[:at], form[at+len("PW"):]
	text := before + value + after
	if got, want := masked(t, text), before+"[REDACTED:"+class+"]"+after; got != want && !sameButForQuotes(got, want, class) {
		t.Errorf("%q became %q, want %q", text, got, want)
	}
}

// sameButForQuotes allows for the quotes that a marker needs in YAML.
func sameButForQuotes(got, want, class string) bool {
	marker := "[REDACTED:" + class + "]"
	return strings.NewReplacer(`"`+marker+`"`, marker, `'`+marker+`'`, marker).Replace(got) == want
}

func TestFormsOfSecrets(t *testing.T) {
	t.Parallel()
	g := seeded(20)
	for class, forms := range map[string][]string{"password": passwordForms, "generic-api-key": keyForms} {
		for _, form := range forms {
			value := "Xk9mP2vLq8wZ"
			if class != "password" {
				value = g.like(`[a-f0-9]{32}`)
			}
			checkForm(t, form, value, class)
			checkCuts(t, []byte(strings.Replace(form, "PW", value, 1)), Options{}, func() int { return 1 + g.IntN(4) }, standard)
		}
	}
}

// The checks of fields read around their matches, so pieces of the forms are joined at random and cut anywhere.
func TestSplicedFormsAreTheSameHoweverCut(t *testing.T) {
	t.Parallel()
	g := seeded(27)
	others := []string{`Cookie: a=PW; b="PW"`, `name="_token" value="PW"`, "key-PW ", g.privateKey(1)}
	forms := slices.Concat(passwordForms, keyForms, others)
	for range rounds(300) {
		var text string
		for range 4 {
			value := g.like(pick(g, `[a-zA-Z0-9]{12,40}`, `[!-~]{1,30}`, `[a-z]{1,14}`, `[\w.=-]{250,270}`, `[ "'<>,;&=:.-]{1,12}`))
			form := strings.ReplaceAll(pick(g, forms...), "PW", value)
			text += pick(g, form, form, form[g.IntN(len(form)):], form[:g.IntN(len(form))])
		}
		checkCuts(t, []byte(text), Options{}, func() int { return g.IntN(40) }, standard)
	}
}

func TestRandomSecretsAreMaskedWhole(t *testing.T) {
	t.Parallel()
	g := seeded(21)
	const django, signs = `[a-z0-9!@#$%^&*(_=+)-]{50}`, `[a-zA-Z0-9][!-~]{18}[a-zA-Z0-9]`
	for _, c := range []struct {
		pattern string
		forms   []string
		misses  int // in 100
	}{
		{`[a-zA-Z0-9]{12}`, passwordForms, 1},
		{`[a-zA-Z0-9]{32}`, keyForms, 1},
		{django, []string{"SECRET_KEY=PW\n", "export SECRET_KEY=django-insecure-PW\n", "SECRET_KEY = 'PW'", `{"secret_key": "PW"}`}, 1},
		{django, []string{"docker run -e SECRET_KEY=PW app", "secret_key: PW\n"}, 5},
		{signs, []string{"DB_PASSWORD=PW\n", "<password>XML</password>", `{"password": JSON}`}, 5},
	} {
		const n = 400
		var missed []string
		for range n {
			value := g.like(c.pattern)
			quoted, _ := json.Marshal(value)
			form := pick(g, c.forms...)
			text := strings.NewReplacer("PW", value, "XML", html.EscapeString(value), "JSON", string(quoted)).Replace(form)
			if out := masked(t, text); strings.Contains(out, value[:4]) || strings.Contains(out, value[len(value)-4:]) {
				missed = append(missed, text+" => "+out)
			}
		}
		if len(missed)*100 > c.misses*n {
			t.Errorf("%d of %d like %s show: %q", len(missed), n, c.pattern, missed)
		}
	}
}

func TestClassesOfSecrets(t *testing.T) {
	t.Parallel()
	g := seeded(22)
	random := g.like(`[a-zA-Z0-9]{31}7`)
	cases := []sample{
		{"password", "Server=a;Password=PW;", "nightlyjobpass"},
		{"password", "<password>PW</password>", "my-long-pass-phrase"},
		{"password", "DB_PASSWORD=PW\n", "nightlyjobpass"},
		{"password", "\uFEFFDB_PASSWORD=PW\r\n", "nightly.job_pass!"},
		{"password", "<password>PW</password>", "gravel mantis orbit pillow"},
		{"password", "jdbc:mysql://a/b?user=sa&password=PW", "nightlyjobpass"},
		{"url-password", "postgres://app:PW@db/x", "Xk9/mP2#vLq8wZ"},
		{"url-password", "https://PW@gitea/a/b.git", random},
		{"cookie", "curl -b 'sid=PW' a", random},
		{"cookie", "get(url, cookies={'session': 'PW'})", random},
		{"generic-api-key", "/api?key=PW&a=1", g.like(`[a-f0-9]{32}`)},
		{"password", `{"password": "PW"}`, "gravel-mantis-orbit"},
		{"password", "db:\n  password: PW\n", "nightlyjobpass"},
		{"password", `{"password": "PW", "a": "b"}`, `Xk9\"mP2vLq8`},
		{"password", "PASSWORD 'PW'", "Xk9''mP2vLq8"},
		{"password-hash", "ana:PW:19000:0:99999:7:::", g.like(`\$6\$[a-zA-Z0-9]{16}\$[a-zA-Z0-9./]{86}`)},
		{"password-hash", "ana:PW:19000:0:99999:7:::", g.like(`\$y\$j9T\$[a-zA-Z0-9]{22}\$[a-zA-Z0-9./]{43}`)},
		{"password-hash", "1,ana,PW,x", g.like(`\$2b\$12\$[a-zA-Z0-9./]{53}`)},
		{"url-password", "postgres://a:PW@db:5432,next@b", "Xk9mP2vLq8wZ"},
		{"curl-auth-user", "<c>curl -u a:PW</c>", "Xk9mP2vLq8wZ"},
		{"url-signature", "https://a.example/b?sv=2022-11-02&sig=PW&se=1", random + "%2Bab%3D"},
		{"url-signature", "https://a.example/b?X-Amz-Signature=PW&a=1", g.like(`[a-f0-9]{64}`)},
		{"authorization-header", "Authorization: SSWS PW\r\n", "00" + random},
		{"authorization-header", "Authorization: Token PW\r\n", random},
		{"cookie", "Cookie: theme=dark; sessionid=PW; lang=en-GB\r\n", random},
		{"cookie", "Set-Cookie: token=PW; Path=/; Expires=Wed, 21 Oct 2026 07:28:00 GMT; HttpOnly\r\n", random},
		{"cookie", `{"Set-Cookie": "auth_token=PW; Path=/", "a": 1}`, random},
		{"cookie", "a.example\tFALSE\t/\tTRUE\t0\tsessionid\tPW\n", random},
		{"csrf-token", `<input type="hidden" name="csrfmiddlewaretoken" value="PW">`, random},
		{"csrf-token", `<input type="hidden" name="_token" value="PW">`, random},
		{"csrf-token", `<meta name="csrf-token" content="PW">`, random},
		{"csrf-token", `{"csrfToken": "PW"}`, random},
		{"generic-api-key", "WTF_CSRF_SECRET_KEY=PW\n", random},
		{"cookie", "\x1b[31mCookie: sid=PW\x1b[0m\n", random},
		{"github-pat", "**token: PW**", g.token()},
		{"github-pat", "token: **PW**", g.token()},
		{"github-pat", "~~token: PW~~", g.token()},
		{"github-pat", "Here is the new token: PW!", g.token()},
		{"password", "password=PW", "password1"},
		{"password", "create user a identified by 'PW';", "sunshine"},
		{"password", `{"password": "PW"}`, "password2"},
		{"card", "paid with PW", "4539 - 5787 - 6362 - 1486"},
		{"jwt", `{"access_token": "PW"}`, g.jwt()},
		{"github-app-token", "using PW now", "ghs_1234567_" + g.jwt()},
		{"salesforce-access-token", "using PW now", g.like(`00D[a-zA-Z0-9]{12}!AQ[a-zA-Z0-9._]{93}A`)},
		{"buildkite-user-access-token", "using PW now", g.like(`bkua_[a-f0-9]{40}`)},
	}
	for prefix, class := range map[string]string{
		"ya29.": "google-oauth-access-token", "gsk_": "groq-api-key", "xai-": "xai-api-key", "tvly-": "tavily-api-key",
		"r8_": "replicate-api-token", "e2b_": "e2b-api-key", "dckr_pat_": "dockerhub-personal-access-token", "whsec_": "webhook-secret",
		"sb_secret_": "supabase-project-api-key", "GOCSPX-": "google-oauth-client-secret",
		"lsv2_pt_": "langchain-langsmith-personal-access-token",
	} {
		cases = append(cases, sample{class, "using PW, now", prefix + random})
	}
	for _, c := range cases {
		checkForm(t, c.text, c.value, c.class)
	}
}

func TestANegativeCardInJSONIsMasked(t *testing.T) {
	const want = `{"id":"-[REDACTED:card]","ids":[1, "-[REDACTED:card]"]}`
	if got := string(scanAll(t, standard, `{"id":-4539578763621486,"ids":[1, -4539578763621486]}`, Options{}).Out); got != want {
		t.Errorf("got %s", got)
	}
}

func TestANumberedPasswordIsRatedLow(t *testing.T) {
	if found := scanAll(t, standard, "DB_PASSWORD=password1\n", Options{}).Findings; len(found) != 1 || found[0].Confidence != Low {
		t.Errorf("found %v", found)
	}
}

func TestBetterleaksTokensAreMaskedAlone(t *testing.T) {
	t.Parallel()
	var file struct {
		Rules []struct {
			ID, Regex  string
			SkipReport bool
		}
	}
	if err := toml.Unmarshal([]byte(betterleaks.DefaultConfig), &file); err != nil {
		t.Fatal(err)
	}
	// The first is made to be published. The patterns of the rest take more than their issuers make.
	others := []string{"posthog-project-api-key", "jwt", "salesforce-access-token.1"}
	g, tried := seeded(26), 0
	for _, r := range file.Rules {
		pattern, bare := strings.CutPrefix(strings.TrimPrefix(r.Regex, "(?i)"), `\b(`)
		pattern, ends := strings.CutSuffix(pattern, `)(?:\\?['"\x60]|[\s;]|\\[nr]|$)`)
		if !bare || !ends || r.SkipReport || slices.Contains(others, r.ID) || strings.Contains(pattern, `eyJ[`) {
			continue
		}
		tried++
		token := g.like(pattern)
		for _, form := range []string{"<a>PW</a><b>1</b>", `["PW","b"]`, "1,PW;b\n"} {
			before, after, _ := strings.Cut(form, "PW")
			out := masked(t, before+token+after)
			if inner := strings.TrimSuffix(strings.TrimPrefix(out, before), after); !onlyAMarker.MatchString(inner) {
				t.Errorf("%s: %q became %q", r.ID, before+token+after, out)
			}
		}
	}
	if tried < 100 {
		t.Errorf("only %d rules were tried", tried)
	}
}

var onlyAMarker = regexp.MustCompile(`^\[REDACTED:[a-z0-9-]+\]$`)

// A preview lets an app's own login through by class, so no other class may claim it, and it may hide no vendor's token.
func TestLoginsHaveOnlyTheirOwnClasses(t *testing.T) {
	g := seeded(23)
	random := g.like(`[a-zA-Z0-9]{31}7`)
	logins := byClass(map[string]Action{"cookie": Allow, "csrf-token": Allow, "jwt": Allow, "authorization-header": Allow})
	for _, form := range []string{
		"Set-Cookie: token=PW; Path=/", "set-cookie: access_token=PW", "Set-Cookie: XSRF-TOKEN=PW", "X-CSRF-Token: PW\n",
		"Authorization: Token PW",
		`<input type="hidden" name="authenticity_token" value="PW" />`, `<input type="hidden" name="token" value="PW">`, `{"csrf_token":"PW"}`,
	} {
		for _, value := range []string{random, g.jwt()} {
			text := strings.Replace(form, "PW", value, 1)
			if step := scanAll(t, standard, text, logins); string(step.Out) != text || len(step.Findings) == 0 {
				t.Errorf("%q became %q, with %v", text, step.Out, step.Findings)
			}
		}
		text := strings.Replace(form, "PW", "v1."+g.token(), 1)
		for _, o := range []Options{logins, {}} {
			found := scanAll(t, standard, text, o).Findings
			if !slices.ContainsFunc(found, func(f Finding) bool { return f.Class == "github-pat" && f.Action == Redact }) {
				t.Errorf("in %q, found %v", text, found)
			}
		}
	}
}

func TestAKeyLeavesTheDocumentAroundIt(t *testing.T) {
	key := seeded(24).privateKey(4)
	lines := strings.Split(key, "\n")
	cut := strings.Join(lines[:4], "\n")
	const m = "[REDACTED:private-key]"
	logged := func(lines []string) string {
		return `{"log":"` + strings.Join(lines, "\\n\"}\n{\"log\":\"") + "\\n\"}\n"
	}
	for text, want := range map[string]string{
		`{"k":"` + strings.ReplaceAll(cut, "\n", `\n`) + `","next":"value"}`: `{"k":"` + m + `","next":"value"}`,
		"<r><k>" + cut + "</k><next>1</next></r>":                            "<r><k>" + m + "</k><next>1</next></r>",
		"k: |\n  " + strings.ReplaceAll(cut, "\n", "\n  ") + "\nnext: 1\n":   "k: |\n  " + m + "\nnext: 1\n",
		`1,"` + cut + "\",next\n":                                            `1,"` + m + "\",next\n",
		"web | " + strings.ReplaceAll(cut, "\n", "\nweb | ") + "\ndb | up\n": strings.Repeat("web | "+m+"\n", 4) + "db | up\n",
	} {
		if got := masked(t, text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	got := masked(t, logged(slices.Insert(lines, 5, "Kg9x")))
	for line := range strings.Lines(got) {
		if !json.Valid([]byte(line)) || !strings.Contains(line, `{"log":"`+m) {
			t.Errorf("a key in a JSON log became %q", got)
		}
	}
}

func TestCodeAndProseAboutSecretsAreUntouched(t *testing.T) {
	t.Parallel()
	hash := seeded(25).like(`[a-f0-9]{40}`)
	for _, text := range []string{
		`{"key": "Linux-pip-` + hash + `"}`, "Cache restored from key: Linux-x64-node-" + hash, "CACHE_KEY=" + hash, "idempotency_key: " + hash,
		"missing key: " + hash, "using RSA key " + hash, `{"customer_key": "` + hash + `"}`, "<password>Enter your password</password>",
		"sandbox_id=" + hash[:32], `<label for="id_password1">Password1:</label>`, `url = "?password=" + quote(pw1) + "&user2=" + u`,
		"- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n", "- name: DB_PASSWORD\n  value: ${DB_PASSWORD}\n",
		"<password>${env.PW}</password>",
		"if not password:\n    raise_error2(x)\n", "Enter the password again\n", "login and password required",
		"a row is identified by something",
		"  password: hashedPassword,\n", "    PASSWORD=settings_value,\n", "mysql -u root -p shop", "mysql --port=3306",
		"docker run -p 8080:8080 a",
		"--password PASSWORD", "--password-file /run/secrets/db1", "auth=(user, password)", "Cookie: theme=dark; lang=en-GB",
		"http://a.example:8080,b",
		"main.go:5432:12:error:unused variable", "token := sha256.Sum256(data[:32])", "xai-grok-4-fast-reasoning-latest",
		"sk_buff_head_init_list_2", `fields = ("password1", "password2")`, "password: ********", `name="_csrf" value="abc123def456ghi789"`,
		`UNRESERVED_PAT = r"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._!\-~"`,
		`KEY_CHARS = "abcdefghijklmnopqrstuvwxyz0123456789"`, "'Lock-Token': 'urn:uuid:" + hash[:8] + "-5da4-22e1-f5b5-" + hash[:12] + "'",
		"<commons.releaseManagerKey>" + strings.ToUpper(hash) + "</commons.releaseManagerKey>",
		"\t((NS,u'class'), None): cnv_namespacedToken,\n\t((NS,u'style-name'), None): cnv_StyleNameRef,\n",
		"- value: Xk9mP2vLq8wZ\n- name: DB_PASSWORD\n", `<input type="submit" value="Continue" name="reset_password">`,
		`<input value="on" name="show_password">`,
	} {
		if got := masked(t, text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}
