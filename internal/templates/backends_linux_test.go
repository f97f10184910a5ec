package templates_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/templatetest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/gvisor"
	"github.com/sluice-run/sluice/sandboxes/local"
)

// Sluice knows nothing of C: the recipe alone adds it. The tests of the docker
// and firecracker back ends compile with the same template.
func TestATemplateAddsACompiledLanguage(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a root file system")
	}
	if _, known := (sandboxes.Template{}).Language("c"); known {
		t.Fatal("C is built in, so this shows nothing")
	}
	compileOnBoth(t, templatetest.Store(t), testenv.Agent(t), testenv.Tool(t, "runsc"))
}

func compileOnBoth(t *testing.T, store *templates.Store, agent, runsc string) {
	for name, open := range map[string]func() (sandboxes.Backend, error){
		"local": func() (sandboxes.Backend, error) {
			return local.New(local.Config{StateDir: t.TempDir(), Agent: agent, Templates: store})
		},
		"gvisor": func() (sandboxes.Backend, error) {
			return gvisor.New(gvisor.Config{StateDir: t.TempDir(), Agent: agent, Runsc: runsc, Templates: store})
		},
	} {
		t.Run(name, func(t *testing.T) {
			backend, err := open()
			must(t, err)
			defer backend.Close()
			limits := sandboxes.Limits{MemoryMB: 256, CPUs: 1, Processes: 32, DiskMB: 16, AllowSoft: true}
			sandbox, err := backend.Start(t.Context(), sandboxes.Spec{Template: templatetest.Name, Language: "C", Limits: limits})
			must(t, err)
			run := func(code string, status int, want string) {
				var stdout, stderr bytes.Buffer
				exit, err := sandbox.Run(t.Context(), sandboxes.Command{
					Language: "C", Code: []byte(code), Args: []string{"two words"}, Stdout: &stdout, Stderr: &stderr,
				})
				if got := stdout.String() + stderr.String(); err != nil || exit.Code != status || !strings.Contains(got, want) {
					t.Errorf("got status %d, %q, %v; want %d and %q", exit.Code, got, err, status, want)
				}
			}
			run(`int printf(const char *, ...); int main(int n, char **args) { printf("%s: %d", args[1], 6 * 7); return 3; }`,
				3, "two words: 42")
			run("int main() {\n  return nothing;\n}", 1, "main.c:2: error")
			run(`int open(const char *, int, ...); int main() { return open("/etc/hosts", 1) >= 0; }`, 0, "")
		})
	}
}

// toolsVariable tells a copy of the test that it is the other user, and where its programs are.
const toolsVariable = "SLUICE_TEST_TOOLS"

func TestAnOrdinaryUserImportsAndRunsATemplate(t *testing.T) {
	if tools := os.Getenv(toolsVariable); tools != "" {
		text, err := templates.ShippedRecipe("c")
		must(t, err)
		recipe, err := templates.ParseRecipe(text)
		must(t, err)
		store := open(t, t.TempDir(), nil)
		_, err = store.ImportArchive(t.Context(), templatetest.Name, os.Stdin, recipe.Settings)
		must(t, err)
		compileOnBoth(t, store, filepath.Join(tools, "sluice-agent"), filepath.Join(tools, "runsc"))
		return
	}
	if testing.Short() {
		t.Skip("builds a root file system")
	}
	// The checkout may be out of that user's reach.
	tools, err := os.MkdirTemp("", "tools")
	must(t, err)
	defer os.RemoveAll(tools)
	for name, source := range map[string]string{"test": os.Args[0], "sluice-agent": testenv.Agent(t), "runsc": testenv.Tool(t, "runsc")} {
		program, err := os.ReadFile(source)
		must(t, errors.Join(err, os.WriteFile(filepath.Join(tools, name), program, 0o755), os.Chmod(tools, 0o755)))
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(tools, "test"), "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Dir = tools
	cmd.Env = []string{toolsVariable + "=" + tools}
	cmd.Stdin = compilerOnly(t)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54322, Gid: 54322}}
	}
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name()+"/gvisor")) {
		t.Fatalf("%v\n%s", err, out)
	}
}

// compilerOnly is an archive of a shell, tcc and the C library.
func compilerOnly(t *testing.T) io.Reader {
	dir := root(t, templatetest.Store(t), templatetest.Name)
	wanted := regexp.MustCompile(`^(bin|lib|lib64|usr/bin/(sh|dash|.*tcc))$|^usr/lib.*/(tcc/.*|ld-linux.*|crt.*|lib(c|m|mvec)[._].*)$`)
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(t, filepath.Walk(dir, func(file string, info os.FileInfo, err error) error {
		name, _ := filepath.Rel(dir, file)
		if err != nil || info.IsDir() || !wanted.MatchString(name) {
			return err
		}
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
		if header.Linkname, err = os.Readlink(file); err == nil {
			header.Typeflag = tar.TypeSymlink
			return w.WriteHeader(header)
		}
		content, err := os.ReadFile(file)
		header.Size = int64(len(content))
		must(t, errors.Join(err, w.WriteHeader(header)))
		_, err = w.Write(content)
		return err
	}))
	return &out
}
