package scan

import (
	"strings"
	"testing"
)

// A gigabyte of random bytes holds each of these by chance, so they are put into less.
func TestRandomBytesHoldNoSecret(t *testing.T) {
	t.Parallel()
	g := seeded(30)
	noise := func(n int) string {
		b := make([]byte, n)
		for i := range b {
			b[i] = byte(g.Uint32())
		}
		return string(b)
	}
	for _, form := range []string{"pwd=PW", "PSK:PW", "_pw PW", "pass>PW", "PW\tPW\nPW\tPW", "pw,PW\nPW,PW", "://PW:PW@a", "key=PW"} {
		for range rounds(200) {
			text := noise(64)
			for _, piece := range strings.SplitAfter(form, "PW") {
				// The first "PW" of a header is its label.
				if before, ok := strings.CutSuffix(piece, "PW"); ok && before != "" {
					piece = before + noise(12+g.IntN(12))
				}
				text += piece
			}
			text += noise(64)
			if got := scanAll(t, standard, text, lenient()); string(got.Out) != text {
				t.Errorf("%q has %v", text, got.Findings)
			}
		}
	}
}

func TestProgramsAndFontsHoldNoSecret(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"\x00\rgetPassphrase\n\x00P\x00j\f\x00k\x00Y\x01\x00\rsetPassphrase\v\x00\x1a\x00m\f\x00n\x00\x1e\x01\x00\ngetProxies\a\x00p\x01\n",
		"%s\n\x00OLDPWD=\x00chdir\x00eLP\x00HOME not set", "\x00password=\x00gpgNtds=\x001.3.6", "Enter passphrase: \x00clear\x00no-x11",
		"cpu %d: %s\nPSW: 0x%016lx 0x%016lx\n", "\x00 token:%04x(id:%hhu)/%04x(id:%hhu)\x00\x00",
		"\x15\x06\a\x06#\"'&567670767654'&#\x06", "\x06\a\x06#\"'&5476767076767654'&#0#\x01", "\x00\x00\x00566777889999::::",
		"\x16654'&&'&''&&'&&'&''&&5467667667667654&'&&#", "\x00z\x0f://[^:]+:[^:]+@z\v", "the record identified by 'nameID', 'platformID'",
		"lpwd          Print local working directory\nprogress      Toggle display of progress meter\n",
		"  --password        Enroll a user-supplied password\n  --pkcs11-token-uri=URI\n",
		"  --watch     Continuously process password requests\n  --wall      Continuously forward password requests\n",
	} {
		if got := masked(t, text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestSecretsAmongOtherBytesAreFound(t *testing.T) {
	t.Parallel()
	for _, c := range []sample{
		{"password", "\x00\x01A=1\x00DB_PASSWORD=PW\x00HOME=/root\x00", "Xk9mP2vLq8wZ"},
		{"url-password", "\x01\x00\x1epostgres://app:PW@db/x\x01\x00", "Xk9mP2vLq8wZ"},
		{"card", "\x80\x04\x95\x8c\x10PW\x94.", "4539578763621486"},
		{"card", "\x80\x04\x95\x8c\x10PW\x94.", "4111111111111111"},
		{"password", "DB_PASSWORD=PW\n", "contrase\xf1a2031"},
		{"password", "user,password\nana,PW\n", "\xef\xe0\xf0\xee\xeb\xfc2031"},
	} {
		checkForm(t, c.text, c.value, c.class)
	}
}
