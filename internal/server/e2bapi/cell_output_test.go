package e2bapi

import (
	"encoding/json"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
)

func TestACellsOutputComesInLinesUnlessALineIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		out := newCellOutput(w)
		write := func(texts ...string) {
			for _, text := range texts {
				if err := out.event(&sluice.Event{Type: "output", Stream: "stdout", Data: []byte(text)}); err != nil {
					t.Fatal(err)
				}
			}
		}
		expectAfter := func(wait time.Duration, want ...string) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			out.mu.Lock()
			defer out.mu.Unlock()
			var got []string
			for lines := json.NewDecoder(w.Body); lines.More(); {
				var line struct{ Text string }
				if err := lines.Decode(&line); err != nil {
					t.Fatal(err)
				}
				got = append(got, line.Text)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		write("one ", "two\nthree\n", "10%")
		expectAfter(linePatience/2, "one two\nthree\n")
		write(" caf\xc3")
		expectAfter(linePatience/2, "10% caf")
		write("\xa9\nlast")
		out.stop()
		expectAfter(2*linePatience, "é\n")
		if rest := out.rest(); len(rest) != 1 || rest[0]["text"] != "last" {
			t.Errorf("the rest is %v", rest)
		}
	})
}
