package templates_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
)

// project returns a build's context. The tests of RUN lines, which need a sandbox, are with the command.
func project(t *testing.T) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(archive(t, "./", "lib/", "lib/a: unpacked", "lib/b => lib/a"))
	must(t, errors.Join(err, w.Close()))
	dir := filepath.Join(t.TempDir(), "project")
	for file, text := range map[string]string{
		"a.txt": "a", "b.txt": "b", "src/main.py": "main", "src/.env": "secret", "docs/keep.md": "kept", "docs/drop.md": "dropped",
		"rootfs/bin/tool": "tool", "lib.tgz": packed.String(), "base.tar": string(archive(t, shell, "saved: yes")), "../outside": "outside",
		"escape.tar":         string(archive(t, "../x: x")),
		".dockerignore":      "\uFEFF# comment\r\n**/.env\r\ndocs\r\n!docs/keep.md\r\n*.t??\r\n!*.txt\r\n",
		"other.dockerignore": "",
	} {
		file = filepath.Join(dir, file)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)))
	}
	must(t, os.Symlink("../outside", filepath.Join(dir, "link")))
	return dir
}

func buildDockerfile(t *testing.T, store *templates.Store, d templates.Dockerfile, text string) (templates.Manifest, string, error) {
	var log bytes.Buffer
	d.Text = []byte(text)
	d.Start = func(context.Context, sandboxes.Template) (templates.BuildSandbox, []string, error) {
		return nil, nil, errors.New("there is no sandbox here")
	}
	m, err := store.BuildDockerfile(t.Context(), "built", d, &log)
	return m, log.String(), err
}

func TestADockerfileCopiesAndSetsVariables(t *testing.T) {
	store, dir := open(t, t.TempDir(), nil), project(t)
	settings := templates.Settings{
		Env: map[string]string{"KEPT": "1"}, Languages: []sandboxes.Language{{Name: "own", File: "x", Run: []string{"sh", "x"}}},
	}
	_, err := store.ImportArchive(t.Context(), "plain", bytes.NewReader(archive(t, "usr/bin/sh: sh", "bin -> usr/bin")), settings)
	must(t, err)
	d := templates.Dockerfile{Path: "Dockerfile", Context: dir, Args: map[string]string{"WHO": "you", "SPARE": ""}}
	m, log, err := buildDockerfile(t, store, d, `ARG BASE=plain
FROM ./no-such-image AS unused
FROM scratch AS files
COPY . /all
FROM $BASE AS middle
ARG WHO=nobody BASE
ENV GREETING="hello $WHO" PATH=/opt/app:$PATH FROM=$BASE
WORKDIR /opt
FROM middle
WORKDIR app
COPY *.txt missing* ./
COPY a.txt renamed
COPY src/main.py /opt
COPY --chown=1:1 --chmod=755 rootfs /
COPY --from=files /all/src /all/do*/ from/
COPY <<END greeting
$GREETING, 'again'
END
COPY a.txt /workspace/
CMD ["true"]
`)
	must(t, err)
	wantFiles(t, root(t, store, "built"), map[string]string{
		"opt/app/a.txt": "a", "opt/app/b.txt": "b", "opt/app/renamed": "a", "opt/main.py": "main", "usr/bin/tool": "tool", "bin/sh": "sh",
		"opt/app/from/main.py": "main", "opt/app/from/.env": "", "opt/app/from/keep.md": "kept", "opt/app/from/drop.md": "",
		"opt/app/greeting": "hello you, 'again'\n", "all/a.txt": "",
	})
	path := "PATH=/opt/app:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	if !slices.Equal(m.Env, []string{"FROM=plain", "GREETING=hello you", "KEPT=1", path}) || !slices.Contains(m.Runs, "own") {
		t.Errorf("got %+v", m)
	}
	for _, want := range []string{
		"line 20: CMD has no effect", `line 19: the files in /workspace, such as "a.txt", are left out`,
		"line 10: WORKDIR counts only for the build", "the argument SPARE was not used",
	} {
		if !strings.Contains(log, "warning: "+want) {
			t.Errorf("no warning says %q in\n%s", want, log)
		}
	}
}

