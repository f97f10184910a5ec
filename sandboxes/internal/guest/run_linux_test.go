package guest

import "testing"

func TestOnlyTheEntryFilesOwnNameIsPrefixed(t *testing.T) {
	for command, want := range map[string]string{
		"main.c":                             "_sluice_main.c",
		"cc ./main.c @main.cfg && wc main.c": "cc ./_sluice_main.c @main.cfg && wc _sluice_main.c",
		"domain.c":                           "domain.c",
		"make":                               "make",
	} {
		if got := prefixName(command, "main.c"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
