package guest

import "testing"

func TestOnlyTheEntryFilesOwnNameIsReplaced(t *testing.T) {
	for command, want := range map[string]string{
		"main.c":                             "/tmp/e/main.c",
		"cc ./main.c @main.cfg && wc main.c": "cc /tmp/e/main.c @main.cfg && wc /tmp/e/main.c",
		"domain.c":                           "domain.c",
		"make":                               "make",
	} {
		if got := replaceName(command, "main.c", "/tmp/e/main.c"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
