// Package freno lets clients and configuration files written for Freno work with
// the throttler. docs/guides/freno.md lists the differences.
package freno

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/throttler"
)

// Options are what the routes are served from.
type Options struct {
	Throttler     *throttler.Throttler
	Interventions *intervention.Registry
	// Sync waits until Interventions shows all that other nodes have done.
	Sync func(context.Context) error
	// Node names this node, which always calls itself the leader.
	Node string
	// GuardReads and GuardChanges wrap every route but checks and health.
	GuardReads, GuardChanges func(http.Handler) http.Handler
	// TokenName gives the name of a request's token, or "".
	TokenName func(*http.Request) string
	// Next takes the requests that are not for Freno's routes.
	Next http.Handler
}

type handler struct {
	Options
	patterns []string
	routes   map[string][]route // by first segment
}

type route struct {
	segments []string // ":name" matches any
	serve    func(w http.ResponseWriter, r *http.Request, path []string)
}

// NewHandler returns a handler of Freno's routes. It must come before any
// [http.ServeMux], which would rewrite paths that Freno answers.
func NewHandler(o Options) http.Handler {
	h := &handler{Options: o, routes: make(map[string][]route)}
	h.add(h.check, "/check/:app/:storeType/:storeName")
	h.add(h.check, "/check-if-exists/:app/:storeType/:storeName")
	h.add(h.check, "/check-read/:app/:storeType/:storeName/:threshold")
	h.add(h.check, "/check-read-if-exists/:app/:storeType/:storeName/:threshold")
	open := func(next http.Handler) http.Handler { return next }
	h.handle(open, func(*http.Request) any { return nil }, "/lb-check", "/_ping", "/status")
	h.handle(open, func(*http.Request) any { return "HTTP 200" }, "/leader-check")
	h.handle(open, h.metricsHealth, "/metrics-health")

	h.handle(o.GuardChanges, h.throttleApp, "/throttle-app/:app", "/throttle-app/:app/ratio/:ratio",
		"/throttle-app/:app/ttl/:ttlMinutes", "/throttle-app/:app/ttl/:ttlMinutes/ratio/:ratio")
	h.handle(o.GuardChanges, h.unthrottleApp, "/unthrottle-app/:app")
	h.handle(o.GuardChanges, h.skipHost, "/skip-host/:hostName", "/skip-host/:hostName/ttl/:ttlMinutes")
	h.handle(o.GuardChanges, h.recoverHost, "/recover-host/:hostName")

	h.handle(o.GuardReads, h.throttledApps, "/throttled-apps")
	h.handle(o.GuardReads, h.skippedHosts, "/skipped-hosts")
	h.handle(o.GuardReads, h.recentApps, "/recent-apps", "/recent-apps/:lastMinutes")
	h.handle(o.GuardReads, h.aggregatedMetrics, "/aggregated-metrics")
	h.handle(o.GuardReads, h.debugMetrics, "/debug/metrics", "/debug/vars")
	h.handle(o.GuardReads, h.consensusStatus, "/consensus/status")
	h.handle(o.GuardReads, func(*http.Request) any { return o.Node }, "/raft/leader", "/consensus/leader")
	h.handle(o.GuardReads, func(*http.Request) any { return leader }, "/raft/state", "/consensus/state")
	h.handle(o.GuardReads, hostname, "/hostname")
	h.handle(o.GuardReads, memcache, "/config/memcache")
	h.handle(o.GuardReads, func(*http.Request) any { return h.patterns }, "/help")
	return h
}

func (h *handler) add(serve func(http.ResponseWriter, *http.Request, []string), pattern string) {
	segments := strings.Split(pattern[1:], "/")
	h.routes[segments[0]] = append(h.routes[segments[0]], route{segments, serve})
	h.patterns = append(h.patterns, pattern)
}

// handle adds routes that read their parameters with PathValue. See [reply] for what answer returns.
func (h *handler) handle(guard func(http.Handler) http.Handler, answer func(*http.Request) any, patterns ...string) {
	guarded := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { reply(w, answer(r)) }))
	for _, pattern := range patterns {
		h.add(func(w http.ResponseWriter, r *http.Request, path []string) {
			for i, segment := range strings.Split(pattern[1:], "/") {
				if name, ok := strings.CutPrefix(segment, ":"); ok {
					r.SetPathValue(name, path[i])
				}
			}
			guarded.ServeHTTP(w, r)
		}, pattern)
	}
}

// plain is the body of a reply that has nothing else to say.
type plain struct {
	StatusCode int
	Message    string
}

// reply sends nil as OK, an error as a 500, and anything else as JSON.
func reply(w http.ResponseWriter, answer any) {
	w.Header().Set("Content-Type", "application/json")
	switch a := answer.(type) {
	case nil:
		answer = plain{http.StatusOK, "OK"}
	case error:
		answer = plain{http.StatusInternalServerError, a.Error()}
		w.WriteHeader(http.StatusInternalServerError)
	case string:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	}
	_ = json.NewEncoder(w).Encode(answer) // fails only if the client has gone
}

const maxSegments = 8

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if first == "check" && (r.Method == http.MethodHead || r.Method == http.MethodGet) {
		// Nearly every request is this one, so it takes a short cut.
		app, rest, _ := strings.Cut(rest, "/")
		if storeType, store, _ := strings.Cut(rest, "/"); store != "" && !strings.Contains(store, "/") {
			h.check(w, r, []string{first, app, storeType, store})
			return
		}
	}
	routes := h.routes[strings.ToLower(first)]
	if routes == nil {
		h.Next.ServeHTTP(w, r)
		return
	}
	path := strings.SplitN(r.URL.Path[1:], "/", maxSegments)
	for _, rt := range routes {
		if !rt.matches(path, func(a, b string) bool { return a == b }) {
			continue
		}
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			rt.serve(w, r, path)
			return
		}
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		if r.Method != http.MethodOptions {
			http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
		}
		return
	}
	redirectOrRefuse(w, r, routes, path)
}

func (rt route) matches(path []string, equal func(a, b string) bool) bool {
	return path[len(path)-1] != "" && slices.EqualFunc(rt.segments, path, func(want, got string) bool {
		return want[0] == ':' || equal(want, got)
	})
}

// redirectOrRefuse forgives a trailing slash and the wrong case.
func redirectOrRefuse(w http.ResponseWriter, r *http.Request, routes []route, path []string) {
	if last := len(path) - 1; path[last] == "" {
		path = path[:last]
	}
	for _, rt := range routes {
		if !rt.matches(path, strings.EqualFold) {
			continue
		}
		for i, segment := range rt.segments {
			if segment[0] != ':' {
				path[i] = segment
			}
		}
		to := url.URL{Path: "/" + strings.Join(path, "/"), RawQuery: r.URL.RawQuery}
		http.Redirect(w, r, to.String(), http.StatusMovedPermanently)
		return
	}
	http.NotFound(w, r)
}