func TestADockerfileStartsFromAnImageAndUnpacksArchives(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(server.Listener.Addr().String() + "/base:1")
	must(t, err)
	base, err := mutate.Config(image(t, archive(t, shell)), v1.Config{WorkingDir: "/srv", Env: []string{"DIR=own"}})
	must(t, errors.Join(err, remote.Write(tag, base)))

	store, dir := open(t, t.TempDir(), nil), project(t)
	d := templates.Dockerfile{Path: filepath.Join(dir, "other"), Context: dir, Target: "first"}
	_, _, err = buildDockerfile(t, store, d, "FROM "+tag.String()+` AS First
ADD lib.tgz a.txt $DIR/
COPY lib.tgz --not-unpacked
COPY --from=./base.tar /saved .
FROM ./no-such-image`)
	must(t, err)
	packed, err := os.ReadFile(filepath.Join(dir, "lib.tgz"))
	must(t, err)
	wantFiles(t, root(t, store, "built"), map[string]string{
		"srv/own/lib/a": "unpacked", "srv/own/lib/b": "unpacked", "srv/own/a.txt": "a", "srv/saved": "yes",
		"srv/--not-unpacked": string(packed),
	})
}

func TestALinkDoesNotBringBackAnIgnoredFile(t *testing.T) {
	store, dir := open(t, t.TempDir(), nil), project(t)
	must(t, errors.Join(os.Symlink("src/.env", filepath.Join(dir, "to-file")), os.Symlink("docs", filepath.Join(dir, "to-folder"))))
	d := templates.Dockerfile{Path: "Dockerfile", Context: dir}
	for _, source := range []string{"to-file", "to-folder/drop.md"} {
		_, _, err := buildDockerfile(t, store, d, "FROM ./base.tar\nCOPY "+source+" /")
		wantError(t, err, ".dockerignore leaves it out")
	}
	_, _, err := buildDockerfile(t, store, d, "FROM ./base.tar\nCOPY to-folder /copied")
	must(t, err)
	wantFiles(t, root(t, store, "built"), map[string]string{"copied/keep.md": "kept", "copied/drop.md": ""})
}

func TestADockerfileIsRefusedWithItsLine(t *testing.T) {
	folder, dir := t.TempDir(), project(t)
	store := open(t, folder, nil)
	must(t, os.WriteFile(filepath.Join(dir, ".dockerignore"), []byte("**/.env"), 0o644))
	for text, want := range map[string]string{
		"# nothing":             "no instructions",
		"ENV A=1\nFROM scratch": "line 1: only ARG may come before",
		"# syntax=example.com/other\nFROM scratch":                    "line 1: the syntax",
		"FROM scratch\n\nPASTE a b":                                   "line 3: unknown instruction: PASTE",
		"FROM scratch\nONBUILD RUN x":                                 "line 2: ONBUILD is not supported",
		"FROM scratch\nRUN --mount=type=secret,id=a x":                "line 2: RUN --mount=type=secret,id=a is not supported",
		"FROM scratch\nCOPY --parents a b":                            "line 2: COPY --parents is not supported",
		"FROM scratch\nRUN <<END\nx":                                  "line 2: unterminated heredoc",
		"FROM scratch\nRUN x":                                         "line 2: a stage with a RUN line needs sh",
		"FROM scratch\nADD https://example.com/a /":                   "line 2: ADD of a URL",
		"FROM scratch\nCOPY src/.env /":                               `line 2: "src/.env": .dockerignore leaves it out`,
		"FROM scratch\nCOPY ../outside /":                             `line 2: "outside": there is no such file`,
		"FROM scratch\nCOPY link /":                                   "path escapes",
		"FROM scratch\nCOPY *.txt /one":                               "line 2: with several sources",
		"FROM scratch\nCOPY none* /":                                  "line 2: nothing matches",
		"FROM scratch\nADD escape.tar /a/":                            `a path with ".."`,
		"FROM scratch AS a\nCOPY --from=a x y":                        "line 2: --from=a must name an earlier stage",
		"FROM --platform=windows/arm scratch":                         "line 1: the platform",
		"FROM base":                                                   "line 1: base: there is no such template yet",
		"FROM /etc":                                                   "line 1: /etc: a saved image must be inside the context",
		"FROM ./link":                                                 "must be inside the context",
		"FROM scratch\nENV A=aa" + strings.Repeat("\nENV A=$A$A", 40): "a word expands to more than",
	} {
		_, _, err := buildDockerfile(t, store, templates.Dockerfile{Path: "Dockerfile", Context: dir}, text)
		wantError(t, err, want)
	}
	if n := stored(t, folder); n != 0 {
		t.Errorf("%d files are left", n)
	}
}
