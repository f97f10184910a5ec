package typescript

import (
	"errors"
	"strings"
	"testing"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, source := range []string{"let n: number = 1;\nf(n)\n", "\ufefflet n: number = 1;\r\nf(n)"} {
		got, err := Transpile(t.Context(), []byte(source))
		if err != nil || !strings.HasPrefix(string(got), "let n = 1;\nf(n);\n//# sourceMappingURL=") {
			t.Errorf("%q: got %q, %v", source, got, err)
		}
	}
}

func TestDeepNestingEndsOnlyTheChild(t *testing.T) {
	_, err := Transpile(t.Context(), []byte(strings.Repeat("[", 2<<20)))
	var rejected *Error
	if !errors.As(err, &rejected) || !strings.Contains(rejected.Text, "too deeply nested") {
		t.Errorf("got %v", err)
	}
}
