package server

import (
	"net/http"
	"runtime/debug"

	"github.com/sluice-run/sluice/internal/client/mcp"
	"github.com/sluice-run/sluice/internal/server/httpapi"
)

// mcpRoutes offers MCP, under each caller's own login.
func (s *Server) mcpRoutes(routes *http.ServeMux, api *httpapi.API) {
	var version string
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	endpoint := mcp.NewEndpoint(version)
	routes.Handle("/mcp", api.ServeMessages(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := httpapi.CallerOf(r.Context())
		endpoint.Serve(w, r, mcp.Login{Client: caller.Client, Connected: caller.Connected, Hold: api.Holder(r.Context())})
	})))
	// An MCP session ends with this process, and can close its sandboxes only while requests are taken.
	stopIntake := s.stopIntake
	s.stopIntake = func() {
		endpoint.Close()
		stopIntake()
	}
}
