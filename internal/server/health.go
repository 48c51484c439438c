package server

import (
	"io"
	"net/http"

	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/web"
)

// routeHealth serves what is about the node itself, and belongs to no feature.
func (s *Server) routeHealth() {
	routes := s.env.Routes
	routes.Handle("GET /healthz", web.Open, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	}))
	// Neither etcd nor a shard counts here: their loss would take every node out of service at once.
	routes.Handle("GET /readyz", web.Open, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.draining.Load() {
			web.WriteProblem(w, http.StatusServiceUnavailable, "this node is draining")
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	}))

	routes.Handle("GET /metrics", web.Reads, s.env.Metrics)
	s.env.Metrics.Add(func(out feature.Scrape) {
		out.Gauge("build_info", "Always 1, with the version as a label.", 1, "version", s.env.Version)
		out.Flag("config_reload_ok", "0 if the last reload was refused, and otherwise 1.", !s.reloadRefused.Load())
		out.Flag("state_current",
			"0 while the node is cut off from etcd and serves on its last known state, and otherwise 1.",
			s.env.State.Trouble() == nil)
	})
}
