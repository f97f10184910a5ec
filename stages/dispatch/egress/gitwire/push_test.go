package gitwire

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"
)

var (
	zero = strings.Repeat("0", 40)
	one  = strings.Repeat("1", 40)
)

func message(lines ...string) string {
	var b []byte
	for _, line := range lines {
		b = appendLine(b, line)
	}
	return string(b) + Flush
}

func TestOnlyFixedWordsOfAPushAreForwarded(t *testing.T) {
	in := strings.NewReader(message("shallow "+one,
		zero+" "+one+" refs/heads/a\x00 report-status agent=smuggled push-options atomic") + "PACK")
	p, err := ReadPush(in)
	if err != nil {
		t.Fatal(err)
	}
	got := string(p.Encode())
	want := message(zero + " " + one + " refs/heads/a\x00report-status atomic")
	if got != want || in.Len() != len("PACK") {
		t.Errorf("got %q with %d bytes left, want %q", got, in.Len(), want)
	}
}

func TestMalformedPushes(t *testing.T) {
	update := zero + " " + one + " refs/heads/a"
	for name, input := range map[string]string{
		"empty":            "",
		"no flush":         strings.TrimSuffix(message(update), Flush),
		"bad length":       "+00a",
		"signed":           message("push-cert\x00report-status"),
		"short id":         message(zero + " 1 refs/heads/a"),
		"upper-case id":    message(zero + " " + strings.Repeat("A", 40) + " refs/heads/a"),
		"wrong format":     message(update + "\x00object-format=sha256"),
		"not a ref":        message(zero + " " + one + " HEAD"),
		"dots":             message(zero + " " + one + " refs/tags/../heads/main"),
		"later NUL":        message(update, update+"b\x00x"),
		"same ref twice":   message(update, update),
		"endless commands": strings.Repeat(strings.TrimSuffix(message("shallow "+one), Flush), 30_000) + Flush,
	} {
		if p, err := ReadPush(strings.NewReader(input)); err == nil {
			t.Errorf("%s: read as %+v", name, p)
		}
	}
}

func TestAdvertisementAsksForWholePacks(t *testing.T) {
	banner, second := message("# service=git-receive-pack"), one+" refs/heads/b"
	r, err := LimitPushAdvertisement(
		strings.NewReader(banner + message(one+" refs/heads/a\x00report-status push-options push-cert=1 ofs-delta", second)))
	if err != nil {
		t.Fatal(err)
	}
	got, _ := io.ReadAll(r)
	if want := banner + message(one+" refs/heads/a\x00report-status ofs-delta no-thin", second); string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := LimitPushAdvertisement(strings.NewReader("<html>")); err == nil {
		t.Error("a web page was taken for an advertisement")
	}
}

// What the host is sent must mean what was judged.
func FuzzReadPush(f *testing.F) {
	f.Add(message(zero+" "+one+" refs/heads/a\x00report-status side-band-64k", one+" "+zero+" refs/tags/b"))
	f.Add(message("shallow "+one, strings.Repeat("0", 64)+" "+strings.Repeat("1", 64)+" refs/heads/a\x00object-format=sha256"))
	f.Fuzz(func(t *testing.T, input string) {
		p, err := ReadPush(strings.NewReader(input))
		if err != nil {
			return
		}
		again, err := ReadPush(bytes.NewReader(p.Encode()))
		if err != nil || !reflect.DeepEqual(p, again) {
			t.Fatalf("%+v was forwarded as %+v (%v)", p, again, err)
		}
		p.Rejection(make([]string, len(p.Updates)))
	})
}
