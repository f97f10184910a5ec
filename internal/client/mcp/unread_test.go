package mcp

import (
	"strings"
	"testing"
)

func TestUnreadOutput(t *testing.T) {
	var u unread
	u.add([]byte("\x1b[1;32mok\x1b[0m\r\n\xe2\x82"))
	if got := u.take(false); got != "ok\n" {
		t.Errorf("got %q", got)
	}
	u.add([]byte("\xac"))
	for range 1000 {
		u.add([]byte(strings.Repeat("x", 1000)))
	}
	u.add([]byte("end"))
	got := u.take(true)
	if !strings.HasPrefix(got, "€x") || !strings.HasSuffix(got, "xend") || !strings.Contains(got, "[... 980006 bytes left out ...]") {
		t.Errorf("got %d bytes: %.50s", len(got), got)
	}
	if u.size() != 0 {
		t.Errorf("%d bytes are still unread", u.size())
	}
}
