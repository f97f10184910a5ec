package typing

import (
	"strings"
	"testing"
)

// record plays steps that begin with ">" as input and all others as output, and returns what is recorded.
func record(terminal bool, steps ...string) string {
	log := Log{Terminal: terminal}
	for _, step := range steps {
		if input, ok := strings.CutPrefix(step, ">"); ok {
			log.Input([]byte(input))
		} else {
			log.Output([]byte(step))
		}
	}
	text, _ := log.Take(true)
	return strings.ReplaceAll(string(text), LeftOut, "?")
}

func TestWhatIsRecordedOfATerminal(t *testing.T) {
	for _, c := range []struct {
		name, want string
		steps      []string
	}{
		{"key by key", "ls\n", []string{"$ ", ">l", "l", ">s", "s", ">\r", "\r\n"}},
		{"a paste", "a b\nc\n", []string{">\x1b[200~a b\rc\x1b[201~\r", "a b\r\n1\r\n$ c\r\n"}},
		{"a correction", "cat\n", []string{">cx", "cx", ">\x7f", "\b\x1b[K", ">a\x1b[D\x1bOCt", "at", ">\r"}},
		{"a line that is drawn again", "ab\n", []string{">a", "\r>>> a", ">b", "\r>>> \x1b[1mab", ">\r"}},
		{"after a pager", "?ls -l\n", []string{":", ">q", "\r\n$ ", ">ls -l", "ls -l", ">\r"}},
		{"an interrupt", "x^C\n", []string{">x", "x", ">\x03", "^C\r\n"}},
		{"no echo", "?\nid\n", []string{"Who? ", ">r", ">oot", ">\r", "\r\nroot@box# ", ">id\r", "id\r\n"}},
		{"no echo, and no new line", "?\n", []string{">root\r", "root@box# "}},
		{"stars", "?\n", []string{">a", "*", ">b", "*", ">\r", "\r\n"}},
		{"no echo, beside a log", "?\n", []string{">a", "a line\r\n", ">b", "but another\r\n", ">\r"}},
		{"no echo, and no end", "?", []string{">hunter2"}},
		{"a prompt that echoes", "?\n", []string{"API key: ", ">abc", "abc", ">\r", "\r\n"}},
		{"more lines than can wait", strings.Repeat("?\n", maxWaiting+1), []string{">" + strings.Repeat("a\r", 5*maxWaiting)}},
	} {
		if got := record(true, c.steps...); got != c.want {
			t.Errorf("%s: got %.100q, want %.100q", c.name, got, c.want)
		}
	}
}

func TestAPipeIsRecordedButForAnswersToPromptsForSecrets(t *testing.T) {
	got := record(false, "Name: ", ">Ada\n", "Enter the passphrase for /a/b:\n", ">hun", ">ter2\n\x00\x7f", ">\n", ">more", ">\n", "PIN? ", ">12")
	if want := "Ada\n?\n\x00\x7f\nmore\n?"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzLog holds that with no output, nothing that is typed on a terminal is recorded.
func FuzzLog(f *testing.F) {
	f.Add("abc\x7f\x17\x15\x1b[1;5D\r\xff\x7f\x04", "\x1b[2Jabc\r\n")
	f.Fuzz(func(t *testing.T, input, output string) {
		record(true, "."+output, ">"+input, "."+output, ">"+input)
		if got := record(true, ">"+input); strings.Trim(got, "?\n^CDZ\\") != "" {
			t.Errorf("%q was recorded as %q", input, got)
		}
	})
}
