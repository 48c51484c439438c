package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/redis/look"
)

func (c *lookCmd) redis(ctx context.Context, con *console, u config.URL) error {
	// An app's URL may name a database and options. The look covers every database.
	server := u.Parsed()
	server.Path, server.RawPath, server.RawQuery, server.Fragment = "", "", "", ""
	if isTerminal(con.err) {
		con.notef("Looking at %s for %s.", u, c.For)
	}
	report, err := look.At(ctx, server.String(), server.Host, c.For)
	if err != nil {
		return fmt.Errorf("%s: %w", u, err)
	}
	return show(con, report, nil, printLook)
}

func printLook(con *console, r look.Report) {
	// table leaves out its first column, the server, if there is only one.
	table := func(align string, rows [][]string) {
		if len(r.Servers) == 1 {
			align, rows = align[1:], withoutColumn(rows, 0)
		}
		if len(rows) > 1 {
			con.linef("")
			con.lines(grid(align, rows))
		}
	}
	var remedies []string
	subjects := map[string]string{} // of each remedy, the first that it is for
	remedy := func(cost float64, subject, text string) {
		if cost >= notableCost && subjects[text] == "" {
			remedies, subjects[text] = append(remedies, text), subject
		}
	}
	for _, s := range r.Servers {
		load := ""
		if s.CPU != nil {
			load = fmt.Sprintf("%s CPU, %s requests/s, ", human.Percent(*s.CPU, 1), human.Count(*s.Requests))
		}
		con.linef("%s: %sseen for %gs through %s.", s.Addr, load, r.Seconds, strings.Join(s.Sources, ", "))
	}

	rows := [][]string{{"SERVER", "COST", "REQ/S", "COMMAND", "SIZE", "KEY"}}
	for _, k := range r.Keys {
		size := "-"
		if k.Elements > 0 {
			size = human.Plural(k.Elements, "element")
		} else if k.Bytes > 0 {
			size = humanize.IBytes(uint64(k.Bytes))
		}
		if k.Truncated {
			k.Key += "…"
		}
		rows = append(rows, []string{
			k.Server, human.Cost(k.Cost), human.Count(k.Requests), cmp.Or(strings.ToUpper(k.Command), "-"), size, k.Key,
		})
		remedy(k.Cost, "Key "+k.Key, k.Remedy)
	}
	table("lrrlrl", rows)

	rows = [][]string{{"SERVER", "COST", "CALLS/S", "COMMAND"}}
	for _, c := range r.Commands {
		rows = append(rows, []string{c.Server, human.Cost(c.Cost), human.Count(c.Calls), strings.ToUpper(c.Command)})
		remedy(c.Cost, "Command "+strings.ToUpper(c.Command), c.Remedy)
	}
	table("lrrl", rows)

	rows = [][]string{{"SERVER", "COST", "COMMAND", "CLIENT", "NAME"}}
	for _, c := range r.Clients {
		rows = append(rows, []string{
			c.Server, human.Cost(c.Cost), strings.ToUpper(c.Command), c.Addr, cmp.Or(c.Name, "-"),
		})
		remedy(c.Cost, "Client "+c.Addr, c.Remedy)
	}
	table("lrlll", rows)

	if len(remedies) == 0 {
		con.heading("Of what could be seen, no key, command or client takes 5% of a server's time.")
	}
	for _, text := range remedies {
		con.heading(subjects[text])
		con.paragraph("Remedy", text)
	}
	if len(r.Unseen) > 0 {
		con.linef("")
	}
	for _, note := range r.Unseen {
		con.paragraph("Not seen", note+".")
	}
}
