package scan

import (
	"encoding/base64"
	"fmt"
	"math/big"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// A sample is a text with one value in it that must be masked. All are made at
// run time, so that no file holds anything that looks like a live key.
type sample struct{ class, text, value string }

type generator struct{ *rand.Rand }

func seeded(seed uint64) generator { return generator{rand.New(rand.NewPCG(seed, 6))} }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

// like returns a random text that matches pattern.
func (g generator) like(pattern string) string {
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		panic(err)
	}
	return string(g.expand(nil, re))
}

func (g generator) expand(out []byte, re *syntax.Regexp) []byte {
	lo, hi := 1, 1
	switch re.Op {
	case syntax.OpLiteral:
		if re.Flags&syntax.FoldCase != 0 {
			return append(out, strings.ToLower(string(re.Rune))...)
		}
		return append(out, string(re.Rune)...)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return append(out, pick(g, []byte("abcdefXYZ0123456789.")...))
	case syntax.OpCharClass:
		var members []byte
		for i := 0; i < len(re.Rune); i += 2 {
			for r := max(re.Rune[i], ' '); r <= min(re.Rune[i+1], '~'); r++ {
				if r != '\\' {
					members = append(members, byte(r))
				}
			}
		}
		return append(out, pick(g, members...))
	case syntax.OpAlternate:
		return g.expand(out, pick(g, re.Sub...))
	case syntax.OpQuest:
		lo = 0
	case syntax.OpStar, syntax.OpPlus:
		lo, hi = 8, 24
	case syntax.OpRepeat:
		if lo, hi = re.Min, re.Max; hi < 0 || hi > lo+30 {
			hi = lo + 30
		}
	}
	for range lo + g.IntN(hi-lo+1) {
		for _, sub := range re.Sub {
			out = g.expand(out, sub)
		}
	}
	return out
}

func (g generator) token() string { return g.like(`ghp_[a-zA-Z0-9]{36}`) }

func (g generator) privateKey(lines int) string {
	key := "-----BEGIN RSA PRIVATE" + " KEY-----\n"
	for range lines {
		key += g.like(`[A-Za-z0-9+/]{64}`) + "\n"
	}
	return key + "-----END RSA PRIVATE" + " KEY-----"
}

func (g generator) jwt() string {
	enc := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	return enc(`{"alg":"HS256","typ":"JWT"}`) + "." + enc(g.like(`\{"sub":"\d{8}","iat":17\d{8}\}`)) + "." + g.like(`[\w-]{42}A`)
}

type vendor struct {
	ID, Regex, Path string
	SecretGroup     int
	re              *regexp.Regexp
}

// vendors returns the gitleaks rules that describe a token, as gitleaks has them.
var vendors = sync.OnceValue(func() []vendor {
	var file struct{ Rules []vendor }
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &file); err != nil {
		panic(err)
	}
	all := slices.DeleteFunc(file.Rules, func(v vendor) bool {
		return v.Path != "" || strings.HasPrefix(v.ID, "curl-") || slices.Contains([]string{"generic-api-key", "private-key", "jwt"}, v.ID)
	})
	for i := range all {
		all[i].re = regexp.MustCompile(all[i].Regex)
	}
	return all
})

// plainest takes the optional context out of a gitleaks pattern.
var plainest = strings.NewReplacer(
	`[\w.-]{0,50}?`, ``, `(?:[ \t\w.-]{0,20})[\s'"]{0,3}`, `(?-i:_token)`, `(?:=|>|:{1,3}=|\|\||:|=>|\?=|,)[\x60'"\s=]{0,5}`, `=`,
	`(?:[\x60'"\s;]|\\[nr]|$)`, ``, `(?:[\x60'"\s;]|\\[nr]|$|\b)`, ``, `(?:[^\w-]|\z)`, ``, `(?:[^a-zA-Z0-9+/]|\z)`, ``,
	`(?:^|[\\'"\x60\s>=:(,)])`, ``, `(?:$|[\\'"\x60\s<),])`, ``, `|[a-fA-F0-9]{40})`, `)`,
)

