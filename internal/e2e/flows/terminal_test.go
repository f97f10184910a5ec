package flows_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A terminal is a tmux of the test's own, with bash in it.
type terminal struct {
	t            *testing.T
	home, socket string
	env          []string
}

func openTerminal(t *testing.T) terminal {
	t.Helper()
	short, err := os.MkdirTemp("", "tmux") // A socket's path must be short.
	must(t, err)
	term := terminal{t: t, home: t.TempDir(), socket: filepath.Join(short, "socket")}
	term.env = append(environment(t)(term.home), "LANG=C.UTF-8")
	term.tmux("-f", os.DevNull, "new-session", "-d", "-x", "100", "-y", "200", "-c", term.home, "env PS1='$ ' bash --norc")
	t.Cleanup(func() {
		term.tmux("kill-server")
		must(t, os.RemoveAll(short))
	})
	term.await(`\$$`)
	return term
}

func (term terminal) tmux(args ...string) string {
	term.t.Helper()
	cmd := exec.Command(testenv.Tool(term.t, "tmux"), append([]string{"-S", term.socket}, args...)...)
	cmd.Env = term.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %q: %v: %s", args, err, out)
	}
	return string(out)
}

// await waits until the end of the screen matches, with each colour written as <N>.
func (term terminal) await(pattern string) {
	term.t.Helper()
	colours, want := regexp.MustCompile(`\x1b\[([0-9;]*)m`), regexp.MustCompile(pattern)
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(30 * time.Millisecond) {
		plain := strings.TrimSpace(term.tmux("capture-pane", "-p"))
		if want.MatchString(plain) || want.MatchString(colours.ReplaceAllString(term.tmux("capture-pane", "-p", "-e"), "<$1>")) {
			return
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("the screen never matched %#q:\n%s", pattern, plain)
		}
	}
}

// press sends text and the names of keys, and awaits the screen that they should give.
func (term terminal) press(pattern string, keys ...string) {
	term.t.Helper()
	term.tmux(append([]string{"send-keys", "--"}, keys...)...)
	term.await(pattern)
}

func TestTheShellInATerminal(t *testing.T) {
	t.Parallel()
	term := openTerminal(t)
	term.press(`Ctrl-D to leave.\npython>$`, "sluice shell", "Enter")
	term.press(`\n\.+>     return 2 \* n\n\.+>$`, "def f(n):", "Enter", "Tab", "return 2 * n", "Enter")
	term.press(`\n\.+>\npython>$`, "Enter")
	term.press(`f\(21\)\n42\npython>$`, "f(21)", "Enter")
	term.press(`f\(221\)\n442\npython>$`, "Up", "Left", "Left", "2", "Enter")

	// Ctrl-C discards what is typed, or interrupts the turn. The variables stay.
	term.press(`1,\^C.?\npython>$`, "[", "Enter", "1,", "C-c")
	term.press(`\nasleep$`, "import time; print('asleep'); time.sleep(600)", "Enter")
	term.press(`(?s)canceled.*\npython>$`, "C-c")
	// On a busy machine the interpreter may answer too late, and be ended.
	term.press(`(?s)(f\(4\)\n8|variables are gone.*NameError.*)\npython>$`, "f(4)", "Enter")

	// A paste is one turn, empty lines and all.
	term.tmux("set-buffer", "def g():\n\ta = 1\n\n\treturn a + 1\ng()")
	term.tmux("paste-buffer", "-p")
	term.press(`g\(\)\n2\npython>$`, "Enter")

	// A program may use colour, but may not ask the terminal to type at the prompt.
	term.press(`\nred\\u001b\[6n\npython>$`, `print("\x1b[31mred\x1b[0m\x1b[6n", end="")`, "Enter")
	term.await(`<31>red`)
	term.press(`\n\$$`, "C-d")
	term.press(`\nstatus 0\n\$$`, "echo status $?", "Enter")
}

func TestColourAndCompletionInATerminal(t *testing.T) {
	t.Parallel()
	term := openTerminal(t)
	term.press(`<31>sluice:<.*"rnu"`, "sluice rnu", "Enter")
	term.press(`\nsluice: unknown command "gte".*\n\$$`, "NO_COLOR=1 sluice gte", "Enter")
	if screen := term.tmux("capture-pane", "-p", "-e"); !strings.Contains(screen, "\nsluice: unknown command \"gte\"") {
		t.Errorf("NO_COLOR is not honoured: %q", screen)
	}
	term.press(`\nloaded\n\$$`, "source /usr/share/bash-completion/bash_completion; source <(sluice completion bash); echo loaded", "Enter")
	term.press(`\$ sluice shell$`, "sluice she", "Tab")
	term.press(`\$ sluice shell --backend gvisor$`, "--backend gv", "Tab")
}
