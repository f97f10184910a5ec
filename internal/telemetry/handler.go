package telemetry

import (
	"crypto/subtle"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves the metrics to whoever has the token, since they name every tenant.
// With no token, they are served only to a request that is local.
func (r *Recorder) Handler(token string, local func(*http.Request) bool) http.Handler {
	metrics := promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch {
		case token == "" && !local(request):
			http.Error(w,
				"off loopback or through a proxy, metrics need a token: set metrics.token_file or metrics.token_env", http.StatusForbidden)
		case token != "" && subtle.ConstantTimeCompare([]byte(request.Header.Get("Authorization")), []byte("Bearer "+token)) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the metrics token as a bearer token", http.StatusUnauthorized)
		default:
			metrics.ServeHTTP(w, request)
		}
	})
}
