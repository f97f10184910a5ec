package filecopy

import "testing"

func TestANameStaysAtOrBelowItsTarget(t *testing.T) {
	for _, c := range []struct{ name, source, target, want string }{
		{"a", "a", "b", "b"},
		{"a/x", "a", "b", "b/x"},
		{"a/x", "a", ".", "x"},
		{".x", ".", "b", "b/.x"},
		{"a../x", "a", "b", "b/a../x"},
	} {
		if got := moved(c.name, c.source, c.target); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
