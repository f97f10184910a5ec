package previews_test

import (
	"os"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/browsertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestAnAppsOwnLoginWorksInAPreview(t *testing.T) {
	t.Parallel()
	browser := browsertest.Start(t)
	options := servertest.Options(t)
	options.HTTP = "127.0.0.1:0"
	app, err := os.ReadFile("testdata/login.py")
	must(t, err)
	result, err := servertest.Start(t, options).Client.Run(t.Context(), &sluice.Request{
		Session: "app", Expose: []int32{8000}, Language: "bash", Code: "python3 login.py &",
		Files: []*sluicev1.File{{Path: "login.py", Content: &sluicev1.File_Base64{Base64: app}}},
	})
	if err != nil || len(result.Previews) != 1 {
		t.Fatalf("got %v, %v", result, err)
	}
	page := browser.Open(t, result.Previews[0].Url)
	await(t, "the app listens", func() bool { return page.Eval(`fetch("/").then(r => r.status)`) == 200.0 })
	page.Go(result.Previews[0].Url)
	page.Click("button")
	page.Await("p", "200 Hello, card [REDACTED:card]. vendor=[REDACTED:github-pat]")
}
