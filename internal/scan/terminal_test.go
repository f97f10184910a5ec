package scan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan/screen"
)

// A tty feeds a terminal's output to a scanner, and keeps what is shown.
type tty struct {
	testing.TB
	options         Options
	cursor, pending []byte
	shown           string
	blocked         bool
}

func (y *tty) step(raw string, t Terminal) {
	y.Helper()
	y.pending = append(y.pending, raw...)
	step, err := standard.StepTerminal(y.cursor, y.pending, t, y.options)
	if err != nil {
		y.Fatal(err)
	}
	y.cursor, y.pending, y.shown, y.blocked = step.Cursor, y.pending[step.Consumed:], y.shown+string(step.Out), step.Blocked
}

// print is a write, and then a silence.
func (y *tty) print(raw string) {
	y.step(raw, Terminal{})
	y.step("", Terminal{Burst: len(textOf(raw))})
}

func textOf(raw string) string { return string(new(screen.Reader).Text([]byte(raw))) }

func TestTypedKeysShowAtOnce(t *testing.T) {
	y := &tty{TB: t}
	for _, line := range []string{
		"git checkout -b fix/token-refresh 9f86d081884c7d65", "python3 -c 'print(12345678 * 3.14159)' | base64", `printf "%s\n" héllo`,
		"curl -s http://localhost:8080/api/v1/keys?limit=100", "export PATH=$HOME/.local/bin:$PATH",
	} {
		y.print("\x1b[?2004h\x1b]0;me@box: ~\a\x1b[1;32mme@box\x1b[0m:~$ ")
		for i := range len(line) {
			y.step(line[i:i+1], Terminal{Echoed: 1})
			if !strings.HasSuffix(y.shown, "$ "+line[:i+1]) {
				t.Fatalf("after typing %q the screen ends in %q", line[:i+1], y.shown[max(len(y.shown)-60, 0):])
			}
		}
		y.print("\r\n")
	}
}

func TestPromptsShowOnceTheProgramWaits(t *testing.T) {
	for _, prompt := range []string{
		">>> ", "Password: ", "Continue? [y/N]", "sqlite>", "Press any key", "(Pdb) ", ":", "\x1b[7m(END)\x1b[27m\x1b[K",
		"\x1b[7mdata2.txt\x1b[27m\x1b[K", "\x1b[24;1H\"a.txt\" 3L, 20B\x1b[1;1H\x1b[?25h", "100%\r", "done\x1b[?25h",
	} {
		y := &tty{TB: t}
		if y.print(prompt); y.shown != prompt {
			t.Errorf("of %q only %q shows", prompt, y.shown)
		}
	}
	y := &tty{TB: t}
	y.step("$ sleep 3600", Terminal{})
	if y.step("", Terminal{Burst: 12, Keyed: true}); y.shown != "$ sleep 3600" {
		t.Errorf("of a recalled line only %q shows", y.shown)
	}
}

func TestASecretIsMaskedHoweverItIsDrawn(t *testing.T) {
	g := seeded(11)
	for class, secret := range map[string]string{
		"github-pat": g.token(), "aws-access-token": "AKIA" + "IOSFODNN7EXAMPLE", "card": "4111 1111 1111 1111", "us-ssn": "219-09-9999",
	} {
		for name, between := range map[string]func(int) string{
			"nothing": func(int) string { return "" },
			"colours": func(i int) string { return fmt.Sprintf("\x1b[3%dm", i%8) },
			"modes":   func(int) string { return "\x1b[?25l\x00\x1b(B" },
			"titles":  func(int) string { return "\x1b]0;busy\a" },
			"moves":   func(int) string { return "\x1b7\x1b[9;9H\x1b8\x1b[2C\b\b" },
			"places":  func(i int) string { return fmt.Sprintf("\x1b[%d;%dH", 3+(70+i)/80, 1+(70+i)%80) },
		} {
			for _, slowly := range []bool{false, true} {
				y := &tty{TB: t}
				raw := "x\x1b[3;71H"
				for i := range len(secret) {
					if raw += between(i) + secret[i:i+1]; slowly {
						y.print(raw)
						raw = ""
					}
				}
				y.print(raw + "\r\n$ ")
				if got, want := textOf(y.shown), "x [REDACTED:"+class+"]\n$ "; got != want {
					t.Errorf("%s with %s between, slowly %v: got %q", class, name, slowly, got)
				}
			}
		}
	}
}

func TestEchoStopsAtASecret(t *testing.T) {
	y, token := &tty{TB: t}, seeded(12).token()
	for _, key := range "echo " + token + " " {
		y.step(string(key), Terminal{Echoed: 1})
	}
	shown, rest, found := strings.Cut(y.shown, "[REDACTED:github-pat]")
	if !found || rest != " " || len(shown) > len("echo ghp_")+6 {
		t.Errorf("got %q", y.shown)
	}
}

func TestTextInsideASequenceIsScanned(t *testing.T) {
	y, token := &tty{TB: t}, seeded(13).token()
	y.print("\x1b]0;" + token + "\a\x1b]52;c;" + toBase64(token) + "\x1b\\\x1b[4111111111111111;m\r\n")
	want := "\x1b]0;[REDACTED:github-pat]\a\x1b]52;c;[REDACTED:github-pat]==\x1b\\\x1b[[REDACTED:card];m\r\n"
	if y.shown != want {
		t.Errorf("got %q", y.shown)
	}
}

func TestATerminalIsBlockedWhereAFindingStarts(t *testing.T) {
	y := &tty{TB: t, options: Options{Decide: func(Finding) (Action, error) { return Block, nil }}}
	y.print("a\r\nb " + seeded(14).token() + " c\r\n")
	if y.print("more\r\n"); y.shown != "a\r\nb " || !y.blocked {
		t.Errorf("got %q, blocked %v", y.shown, y.blocked)
	}
}

func TestEndlessSequencesAfterAWordAreNotHeld(t *testing.T) {
	y := &tty{TB: t}
	y.step("ab1", Terminal{})
	for range 8 {
		y.step(strings.Repeat("\x1b[0m", 16<<10), Terminal{})
		if len(y.pending) > maxWaiting {
			t.Fatalf("%d bytes are held", len(y.pending))
		}
	}
}

// FuzzTerminal holds that output is the same however it is cut, and is the input where nothing is found.
func FuzzTerminal(f *testing.F) {
	f.Add("\x1b[2J\x1b[1;1Hhi\b\x1b]0;t\a\x1bP+q\x1b\\ \x1b[", 1)
	f.Add("password=\x1b[1mXk9mP2vLq8wZr\r\n\x1b", 3)
	f.Add(strings.ReplaceAll(seeded(15).privateKey(3), "\n", "\r\n")+"\r\n$ ", 7)
	f.Fuzz(func(t *testing.T, raw string, size int) {
		whole, cut := &tty{TB: t}, &tty{TB: t}
		whole.step(raw, Terminal{Final: true})
		for rest := raw; rest != ""; {
			n := min(max(size, 1), len(rest))
			cut.step(rest[:n], Terminal{})
			rest = rest[n:]
		}
		cut.step("", Terminal{Final: true})
		if cut.shown != whole.shown || whole.shown != raw && !strings.Contains(whole.shown, "[REDACTED:") {
			t.Errorf("%q became %q, and in pieces %q", raw, whole.shown, cut.shown)
		}
	})
}
