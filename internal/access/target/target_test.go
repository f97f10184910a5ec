package target

import (
	"net/url"
	"strings"
	"testing"
)

// check compares parse(input) with want, where "" means an error.
func check(t *testing.T, cases map[string]string, parse func(string) (string, error)) {
	t.Helper()
	for input, want := range cases {
		got, err := parse(input)
		if err != nil {
			got = ""
		}
		if got != want || want == "" && err == nil {
			t.Errorf("%q: got %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestPatternsHaveOneForm(t *testing.T) {
	check(t, map[string]string{
		"Example.com.":                 "example.com",
		"EXAMPLE.com:0443":             "example.com:443",
		"bücher.example":               "xn--bcher-kva.example",
		"ｅｘａｍｐｌｅ。com":                  "example.com",
		"[::ffff:203.0.113.7]:80":      "203.0.113.7:80",
		"::FFFF:cb00:7107":             "203.0.113.7",
		"[2001:DB8:0::1]":              "[2001:db8::1]",
		"*.Example.com:8443":           "*.example.com:8443",
		"r3---edge.my_service.example": "r3---edge.my_service.example",

		"": "", "*": "", "*.": "", "a.*.example": "", "*.203.0.113.7": "", "example.com:0": "", "example.com:65536": "",
		"example.com:": "", "https://example.com": "", "user@example.com": "", "a..example": "", "a b.example": "",
		"3405803783": "", "0xcb.0.113.7": "", "203.0.113": "", "0313.0.113.7": "", "[2001:db8::1%eth0]": "",
		strings.Repeat("a", 64) + ".example": "", "example.com\n": "",
	}, func(s string) (string, error) {
		p, err := ParsePattern(s)
		return p.String(), err
	})
}

func TestPatternMatches(t *testing.T) {
	for _, c := range []struct {
		pattern string
		e       Endpoint
		want    bool
	}{
		{"example.com", Endpoint{"example.com", 443}, true},
		{"example.com", Endpoint{"example.com", 80}, true},
		{"example.com", Endpoint{"example.com", 8443}, false},
		{"example.com:8443", Endpoint{"example.com", 443}, false},
		{"example.com", Endpoint{"a.example.com", 443}, false},
		{"*.example.com", Endpoint{"a.b.example.com", 443}, true},
		{"*.example.com", Endpoint{"example.com", 443}, false},
		{"*.example.com", Endpoint{"badexample.com", 443}, false},
	} {
		if p, _ := ParsePattern(c.pattern); p.Matches(c.e) != c.want {
			t.Errorf("%s matching %s: want %v", c.pattern, c.e, c.want)
		}
	}
}

func TestPath(t *testing.T) {
	check(t, map[string]string{
		"": "/", "/": "/", "/a/": "/a/", "/a/b/..": "/a/", "//a///b": "/a/b", "/../a": "/a",
		"/public/../admin": "/admin", "/public/%2e%2E/admin": "/admin", "/%61dmin": "/admin",
		"/admin;x=1": "/admin%3Bx=1", "/@scope%2fname": "/@scope%2Fname", "/é a": "/%C3%A9%20a", "/v1..v2": "/v1..v2",

		"/public/..;/admin": "", "/public/..%2fadmin": "", `/public/..\admin`: "", "/public/%252e%252e/admin": "",
		"/a%00": "", "/a%0d%0a": "", "/a%": "", "/a%4": "", "/a%zz": "", "/" + strings.Repeat("a", maxPath): "",
	}, Path)
}

func TestRepositoriesHaveOneForm(t *testing.T) {
	const app = "https://git.example.com/acme/app"
	check(t, map[string]string{
		app: app, app + ".git": app, app + ".git/": app, "HTTPS://Git.Example.com.:443/acme//app": app,
		"git@git.example.com:acme/app.git": app, "ssh://git@git.example.com:2222/acme/app.git": app,
		"https://git.example.com/acme/other/../app": app,
		"http://127.0.0.1:8080/My%20Team/_git/app":  "http://127.0.0.1:8080/My%20Team/_git/app",

		"https://git.example.com": "", "https://git.example.com/.git": "", "https://u:p@git.example.com/a": "", app + "?x": "",
		app + ".git.git": "", app + ".git/other": "", app + "%2F..": "", app + "/...git": "", "file:///etc": "", "ext::sh -c id": "",
		"--upload-pack=id": "", "/srv/app": "", app + "$(id)": "",
	}, func(s string) (string, error) {
		r, err := ParseRepository(s)
		return r.String(), err
	})
	if _, err := ParseRepository("https://user:hunter2@git.example.com/%zz"); strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error repeats a password: %v", err)
	}
}

func TestCheckRef(t *testing.T) {
	cases := map[string]string{}
	for _, good := range []string{"main", "sluice/fix-1", "v1.2.3", "refs/pull/7/head", "größe", "a$(b)"} {
		cases[good] = good
	}
	for _, bad := range []string{
		"", "--upload-pack=x", "+main", "a:b", "a..b", "a b", "a\nb", "a/", "/a", "a/.b", "a.lock", "a@{1}", "a^", "\xff",
	} {
		cases[bad] = ""
	}
	check(t, cases, func(s string) (string, error) { return s, CheckRef(s) })
}

// What is judged must be what is sent, so the canonical form must survive both
// a second pass and net/url.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/a/%2e%2e/b;c", "//%252e/[x]", "/é/./%2F"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		once, err := Path(input)
		if err != nil || len(once) > maxPath {
			return
		}
		if twice, err := Path(once); twice != once {
			t.Fatalf("%q became %q, then %q (%v)", input, once, twice, err)
		}
		if u, err := url.Parse("https://example.com" + once); err != nil || u.RequestURI() != once {
			t.Fatalf("%q would be sent as %v (%v)", once, u, err)
		}
	})
}
