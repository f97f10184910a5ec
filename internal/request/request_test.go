package request_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

func builtin(string) ([]sandboxes.Language, error) { return sandboxes.BuiltinLanguages(), nil }

func read(text string) (*sluicev1.Request, error) {
	r := new(sluicev1.Request)
	if err := wire.JSON.Unmarshal([]byte(text), r); err != nil {
		return nil, err
	}
	return r, request.Normalize(r, builtin)
}

const plain = `{"language":"python","code":"a\nb\n","files":[{"path":"d/x.py","text":"c\n"}],"network":["example.com"]}`

func TestSpellingsOfOneRequestHaveOneDigest(t *testing.T) {
	want, err := read(plain)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		old, new string
		same     bool
	}{
		{`"python"`, `" PY "`, true},
		{`"a\nb\n"`, `"\ufeffa\r\nb\r\n"`, true},
		{`"c\n"`, `"c\r\n"`, false},
		{`"c\n"`, `"c\n","mode":"644"`, true},
		{`d/x.py`, `./d//x.py`, true},
		{`example.com`, `Example.COM.`, true},
		{`{"language"`, `{"id":"x","timeout":"1m","memory_mb":1024,"cpus":1,"language"`, true},
		{`"c\n"`, `"d\n"`, false},
		{`{"language"`, `{"retry":true,"language"`, false},
	} {
		got, err := read(strings.Replace(plain, c.old, c.new, 1))
		if err != nil || (request.Digest(got) == request.Digest(want)) != c.same {
			t.Errorf("with %s: %v, %v; the same digest should be %v", c.new, got, err, c.same)
		}
	}
}

var faults = map[string]string{
	`"files":[{"path":"a","text":""},{"path":"./a","text":""}]`:                 `files[1].path: "a" is given twice`,
	`"files":[{"path":"a/b","text":""},{"path":"a","text":""}]`:                 `"a" is a file, and cannot also be a folder`,
	`"files":[{"path":"a/","text":""}]`:                                         "must name a file",
	`"files":[{"path":"a"}]`:                                                    "files[0] needs one of",
	`"artifacts":["[a"]`:                                                        "is not a valid glob",
	`"stdin":"a","stdin_base64":"YQ=="`:                                         "both given",
	`"labels":{"":"a"}`:                                                         "has no name",
	`"repo":{"url":"https://git.example.com/a/b","ref":"--x"}`:                  "ref",
	`"repo":{"url":"https://git.example.com/a/b","pull_request":{"title":"t"}}`: "needs repo.push",
}

func TestFaultsAreNamed(t *testing.T) {
	for fields, want := range faults {
		if _, err := read(`{"command":["true"],` + fields + `}`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", fields, err, want)
		}
	}
}

// FuzzNormalize checks that no accepted request names a path outside the working
// directory or an id that could change a subject.
func FuzzNormalize(f *testing.F) {
	f.Add(plain)
	for fields := range faults {
		f.Add(`{"id":"a","command":["true"],` + fields + `}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := read(text)
		if err != nil {
			return
		}
		paths := r.Artifacts
		for _, file := range r.Files {
			paths = append(paths, file.Path)
		}
		for _, path := range paths {
			if !fs.ValidPath(path) || path == "." {
				t.Fatalf("accepted the path %q", path)
			}
		}
		if _, err := wire.Protobuf.Marshal(r); err != nil || strings.ContainsAny(r.Id, ".*> \r\n") {
			t.Fatalf("accepted %v: %v", r, err)
		}
	})
}
