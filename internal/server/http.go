package server

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
)

// buildHTTP sets up the API and the routes that belong to no feature.
func (s *Server) buildHTTP() {
	n := s.node
	n.api = huma.NewAPI(apiConfig(), adapter{n})
	s.buildMetrics()
	n.handle("GET /healthz", open, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	}))
	// Neither etcd nor a shard counts here: their loss would take every node out of service at once.
	n.handle("GET /readyz", open, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.draining.Load() {
			writeProblem(w, http.StatusServiceUnavailable, "this node is draining")
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	}))
	n.handle("/", open, http.HandlerFunc(n.noRoute))

	n.front = n.mux
	s.http = &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
	}
}

func apiConfig() huma.Config {
	cfg := huma.DefaultConfig("Heatsink", "1")
	cfg.OpenAPIPath = "/v1/openapi"
	cfg.DocsPath = "" // that page loads its script from another site
	cfg.SchemasPath, cfg.CreateHooks = "", nil
	cfg.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		"token": {Type: "http", Scheme: "bearer", Description: "Needed if the server has a token, as it must off loopback."},
	}
	cfg.Security = []map[string][]string{{"token": {}}}
	return cfg
}

// noToken is the Security of an operation that anyone may call.
func noToken() []map[string][]string { return []map[string][]string{} }

// adapter puts each API operation behind the guard, so that none can be forgotten.
type adapter struct{ n *node }

func (a adapter) Handle(op *huma.Operation, handler func(huma.Context)) {
	needs := changes
	if op.Method == http.MethodGet || op.Method == http.MethodHead {
		needs = reads
	}
	if op.Security != nil && len(op.Security) == 0 {
		needs &^= needsToken
	}
	a.n.handle(op.Method+" "+op.Path, needs, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler(humago.NewContext(op, r, w))
	}))
}

func (a adapter) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.n.mux.ServeHTTP(w, r) }

// body is the input or output of an operation that has nothing but a body.
type body[T any] struct{ Body T }

// problem gives an error from the state or from interventions its HTTP status.
func problem(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, intervention.ErrInvalid):
		return huma.Error422UnprocessableEntity(err.Error())
	case errors.Is(err, intervention.ErrNotFound):
		return huma.Error404NotFound(err.Error())
	case errors.Is(err, state.ErrUnavailable):
		return huma.Error503ServiceUnavailable(err.Error())
	}
	return huma.Error500InternalServerError(err.Error())
}

func writeProblem(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(apiv1.Problem{Title: http.StatusText(status), Status: status, Detail: detail})
}

// noRoute does what the mux would for a request that matches nothing, but as a problem.
func (n *node) noRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		other := *r
		other.Method = method
		if _, pattern := n.mux.Handler(&other); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		writeProblem(w, http.StatusNotFound, "this server has no such route; /v1/openapi.json lists those it has")
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	writeProblem(w, http.StatusMethodNotAllowed, "this route takes "+strings.Join(allowed, " or "))
}
