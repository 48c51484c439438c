package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/human"
)

type tenantListCmd struct {
	Sort  string `enum:"requests,reads,writes,bytes,cost,share" default:"requests" help:"Rank by requests, reads, writes, bytes, cost or share, a tenant's largest share of a shard."`
	Limit int    `default:"100" help:"How many tenants to list, up to 1000."`
	serverFlags
}

func (*tenantListCmd) Help() string {
	return `Rates are over the last second, and summed over all nodes. Idle tenants that have a cap or a home come last.

Examples:

  heatsink tenant list
  heatsink tenant list --sort share --limit 5`
}

func (c *tenantListCmd) Run(ctx context.Context, con *console) error {
	if c.Limit < 1 || c.Limit > 1000 {
		return usagef("--limit must be from 1 to 1000")
	}
	list, err := con.node.Tenants(ctx, heatsink.TenantOptions{Sort: c.Sort, Limit: c.Limit})
	if err != nil || con.asJSON {
		return con.result(list, err)
	}
	switch {
	case list.Key == "":
		con.notef(`No load is measured, because the server's configuration has no tenants.key, such as "t:<tenant>:*".`)
	case len(list.Tenants) == 0:
		con.notef("No key like %s was read or written in the last second.", list.Key)
	}
	if list.Partial != "" {
		con.notef("These figures are partial: %s.", list.Partial)
	}
	if len(list.Tenants) == 0 {
		return nil
	}
	rows := [][]string{{"TENANT", "COST", "REQ/S", "BYTES/S", "OF ALL", "OF EACH SHARD", "SHELL", "STORE", "CAP"}}
	for _, t := range list.Tenants {
		rows = append(rows, []string{
			t.Tenant, human.Cost(t.Cost), human.Count(t.Requests), human.Count(t.Bytes), human.Percent(t.Share, 1),
			shardShares(t), cmp.Or(t.Shell, "-"), cmp.Or(t.Store, "-"), capState(t),
		})
	}
	if c.Sort != "cost" {
		rows = withoutColumn(rows, 1)
	}
	return con.table(nil, rows)
}

func shardShares(t heatsink.TenantLoad) string {
	const most = 3
	var shares []string
	for _, s := range t.Shards[:min(len(t.Shards), most)] {
		shares = append(shares, s.Name+" "+human.Percent(s.Share, 1))
	}
	if len(t.Shards) > most {
		shares = append(shares, fmt.Sprintf("%d more", len(t.Shards)-most))
	}
	return cmp.Or(strings.Join(shares, ", "), "-")
}

func capState(t heatsink.TenantLoad) string {
	if t.Cap == nil {
		return "-"
	}
	state := human.Rate(t.Cap.Rate)
	switch {
	case t.Cap.Refused > 0:
		state += ", refusing " + human.Count(t.Cap.Refused) + "/s of " + human.Count(t.Sent()) + "/s sent"
	case t.Cap.Delayed > 0:
		state += ", delaying"
	}
	return state
}

type tenantCapCmd struct {
	Tenant string `arg:"" help:"The tenant, as tenant list prints it. It is a name, not a pattern."`
	Rate   string `required:"" placeholder:"N/s" help:"The requests that it may make over all nodes, such as 500/s."`
	interventionFlags
}

func (*tenantCapCmd) Help() string {
	return `Prints the intervention's id. A request over the cap waits briefly, and then gets a CAPPED error.

Examples:

  heatsink tenant cap acme --rate 500/s --for 30m --reason "import is flooding shard b"`
}

func (c *tenantCapCmd) Run(ctx context.Context, con *console) error {
	if err := new(config.Rate).UnmarshalText([]byte(c.Rate)); err != nil {
		return usagef("--rate %v", err)
	}
	tenant := apiv1.Printable(c.Tenant)
	list, err := con.node.Tenants(ctx, heatsink.TenantOptions{Limit: 1000})
	if err != nil {
		return err
	}
	if err := c.intervene(ctx, con, apiv1.KindCap, tenant, params{"rate": c.Rate}); err != nil {
		return err
	}
	// A tenant may be capped ahead of its traffic, but a slip of the finger should not go unnoticed.
	if !slices.ContainsFunc(list.Tenants, func(t heatsink.TenantLoad) bool { return t.Tenant == tenant }) {
		con.notef("The cap is in force, but %s is not among the tenants that are busy now: check the name.", tenant)
	}
	return nil
}
