// Package previews_test checks previews on whole servers, with real sandboxes and a real browser.
package previews_test

import (
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, 2*time.Minute, what, holds)
}
