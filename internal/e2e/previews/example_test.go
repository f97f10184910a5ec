package previews_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/browsertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// TestWebAppExample types the commands of the example's README.
func TestWebAppExample(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.HTTP = "127.0.0.1:0"
	options.Config.Dispatch.Backends = []string{"gvisor"}
	options.Config.Dispatch.Runsc = testenv.Tool(t, "runsc")
	s := servertest.Start(t, options)
	example := filepath.Join(testenv.Root(t), "examples", "web-app")
	readme, err := os.ReadFile(filepath.Join(example, "README.md"))
	must(t, err)
	commands := regexp.MustCompile(`(?m)^sluice .*`).FindAllString(string(readme), -1)
	next := func() string {
		t.Helper()
		cmd := exec.Command("sh", "-c", commands[0])
		cmd.Dir = example
		cmd.Env = append(os.Environ(), "SLUICE_SERVER="+s.URL(), "PATH="+filepath.Dir(testenv.Sluice(t))+":"+os.Getenv("PATH"))
		printed, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", commands[0], err, printed)
		}
		commands = commands[1:]
		return string(printed)
	}

	if built := next(); !strings.Contains(built, "built site/index.html") {
		t.Fatalf("the build printed %q", built)
	}
	url := regexp.MustCompile(`http://\w+\.localhost:\d+/`).FindString(next())
	page := browsertest.Start(t).Open(t, url)
	await(t, "the app listens", func() bool { return page.Eval(`fetch("/").then(r => r.status)`) == 200.0 })
	page.Go(url)
	page.Await("ul", "Built in a sandbox\nA test card: [REDACTED:card]")
	page.Type("input", "Signed in Chromium\r")
	page.Await("li:last-child", "Signed in Chromium")
	if page.Text("h1") != "Guest book" || len(page.Problems()) > 0 {
		t.Errorf("the page reads %q, and logged %q", page.Text("body"), page.Problems())
	}

	// The listener's own pages are of another origin, and get none of the preview's cookies.
	own := strings.Replace(s.HTTPURL(), "127.0.0.1", "localhost", 1) + "/healthz"
	got := page.Eval(`document.cookie = "own=1"; document.cookie = "tossed=1; domain=localhost"; fetch("` +
		own + `").then(() => "read", () => document.cookie)`)
	if got != "own=1" {
		t.Errorf("reaching out of the preview gave %q", got)
	}
	if kept := next(); !strings.Contains(kept, "Signed in Chromium") {
		t.Errorf("the session's file holds %q", kept)
	}
	next()
	await(t, "the URL has ended", func() bool { return page.Eval(`fetch("/").then(r => r.status, () => 0)`) == 404.0 })
}