// vendorToken returns a token that the rule's own pattern accepts, and the name
// that must go before it, if any.
func (g generator) vendorToken(v vendor) (name, value string) {
	for range 100 {
		text := g.like(plainest.Replace(v.Regex))
		if !v.re.MatchString(text) {
			continue
		}
		if name, value, ok := strings.Cut(text, "_token="); ok {
			return name + "_token", value
		}
		if v.ID == "sidekiq-sensitive-url" || v.ID == "gitlab-session-cookie" {
			return "", strings.TrimRight(text, "/|#?:")
		}
		return "", text
	}
	panic("no sample for " + v.ID)
}

// The places in which programs print a named value, and a bare one.
var (
	namedPlaces = []string{"%s=%s", "export %s='%s'", `{"%s": "%s", "n": 1}`, "  %s: %s", `%s = "%s"`, "Config(%s=%s, debug=True)", "GET /v1/x?%s=%s&page=2"}
	barePlaces  = []string{"%s", "using %s for this call", `client = Client("%s")`, `["%s", "other"]`, "retrying with %s, attempt 2", "INFO [%s] rejected", "<v>%s</v>"}
)

func (g generator) place(class, name, value string) sample {
	if name == "" {
		return sample{class, fmt.Sprintf(pick(g, barePlaces...), value), value}
	}
	return sample{class, fmt.Sprintf(pick(g, namedPlaces...), name, value), value}
}

func (g generator) vendorSample() sample {
	v := pick(g, vendors()...)
	name, value := g.vendorToken(v)
	return g.place(v.ID, name, value)
}

// otherSecret returns a secret that belongs to no vendor.
func (g generator) otherSecret() sample {
	random := g.like(pick(g, `[a-zA-Z0-9]{32}`, `[a-f0-9]{32}`, `[a-f0-9]{64}`, `[a-z0-9]{24}`, `[A-Za-z0-9+/]{40}`, `[A-Za-z0-9]{20}`))
	password := g.like(pick(g, `[A-Z][a-z]{5,8}\d{2,4}[!*]?`, `[a-zA-Z]{4}\d[a-zA-Z0-9]{8}`))
	in := func(class, format, value string) sample { return sample{class, fmt.Sprintf(format, value), value} }
	switch g.IntN(8) {
	case 0:
		return in("private-key", "%s", g.privateKey(3+g.IntN(20)))
	case 1:
		return g.place("jwt", "", g.jwt())
	case 2:
		return in("url-password", pick(g, "postgres://app:%s@db:5432/x", "redis://:%s@cache", "https://ci:%s@git.example.com/a.git"), password)
	case 3:
		return in("authorization-header", pick(g, "> Authorization: Bearer %s", `{"Authorization": "Token %s"}`, `curl -H "Authorization: Bearer %s" x`), random)
	case 4:
		return in("authorization-header", "authorization: Basic %s", toBase64("deploy:"+password))
	case 5:
		return g.place("password", pick(g, "password", "DB_PASSWORD", "passwd"), password)
	default:
		return g.place("generic-api-key", pick(g, "API_KEY", "client_secret", "authToken", "aws_secret_access_key", "SESSION_SECRET", "x-api-key"), random)
	}
}

func (g generator) encodedSecret() sample {
	s := g.vendorSample()
	text := pick(g, encodings...).encode(s.text)
	return sample{class: s.class, text: text}
}

// withLuhn appends the check digit, worked out without the code under test.
func withLuhn(digits string) string {
	sum := 0
	for i := range digits {
		d := int(digits[len(digits)-1-i] - '0')
		sum += [2][10]int{{0, 2, 4, 6, 8, 1, 3, 5, 7, 9}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}[i%2][d]
	}
	return digits + strconv.Itoa((10-sum%10)%10)
}

func (g generator) card() string {
	n := withLuhn(g.like(pick(g, `4\d{14}`, `5[1-5]\d{13}`, `2[3-6]\d{13}`, `3[47]\d{12}`, `6011\d{11}`, `35[3-8]\d{12}`, `62\d{13}`)))
	sep := pick(g, "", " ", "-")
	if len(n) == 15 {
		return n[:4] + sep + n[4:10] + sep + n[10:]
	}
	return strings.TrimSuffix(wrap(n, 4, sep), sep)
}

