package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/shell"
)

type shellCmd struct {
	List shellListCmd `cmd:"" help:"Show each shell's load against its capacity, and where tenants should go."`
	Map  shellMapCmd  `cmd:"" help:"Print each tenant's shell, as an HAProxy map file."`
}

type shellListCmd struct{ serverFlags }

func (*shellListCmd) Help() string {
	return `Load is requests through the proxy, at the pace of the last ten seconds.

Examples:

  heatsink shell list
  heatsink tenant assign newco --shell "$(heatsink shell list --json | jq -r .new_tenants)"`
}

func (c *shellListCmd) Run(ctx context.Context, con *console) error {
	list, err := con.node.Shells(ctx)
	if err != nil || con.asJSON {
		return con.result(list, err)
	}
	if len(list.Shells) == 0 {
		con.notef("The server's configuration has no shells.")
		return nil
	}
	whole := func(n float64) string { return humanize.Comma(int64(n)) }
	var rows [][]string
	for _, s := range list.Shells {
		used, jobs := human.Percent(s.Load, s.Capacity), "shared"
		if s.Full {
			used += " full"
		}
		if s.Jobs {
			jobs = "own"
		}
		tenants, shards := whole(float64(s.Tenants)), cmp.Or(strings.Join(s.Shards, ", "), "-")
		rows = append(rows, []string{s.Name, tenants, whole(s.Load), whole(s.Capacity), used, jobs, shards})
	}
	con.table([]string{"SHELL", "TENANTS", "REQ/MIN", "CAPACITY", "USED", "JOBS", "SHARDS"}, rows)
	con.heading("Home for a new tenant: " + cmp.Or(list.NewTenants, "none has room"))
	for _, m := range list.Moves {
		if m.Shard != "" {
			m.To += ", and its keys to shard " + m.Shard
		}
		con.linef("To relieve %s: move tenant %s (%s requests a minute) to shell %s",
			m.From, m.Tenant, whole(m.Load), m.To)
	}
	con.notes("! %s", list.Notices)
	return nil
}

type shellMapCmd struct{ serverFlags }

func (*shellMapCmd) Help() string {
	return `Names are percent-encoded, as by HAProxy's url_enc. A node with a haproxy section keeps the map up to
date by itself.

Examples:

  heatsink shell map > /etc/haproxy/tenants.map`
}

func (c *shellMapCmd) Run(ctx context.Context, con *console) error {
	homes, err := con.node.Directory(ctx)
	if err != nil {
		return err
	}
	if !con.asJSON {
		_, err := con.out.Write(shell.NewMap(homes).Text())
		return err
	}
	shells := map[string]string{}
	for tenant, home := range homes.All() {
		if home.Shell != "" {
			shells[tenant] = home.Shell
		}
	}
	return con.json(shells)
}
