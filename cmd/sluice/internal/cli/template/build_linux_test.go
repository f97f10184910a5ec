package template_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/template"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// smallRoot returns the files of a root file system that has a few of the host's programs, by path.
func smallRoot(t *testing.T) map[string]string {
	files := map[string]string{"etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:50::/home/app:/bin/sh\n", "home/app/.profile": "\n"}
	for _, name := range strings.Fields("sh bash env tar cat chmod chown id mkdir rm") {
		program := testenv.Tool(t, name)
		libraries, err := exec.Command("ldd", program).Output()
		content, readErr := os.ReadFile(program)
		files["bin/"+name] = string(content)
		for _, path := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
			content, err := os.ReadFile(path)
			files[path[1:]], readErr = string(content), errors.Join(readErr, err)
		}
		if err = errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
	}
	return files
}

const dockerfile = `FROM ./root AS builder
WORKDIR /workspace
COPY --chown=app --chmod=600 input .
SHELL ["bash", "-c"]
RUN exec 3<>/dev/tcp/127.0.0.1/3128 && printf 'GET %s HTTP/1.0\r\n\r\n' "$PIP_INDEX_URL" >&3 && [[ $(cat <&3) == *served ]]
RUN exec 3<>/dev/tcp/127.0.0.1/3128 && printf 'GET http://other.localhost/ HTTP/1.0\r\n\r\n' >&3 && cat <&3 >/dev/null
USER app
RUN echo "$(id -u):$(id -g) $HOME" >>input && cat input >~/copy && ! echo 2>/dev/null >/etc/passwd

FROM ./root AS parent
ARG WORD=unset
ENV SET=1
RUN <<END
#!/bin/bash
echo "$UID $WORD $SET $(</proc/version)" >/made
END

FROM parent AS final
COPY --from=builder /workspace/input /home/app/copy /opt/
RUN ["rm", "/bin/id"]
FROM ./root AS failing
RUN echo before; exit 3
`

func TestADockerfileRunsInASandbox(t *testing.T) {
	var settings config.Config
	settings.Dispatch.Runsc, settings.Dispatch.Agent = testenv.Tool(t, "runsc"), testenv.Agent(t)
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	defer index.Close()
	settings.Access.Packages.Pip = &egress.IndexConfig{URL: index.URL + "/simple/"}

	folder, project := t.TempDir(), t.TempDir()
	files := map[string]string{"Dockerfile": dockerfile, "input": "given "}
	for name, content := range smallRoot(t) {
		files["root/"+name] = content
	}
	for name, content := range files {
		name = filepath.Join(project, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	build := func(args ...string) (string, error) {
		var out bytes.Buffer
		cmd := template.Command(func(*cobra.Command) (*templates.Store, error) { return templates.Open(folder, nil) },
			func() (config.Config, error) { return settings, nil })
		cmd.SetArgs(append([]string{"build", "-f", filepath.Join(project, "Dockerfile"), "--name", "app", "--memory", "512"}, args...))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		err := cmd.ExecuteContext(t.Context())
		return out.String(), err
	}
	out, err := build("--target", "final", "--build-arg", "WORD=given")
	if err != nil || !strings.Contains(out, "the gateway refused other.localhost") {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err = build()
	if !strings.Contains(fmt.Sprint(err), "line 22: the command failed with exit status 3") || !strings.Contains(out, "\nbefore\n") {
		t.Errorf("%v\n%s", err, out)
	}

	store, err := templates.Open(folder, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	built, err := store.Resolve(t.Context(), "app")
	if err != nil {
		t.Fatal(err)
	}
	hostKernel, _ := os.ReadFile("/proc/version")
	for name, want := range map[string]string{
		"made": "^0 given 1 Linux", "opt/input": "^given 1000:50 /home/app\n$", "opt/copy": "^given 1000",
		"bin/id": "^$", "usr/bin/sudo": "^$",
	} {
		if got, _ := os.ReadFile(filepath.Join(built.Root, name)); !regexp.MustCompile(want).Match(got) || bytes.Contains(got, hostKernel) {
			t.Errorf("%s holds %.200q, want %s", name, got, want)
		}
	}
	if left, _ := os.ReadDir(filepath.Join(folder, "tmp")); len(left) > 0 {
		t.Errorf("the builds left %v", left)
	}
}
