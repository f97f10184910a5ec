package workspace

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

// These fail before any sandbox is used. The steps themselves are tested in
// package egress, with the gateway that they need.
func TestUsersTextNeverBecomesAnOption(t *testing.T) {
	const url = "https://git.example.com/acme/app"
	for field, repos := range map[string][]Repo{
		"repo.url:":   {{URL: "--upload-pack=id"}, {URL: "ext::sh -c id"}, {}},
		"repo.ref:":   {{URL: url, Ref: "--upload-pack=id"}, {URL: url, Ref: "main:refs/heads/x"}},
		"repo.push:":  {{URL: url, Push: "-f"}, {URL: url, Push: "refs/tags/v1"}, {URL: url, Push: "HEAD"}},
		"repo.depth:": {{URL: url, Depth: -1}},
	} {
		for _, repo := range repos {
			if _, err := Checkout(context.Background(), nil, nil, repo); !strings.HasPrefix(fmt.Sprint(err), field) {
				t.Errorf("%+v: got %v", repo, err)
			}
		}
	}
	if err := Diff(context.Background(), nil, nil, "", "--output=x", nil); err == nil {
		t.Error("an option was taken as the base of a diff")
	}
	for _, language := range []string{"python", "typescript"} {
		for _, name := range []string{
			"", "-r", "--index-url=x", "a; id", "$(id)", "a\nb", "a\n", "./a", "a/b", "a.whl", "a.tar.gz", "git+https://example.com/a",
			"a @ https://example.com/a", "a@npm:b", "a@file:..", "a@..", strings.Repeat("a", 301),
		} {
			err := Install(context.Background(), nil, nil, language, []string{"ok", name})
			if !strings.HasPrefix(fmt.Sprint(err), "packages[1]:") {
				t.Errorf("%s, %q: got %v", language, name, err)
			}
		}
	}
}

func TestLongOutputIsCutBetweenLines(t *testing.T) {
	h := &head{}
	fmt.Fprint(h, "first\n", strings.Repeat("x", maxOutput))
	if got := h.String(); got != "first\n..." {
		t.Errorf("got %.40q", got)
	}
}
