package request

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestOrdinaryPackagesAreAccepted(t *testing.T) {
	for language, names := range map[string][]string{
		"python":     {"requests", "ruamel.yaml", "Django>=4.2, <5", "uvicorn[standard]==0.30.*", "torch == 2.3.1+cpu", "a~=1.0"},
		"javascript": {"lodash", "@types/node@^22", "react@>=18 <20", "left-pad@latest", "socket.io@4.x"},
		"bash":       {"pip:requests", "npm:@types/node@^22", "apt:g++", "apt:git=1:2.47.3-0+deb13u1"},
		"":           nil,
	} {
		if err := ValidatePackages(language, names); err != nil {
			t.Errorf("%s: %v", language, err)
		}
	}
}

func TestAPackageHasOneSpelling(t *testing.T) {
	for _, c := range []struct{ language, program, packages, want string }{
		{"python", "", "a pip:b npm:c pip", "[a b npm:c pip]"},
		{"", "python3", "a npm:b", "[pip:a npm:b]"},
		{"", "/usr/bin/node", "a", "[npm:a]"},
		{"", "make", "a", `packages[0]: say what installs "a"`},
		{"bash", "", "pip:a gem:b", `packages[1]: say what installs "gem:b"`},
		{"bash", "", "pip:-rfile", "packages[0]: write a name"},
		{"bash", "", "apt:git-", "packages[0]: write a name"},
		{"python", "", "npm:a@npm:b", "packages[0]: write a name"},
	} {
		r := &sluicev1.Request{Language: c.language, Command: strings.Fields(c.program), Packages: strings.Fields(c.packages)}
		err := packages(r)
		if got := fmt.Sprint(cmp.Or[any](err, &r.Packages)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
