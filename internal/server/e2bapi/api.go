// Package e2bapi serves the API that E2B's SDKs speak: its control plane, the daemon in each of its sandboxes, and its
// code interpreter. It is a client of the pipeline. A sandbox is a session, each command and cell is a turn, and each
// call goes to NATS under the caller's own API key.
//
// It keeps nothing that another replica would lack. What it must remember of a sandbox is in the session's annotations.
package e2bapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	lru "github.com/hashicorp/golang-lru/v2"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/filesystem"
	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/process"
	"github.com/sluice-run/sluice/internal/server/httpapi"
	"github.com/sluice-run/sluice/internal/server/httpauth"
)

// Config is what the API works with.
type Config struct {
	// Logins opens each caller's own connection.
	Logins *httpapi.API
	// Secret seals access tokens. Every replica needs the same, and the store must not hold it.
	Secret []byte
	// Directory lists every tenant's sessions. It is how a request with no key, to a port or a signed URL, finds the
	// key that it is to be served under.
	Directory func(context.Context) ([]Listing, error)
	// HasTemplate reports whether the server stores a template of a name.
	HasTemplate func(ctx context.Context, name string) bool
	// HasRoot reports whether any worker can give a sandbox root.
	HasRoot func() bool
	// Previews serves the ports of sandboxes, at the hosts below PreviewBase. That is empty if there are none.
	Previews    *preview.Front
	PreviewBase preview.Base
}

// A Listing is all that the API may know of a session before anyone has logged in.
type Listing struct {
	Tenant, Session string
	Annotations     map[string]string
}

// An API answers E2B's SDKs.
type API struct {
	Config
	seals seals
	// lookups bounds the reads of the directory, which anyone can cause.
	lookups chan struct{}
	visited *lru.Cache[string, *visits]
}

// New returns an API.
func New(config Config) *API {
	visited, _ := lru.New[string, *visits](maxVisited) // The size is positive.
	return &API{Config: config, seals: newSeals(config.Secret), lookups: make(chan struct{}, 2), visited: visited}
}

// Mount adds the API's routes.
func (a *API) Mount(routes *http.ServeMux) {
	for pattern, handle := range map[string]func(*caller, http.ResponseWriter, *http.Request) error{
		"POST /sandboxes":                 (*caller).create,
		"POST /v2/sandboxes":              (*caller).create,
		"GET /sandboxes":                  (*caller).list,
		"GET /v2/sandboxes":               (*caller).list,
		"GET /sandboxes/{id}":             withSandbox((*sandbox).info),
		"DELETE /sandboxes/{id}":          withSandbox((*sandbox).kill),
		"POST /sandboxes/{id}/connect":    withSandbox((*sandbox).connect),
		"POST /v2/sandboxes/{id}/connect": withSandbox((*sandbox).connect),
		"POST /sandboxes/{id}/resume":     withSandbox((*sandbox).connect),
		"POST /sandboxes/{id}/pause":      withSandbox((*sandbox).pause),
		"POST /sandboxes/{id}/timeout":    withSandbox((*sandbox).setTimeout),
		"PUT /sandboxes/{id}/network":     withSandbox((*sandbox).setNetwork),
		"GET /sandboxes/{id}/metrics":     withSandbox((*sandbox).metrics),
		"POST /sandboxes/{id}/fork":       withSandbox((*sandbox).fork),
		"POST /sandboxes/{id}/snapshots":  withSandbox((*sandbox).snapshot),
		"GET /snapshots":                  (*caller).listSnapshots,
		"DELETE /templates/{id}":          (*caller).deleteSnapshot,
		"GET /templates/aliases/{name}":   (*caller).templateExists,
		"POST /volumes":                   (*caller).createVolume,
		"GET /volumes":                    (*caller).listVolumes,
		"GET /volumes/{id}":               (*caller).volumeInfo,
		"DELETE /volumes/{id}":            (*caller).deleteVolume,
	} {
		routes.Handle(pattern, serve(a.byKey, weighed(handle)))
	}
	for pattern, handle := range map[string]func(*sandbox, http.ResponseWriter, *http.Request) error{
		"POST /execute":               (*sandbox).execute,
		"POST /contexts":              (*sandbox).createContext,
		"GET /contexts":               (*sandbox).listContexts,
		"DELETE /contexts/{id}":       (*sandbox).removeContext,
		"POST /contexts/{id}/restart": (*sandbox).restartContext,
	} {
		routes.Handle(pattern, serve(a.byToken, weighed(handle)))
	}
	routes.Handle("GET /health", serve(a.holderOf, (*sandbox).health))
	routes.Handle("GET /files", allowSigned(serve(a.byTokenOrSignature, (*sandbox).download)))
	routes.Handle("POST /files", allowSigned(serve(a.byTokenOrSignature, (*sandbox).upload)))
	routes.Handle("OPTIONS /files", allowSigned(http.HandlerFunc(preflight)))
	a.mountVolumeContent(routes)
	a.mountServices(routes)
	mountUnsupported(routes)
}

