package request

import (
	"fmt"
	"strings"
	"testing"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

func TestKernelsAndFoldersAreChecked(t *testing.T) {
	const repo = `"session": "s", "repo": {"url": "https://git.example.com/a/b", "path": `
	for fields, want := range map[string]string{
		`"session": "s", "language": "js", "code": "1", "kernel": "k"`:   "<nil>",
		`"session": "s", "language": "python", "restart": true`:          "<nil>",
		`"session": "s", "shell": "a", "restart": true`:                  "<nil>",
		`"language": "python", "code": "1", "kernel": "k"`:               "need a session",
		`"session": "s", "language": "bash", "code": "1", "kernel": "k"`: "kernel needs the language",
		`"session": "s", "language": "js", "code": "1", "kernel": "a b"`: "kernel must be",
		`"session": "s", "restart": true`:                                "restart needs a shell",
		`"session": "s", "command": ["ls"], "restart": true`:             "restart needs a shell",
		repo + `"."}`:      "<nil>",
		repo + `"a/b/"}`:   "<nil>",
		repo + `"a/../b"}`: "repo.path",
		repo + `"/"}`:      "repo.path",
	} {
		r := new(sluicev1.Request)
		if err := wire.JSON.Unmarshal([]byte("{"+fields+"}"), r); err != nil {
			t.Fatal(err)
		}
		err := Normalize(r, func(string) ([]sandboxes.Language, error) { return sandboxes.BuiltinLanguages(), nil })
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", fields, err, want)
		}
	}
}
