// Package dashboard draws the page at /. Views are HTML made here from the API's
// answers; the page's script fetches one each second and changes what differs.
package dashboard

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"time"

	"github.com/heatsink/heatsink"
)

var (
	//go:embed static
	static embed.FS
	//go:embed templates
	templates embed.FS
)

// Files returns index.html and its assets.
func Files() fs.FS {
	files, _ := fs.Sub(static, "static") // the name is valid
	return files
}

// A Dashboard is safe for concurrent use.
type Dashboard struct {
	api       *heatsink.Client
	templates *template.Template
	feeds     feeds
	heat      heatHistory
}

// New returns a dashboard of the node that api talks to.
func New(api *heatsink.Client) *Dashboard {
	return &Dashboard{api: api, templates: template.Must(template.New("").Funcs(functions()).ParseFS(templates, "templates/*.html"))}
}

// Run records the shards' load until ctx ends, so that the heat map has a past when someone opens it.
func (d *Dashboard) Run(ctx context.Context) {
	for tick := time.Tick(heatStep); ; {
		select {
		case <-tick:
			top, _ := d.api.Top(ctx, heatsink.TopOptions{Limit: 1}) // a failure leaves a gap
			d.heat.add(top.Shards)
		case <-ctx.Done():
			return
		}
	}
}

// View renders the named view. With fresh, it shows every change made before the call.
func (d *Dashboard) View(ctx context.Context, name string, fresh bool) ([]byte, error) {
	if d.templates.Lookup("view:"+name) == nil {
		return nil, &heatsink.Error{Status: http.StatusNotFound, Detail: "the dashboard has no such view"}
	}
	return d.render("view:"+name, d.newView(ctx, fresh))
}

func (d *Dashboard) render(name string, data any) ([]byte, error) {
	var html bytes.Buffer
	err := d.templates.ExecuteTemplate(&html, name, data)
	return html.Bytes(), err
}