// mountServices adds the Connect services of a sandbox.
func (a *API) mountServices(routes *http.ServeMux) {
	options := []connect.HandlerOption{
		connect.WithReadMaxBytes(request.MaxBytes),
		connect.WithCompression("gzip", nil, nil), // Compression is off, because a login's allowance counts the bytes that it sends.
	}
	mount := func(path string, service http.Handler) {
		handle := func(s *sandbox, w http.ResponseWriter, r *http.Request) error {
			service.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sandboxKey{}, s)))
			return nil
		}
		if path != process.ProcessStreamInputProcedure {
			handle = weighed(handle)
		}
		routes.Handle(path, serve(a.byToken, handle))
	}
	mount(process.NewProcessHandler(processes{}, options...))
	mount(filesystem.NewFilesystemHandler(files{}, options...))
	// A stream of input has no limit as a whole, and holds one message at a time.
	_, streaming := process.NewProcessHandler(processes{}, append(options, connect.WithReadMaxBytes(maxInputMessage))...)
	mount(process.ProcessStreamInputProcedure, streaming)
}

type sandboxKey struct{}

// sandboxOf returns the sandbox that a Connect call is for.
func sandboxOf(ctx context.Context) *sandbox { return ctx.Value(sandboxKey{}).(*sandbox) }

// A caller is a request's login, for as long as it is being answered.
type caller struct {
	*API
	*httpapi.Caller
	key string
	// domain is what follows a port and a sandbox's id in a host name.
	domain string
}

// serve logs a request in before any of its body is read, and answers an error in the request's protocol. Whom the
// request is served for is a caller, or something of a caller's.
func serve[For any](enter func(*http.Request) (For, error), handle func(For, http.ResponseWriter, *http.Request) error) http.Handler {
	return httpauth.Protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(r.Context()) // Logging in changes it.
		who, err := enter(r)
		if err == nil {
			err = handle(who, w, r)
		}
		if err != nil {
			fail(w, r, err)
		}
	}))
}

// weighed counts a body that is read into memory against the login's allowance.
func weighed[For any](handle func(For, http.ResponseWriter, *http.Request) error) func(For, http.ResponseWriter, *http.Request) error {
	return func(who For, w http.ResponseWriter, r *http.Request) (err error) {
		httpapi.Weigh(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { err = handle(who, w, r) })).ServeHTTP(w, r)
		return err
	}
}

// enter logs in with an API key until the request's context ends. It gives the request one that also ends with the key.
func (a *API) enter(r *http.Request, key string) (*caller, error) {
	ctx, leave, err := a.Logins.Enter(r, key)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(r.Context(), leave)
	*r = *r.WithContext(ctx)
	return &caller{API: a, Caller: httpapi.CallerOf(ctx), key: key, domain: a.domainFor(r)}, nil
}

// enterSealed is [API.enter] with a key from a seal. A server with no users takes any key, but only at a loopback name.
// It did so when the seal was made, so here the host does not matter.
func (a *API) enterSealed(r *http.Request, key string) (*caller, error) {
	host := r.Host
	defer func() { r.Host = host }()
	r.Host = "localhost"
	return a.enter(r, key)
}

func (a *API) byKey(r *http.Request) (*caller, error) {
	key := httpauth.TokenOf(r)
	if key == "" {
		return nil, httpauth.Errorf(connect.CodeUnauthenticated, "set E2B_API_KEY to a key from `sluice key create`")
	}
	return a.enter(r, key)
}

// run returns the result of a request that has succeeded, and a [sluice.Refusal] for any other.
func (c *caller) run(ctx context.Context, r *sluice.Request) (*sluice.Result, error) {
	result, err := c.Client.Run(ctx, r)
	if err != nil {
		return nil, err
	}
	return result, refusalOf(result)
}

// readJSON decodes a body, which may be empty.
func readJSON(r *http.Request, into any) error {
	err := json.NewDecoder(r.Body).Decode(into)
	if _, coded := errors.AsType[*connect.Error](err); coded {
		return err
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return invalid("the body is not the JSON that this call takes: %v", err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The caller has gone.
	return nil
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// mountUnsupported says why, for the parts of E2B's API that Sluice does not have.
func mountUnsupported(routes *http.ServeMux) {
	const templates = "E2B's template builds and tags are not supported by Sluice: build one with `sluice template build`"
	const secrets = "E2B's stored secrets are not supported by Sluice: the operator configures `secrets`"
	const other = "this call on a sandbox is not supported by Sluice"
	for pattern, why := range map[string]string{
		"/templates": templates, "/templates/": templates, "/v2/templates": templates, "/v2/templates/": templates,
		"/v3/templates": templates, "/default-templates": templates, "/secrets": secrets, "/secrets/": secrets,
		"/sandboxes/": other, "/v2/sandboxes/": other,
	} {
		routes.Handle(pattern, httpauth.Protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fail(w, r, httpauth.Errorf(connect.CodeUnimplemented, "%s", why))
		})))
	}
}
