// Package browsertest drives a real headless Chromium for tests. The browser resolves "localhost" and the names
// under ".localhost" and ".test" to 127.0.0.1, and no other name.
package browsertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// patience bounds each step.
const patience = 2 * time.Minute

// A Browser is one Chromium process.
type Browser struct{ ctx context.Context }

// Start starts a browser, which ends with the test.
func Start(tb testing.TB) *Browser {
	tb.Helper()
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Tool(tb, "chromium")), chromedp.StartTimeout(patience), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules",
			"MAP localhost 127.0.0.1, MAP *.localhost 127.0.0.1, MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	tb.Cleanup(stop)
	ctx, quit := chromedp.NewContext(ctx)
	tb.Cleanup(quit)
	if err := chromedp.Do(ctx); err != nil {
		tb.Fatalf("starting Chromium: %v", err)
	}
	return &Browser{ctx}
}

// A Page is a tab with cookies and storage of its own. A method that cannot do
// its job fails the test. Selectors are CSS.
type Page struct {
	tb       testing.TB
	ctx      context.Context
	mu       sync.Mutex
	problems []string
}

// Open opens an address in a new page, which closes with the test.
func (b *Browser) Open(tb testing.TB, url string) *Page {
	tb.Helper()
	ctx, stop := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext())
	tb.Cleanup(stop)
	if err := chromedp.Do(ctx); err != nil {
		tb.Fatalf("opening a tab: %v", err)
	}
	p, messages := &Page{tb: tb, ctx: ctx}, chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err == nil && message.Source != "network" && (message.IsException() || message.Type == chromedp.ConsoleError) {
				p.mu.Lock()
				p.problems = append(p.problems, fmt.Sprintf("%s:%d: %s", message.URL, message.Line+1, message.Text))
				p.mu.Unlock()
			}
		}
	}()
	p.Resize(1280, 800)
	p.Go(url)
	return p
}

// Problems lists the uncaught exceptions and logged errors so far, among them
// what a content security policy refused.
func (p *Page) Problems() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.problems)
}

func run[T any](p *Page, what string, action chromedp.Action[T]) T {
	p.tb.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		p.tb.Fatalf("%s: %v; the page logged %q", what, err, p.Problems())
	}
	return value
}

// Go loads an address.
func (p *Page) Go(url string) {
	p.tb.Helper()
	run(p, "loading "+url, chromedp.Navigate(url))
}

// Eval returns the value of a JavaScript expression or promise, as encoding/json would decode it.
func (p *Page) Eval(expression string) any {
	p.tb.Helper()
	return run(p, expression, chromedp.Evaluate[any](expression, chromedp.EvalAwaitPromise))
}

// Text returns the visible text of the elements that match, a line for each.
func (p *Page) Text(selector string) string {
	p.tb.Helper()
	return run(p, "reading "+selector, textOf(selector))
}

func textOf(selector string) chromedp.Action[string] {
	return chromedp.Evaluate[string](fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join("\n")`, selector))
}

// Await waits, across page loads, until the elements that match show some text.
func (p *Page) Await(selector, want string) {
	p.tb.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if text, _ := chromedp.Run(ctx, textOf(selector)); strings.Contains(text, want) { // It fails while a page loads.
			return
		}
	}
	p.tb.Fatalf("%s never showed %q. The page logged %q, and reads:\n%s", selector, want, p.Problems(), p.Text("body"))
}

// Click waits for an element to be visible, and clicks it with the mouse.
func (p *Page) Click(selector string) {
	p.tb.Helper()
	run(p, "clicking "+selector, chromedp.Click(chromedp.CSS(selector), chromedp.NodeVisible))
}

// Type waits for a field to be visible, and types into it.
func (p *Page) Type(selector, keys string) {
	p.tb.Helper()
	run(p, "typing into "+selector, chromedp.SendKeys(chromedp.CSS(selector), keys, chromedp.NodeVisible))
}

// Press sends keys to whatever has the focus. Enter is "\r".
func (p *Page) Press(keys string) {
	p.tb.Helper()
	run(p, fmt.Sprintf("pressing %q", keys), chromedp.KeyEvent(keys))
}

// Resize sets the size of the page's window.
func (p *Page) Resize(width, height int64) {
	p.tb.Helper()
	run(p, "resizing", chromedp.EmulateViewport(width, height))
}

// Screenshot returns the whole page as a PNG, in the colour scheme "light" or "dark".
func (p *Page) Screenshot(scheme string) []byte {
	p.tb.Helper()
	run(p, "choosing a colour scheme", chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		return err
	}))
	return run(p, "taking a screenshot", chromedp.FullScreenshot(100))
}
