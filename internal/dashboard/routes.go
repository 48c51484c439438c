package dashboard

import (
	"cmp"
	"io/fs"
	"net/http"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/web"
)

// pagePolicy lets the page load only its own files, and keeps it out of frames.
// Attributes may carry a figure for the style sheet.
const pagePolicy = "default-src 'self'; style-src-attr 'unsafe-inline'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// slowestBrowser is how long a browser may take to read a view.
const slowestBrowser = 30 * time.Second

// Route serves the page.
func (d *Dashboard) Route(routes *web.Router) {
	// The page itself holds no data, so that it can ask for the token.
	root, _ := fs.Sub(files, "static") // the name is valid
	static := http.FileServerFS(root)
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Cache-Control", "no-cache")
		static.ServeHTTP(w, r)
	})
	routes.Handle("GET /{$}", web.Open, page)
	routes.Handle("GET /assets/{file}", web.Open, page)

	routes.Handle("GET /dashboard/{view}", web.Reads, fragment(func(r *http.Request) ([]byte, error) {
		return d.View(r.Context(), r.PathValue("view"), r.Form)
	}))
	routes.Handle("POST /dashboard/preview", web.Changes, fragment(func(r *http.Request) ([]byte, error) {
		return d.Preview(r.Context(), r.PostForm)
	}))
	routes.Handle("POST /dashboard/create", web.Changes, fragment(func(r *http.Request) ([]byte, error) {
		caller := web.Caller{Header: cmp.Or(r.Header.Get(apiv1.ActorHeader), "dashboard")}
		return d.Create(r.Context(), caller.Actor(), r.PostForm)
	}))
}

// fragment serves a part of the page.
func fragment(render func(*http.Request) ([]byte, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 64<<10)
		if err := r.ParseForm(); err != nil {
			web.WriteProblem(w, http.StatusBadRequest, "the form cannot be read: "+err.Error())
			return
		}
		html, err := render(r)
		if err != nil {
			web.WriteProblem(w, web.Problem(err).GetStatus(), err.Error())
			return
		}
		// Every connection here has deadlines.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(slowestBrowser))
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(html)
	})
}
