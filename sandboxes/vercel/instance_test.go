package vercel

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/rest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

func TestExtendStopsAtThePlansBound(t *testing.T) {
	asked := make(chan string, 2)
	server := standin.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		asked <- string(body)
		_, _ = io.WriteString(w, `{"session": {"timeout": 2700000}}`)
	}))
	i := &instance{driver: driver{api: rest.Client{Base: server.URL}, longest: 45 * time.Minute}, asked: time.Now().Add(-41 * time.Minute)}
	i.timeout.Store(44 * 60_000)
	for range 2 {
		if err := i.Extend(t.Context(), 5*time.Minute); err != nil {
			t.Fatal(err)
		}
	}
	if calls := len(asked); calls != 1 || <-asked != `{"duration":60000}` {
		t.Errorf("it made %d calls, or asked for something other than the last minute", calls)
	}
}