func (g generator) iban() string {
	s := g.like(pick(g, `DE\d{18}`, `GB[A-Z]{4}\d{14}`, `FR\d{23}`, `NL[A-Z]{4}\d{10}`, `ES\d{20}`, `CH\d{17}`, `NO\d{11}`))
	var digits string
	for _, r := range s[2:] + s[:2] + "00" {
		n, _ := strconv.ParseInt(string(r), 36, 0)
		digits += strconv.FormatInt(n, 10)
	}
	n, _ := new(big.Int).SetString(digits, 10)
	s = fmt.Sprintf("%s%02d%s", s[:2], 98-n.Mod(n, big.NewInt(97)).Int64(), s[2:])
	return strings.TrimSpace(wrap(s, 4, pick(g, "", " ")))
}

var personalClasses = []string{"card", "iban", "us-ssn", "email", "phone", "ipv4", "ipv6"}

func (g generator) personal(class string) sample {
	var value string
	switch class {
	case "card":
		value = g.card()
	case "iban":
		value = g.iban()
	case "us-ssn":
		value = g.like(`[1-5]\d\d-[1-9]\d-[1-9]\d{3}`)
	case "email":
		value = g.like(`[a-z]{3,8}([._+][a-z0-9]{2,8})?@([a-z]{2,6}\.)?[a-z]{4,10}\.(com|org|io|de|co\.uk)`)
	case "phone":
		value = g.like(`\((212|415|617)\) [2-9][2-9]\d-\d{4}|(212|415|617)-[2-9][2-9]\d-\d{4}|\+1 (212|415) [2-9][2-9]\d \d{4}|` +
			`\+44 20 7[2-9]\d\d \d{4}|\+4930[2-9]\d{7}|\+33 6 [1-8]\d \d\d \d\d \d\d|\+91 9[4-9]\d{3} \d{5}`)
	case "ipv4":
		value = fmt.Sprintf("%d.%d.%d.%d", pick(g, 1+g.IntN(126), 128+g.IntN(96)), g.IntN(256), g.IntN(256), 1+g.IntN(254))
	case "ipv6":
		value = g.like(`2[0-9a][0-9a-f]{2}(:[1-9a-f][0-9a-f]{0,3}){7}|2001:db8::[1-9a-f][0-9a-f]{0,3}|fe80::[1-9a-f]{4}:[1-9a-f]{4}`)
	}
	format := pick(g, "%s", "17,active,%s,2024", `{"value": "%s"}`, "We have %s on file.", "Please use %s.", "field=%s next=1", "| %s |", "<td>%s</td>")
	return sample{class, fmt.Sprintf(format, value), value}
}

// logLine returns a line of a service's log, with nothing in it to mask but an
// IP address now and then.
func (g generator) logLine() string {
	when := fmt.Sprintf("2026-03-%02dT%02d:%02d:%02d.%03dZ", 1+g.IntN(28), g.IntN(24), g.IntN(60), g.IntN(60), g.IntN(1000))
	id := fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", g.Uint32(), g.IntN(1<<16), g.IntN(1<<12), g.IntN(1<<12), g.Uint64()>>16)
	path := pick(g, "/api/v2/orders", "/static/app.js", "/auth/login", "/healthz", "/search?q=red%20shoes")
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf(`10.%d.%d.%d - - [%s] "GET %s HTTP/1.1" 200 %d "-" "Mozilla/5.0 (X11; Linux x86_64)"`, g.IntN(256), g.IntN(256), g.IntN(256), when, path, g.IntN(90000))
	case 1:
		return fmt.Sprintf(`{"time":"%s","level":"info","msg":"request done","request_id":"%s","path":"%s","took_ms":%v}`, when, id, path, g.Float64()*90)
	case 2:
		return fmt.Sprintf("%s \x1b[32mINFO\x1b[0m worker-%d cache miss key=orders:%d ts=%d", when, g.IntN(16), g.IntN(1e6), 17e11+g.Int64N(1e11))
	case 3:
		return fmt.Sprintf("epoch %d/200 step %d loss=%v lr=%.2e accuracy=%.4f", g.IntN(200), g.IntN(1e5), g.Float64(), g.Float64()/1e3, g.Float64())
	case 4:
		return fmt.Sprintf("%s deploy: checked out commit %016x%016x%08x in /srv/releases/%d", when, g.Uint64(), g.Uint64(), g.Uint32(), g.IntN(900))
	default:
		return fmt.Sprintf("%s WARN connection pool is nearly full, retrying in %dms (attempt %d of 5)", when, g.IntN(900), 1+g.IntN(5))
	}
}
