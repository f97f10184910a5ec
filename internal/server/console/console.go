// Package console serves the web console: static pages, and the calls that they make. Each call goes to the admin
// API under the operator's own NATS login, so NATS enforces the roles.
package console

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/server/httpauth"
)

// Path is where the console is served.
const Path = "/console/"

// contentPolicy lets a page load only the console's own files. With no Trusted
// Types policy allowed, the browser refuses to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed web
var embedded embed.FS

// A Console serves operators' browsers.
type Console struct {
	sessions
	auth *httpauth.Authenticator
	link link
}

// New returns a console whose logins are checked by auth.
func New(auth *httpauth.Authenticator) *Console {
	return &Console{auth: auth, sessions: sessions{open: map[digest]*session{}}}
}

// Link returns the path of a link that signs in one browser on this machine,
// with the connection that connect gives. It replaces any earlier link.
func (c *Console) Link(name string, connect func() (*nats.Conn, error)) string {
	return Path + "#link=" + c.link.issue(name, connect)
}

// Mount adds the console's routes.
func (c *Console) Mount(routes *http.ServeMux) {
	web, _ := fs.Sub(embedded, "web") // The name is valid.
	files := http.StripPrefix(Path, http.FileServerFS(web))
	routes.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	routes.HandleFunc("GET "+Path, func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": contentPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-cache",
		} {
			w.Header().Set(name, value)
		}
		files.ServeHTTP(w, r)
	})
	routes.Handle("POST "+Path+"api/sign-in", answer(c.signIn))
	routes.Handle("POST "+Path+"api/{operation}", answer(c.call))
}
