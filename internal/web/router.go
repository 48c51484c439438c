// Package web is a node's HTTP side: routes, who may call them, and errors as problems.
package web

import (
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/heatsink/heatsink/internal/config"
)

// A Router takes routes while a node is built, and then serves them.
type Router struct {
	guard
	// API has the routes under /v1, and their OpenAPI document. A GET reads, and any other method changes.
	API huma.API

	mux   *http.ServeMux
	front http.Handler
}

// NewRouter returns a router with no routes but the OpenAPI document.
func NewRouter(cfg *config.Config) (*Router, error) {
	r := &Router{guard: guard{addr: cfg.HTTP}, mux: http.NewServeMux()}
	apply, err := r.Reload(cfg)
	if err != nil {
		return nil, err
	}
	apply()
	r.front = r.mux
	r.API = huma.NewAPI(apiConfig(), adapter{r})
	r.Handle("/", Open, http.HandlerFunc(r.noRoute))
	return r, nil
}

// Handle serves a route that is not in the OpenAPI document. The pattern is [http.ServeMux]'s.
func (r *Router) Handle(pattern string, a Access, h http.Handler) {
	r.mux.Handle(pattern, r.Protect(a, h))
}

// Intercept shows every request to a handler first. It passes those that are not its own to next.
func (r *Router) Intercept(wrap func(next http.Handler) http.Handler) { r.front = wrap(r.front) }

// Handler returns what serves all the routes so far.
func (r *Router) Handler() http.Handler { return r.front }

func apiConfig() huma.Config {
	cfg := huma.DefaultConfig("Heatsink", "1")
	cfg.OpenAPIPath = "/v1/openapi"
	cfg.DocsPath = "" // that page loads its script from another site
	cfg.SchemasPath, cfg.CreateHooks = "", nil
	cfg.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		"token": {
			Type: "http", Scheme: "bearer", Description: "Needed if the server has a token, as it must off loopback.",
		},
	}
	cfg.Security = []map[string][]string{{"token": {}}}
	return cfg
}

// NoToken is the Security of an operation that anyone may call.
func NoToken() []map[string][]string { return []map[string][]string{} }

const onlyReads = "only reads"

// OnlyReads lets viewers call an operation that changes nothing, though its method is not GET.
func OnlyReads(op huma.Operation) huma.Operation {
	op.Metadata = map[string]any{onlyReads: true}
	return op
}

// adapter puts each API operation behind the guard, so that none can be forgotten.
type adapter struct{ *Router }

func (a adapter) Handle(op *huma.Operation, handler func(huma.Context)) {
	needs := Changes
	if op.Method == http.MethodGet || op.Method == http.MethodHead || op.Metadata[onlyReads] == true {
		needs = Reads
	}
	if op.Security != nil && len(op.Security) == 0 {
		needs &^= needsToken
	}
	a.Router.Handle(op.Method+" "+op.Path, needs, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler(humago.NewContext(op, r, w))
	}))
}

func (a adapter) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

// noRoute does what the mux would for a request that matches nothing, but as a problem.
func (r *Router) noRoute(w http.ResponseWriter, req *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		other := *req
		other.Method = method
		if _, pattern := r.mux.Handler(&other); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		WriteProblem(w, http.StatusNotFound, "this server has no such route; /v1/openapi.json lists those it has")
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	WriteProblem(w, http.StatusMethodNotAllowed, "this route takes "+strings.Join(allowed, " or "))
}
