package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/dashboard"
)

// pagePolicy lets the page load only its own files, and keeps it out of frames. Charts colour their shapes in attributes.
const pagePolicy = "default-src 'self'; style-src-attr 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// slowestBrowser is how long a browser may take to read a view.
const slowestBrowser = 30 * time.Second

func newDashboard(_ context.Context, n *node) (feature, error) {
	api, err := heatsink.NewClient("localhost", heatsink.Options{Actor: "dashboard", HTTPClient: &http.Client{Transport: ownAPI{n}}})
	if err != nil {
		return feature{}, err
	}
	d := dashboard.New(api)

	// The page itself holds no data, so that it can ask for the token.
	files := http.FileServerFS(dashboard.Files())
	static := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Cache-Control", "no-cache")
		files.ServeHTTP(w, r)
	})
	n.handle("GET /{$}", open, static)
	n.handle("GET /assets/{file}", open, static)

	n.handle("GET /dashboard/{view}", reads, fragment(func(r *http.Request) ([]byte, error) {
		return d.View(r.Context(), r.PathValue("view"), r.Form.Has("fresh"))
	}))
	n.handle("POST /dashboard/preview", changes, fragment(func(r *http.Request) ([]byte, error) { return d.Preview(r.Context(), r.PostForm) }))
	n.handle("POST /dashboard/create", changes, fragment(func(r *http.Request) ([]byte, error) { return d.Create(r.Context(), r.PostForm) }))
	return feature{run: func(ctx context.Context) error {
		if n.proxy != nil {
			d.Run(ctx)
		}
		return nil
	}}, nil
}

// fragment serves a part of the page.
func fragment(render func(*http.Request) ([]byte, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 64<<10)
		if err := r.ParseForm(); err != nil {
			writeProblem(w, http.StatusBadRequest, "the form cannot be read: "+err.Error())
			return
		}
		html, err := render(r)
		if err != nil {
			refusal, _ := errors.AsType[*heatsink.Error](err)
			writeProblem(w, cmp.Or(refusal, &heatsink.Error{Status: http.StatusInternalServerError}).Status, err.Error())
			return
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(slowestBrowser)) // every connection here has deadlines
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(html)
	})
}

// ownAPI calls the node's routes without a socket, so that the dashboard shows just what the API says.
type ownAPI struct{ n *node }

func (a ownAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+a.n.guard.rules.Load().token.Reveal())
	reply := httptest.NewRecorder()
	a.n.mux.ServeHTTP(reply, r)
	return reply.Result(), nil
}
