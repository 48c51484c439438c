package cli

import (
	"context"
	"fmt"
	"math"

	"github.com/heatsink/heatsink"
)

type topCmd struct {
	Once  bool   `help:"Print once and exit; also the case with --json, or when output is not a terminal."`
	Sort  string `enum:"requests,reads,writes,bytes,cost" default:"requests" help:"Rank keys by requests, reads, writes, bytes or cost."`
	Limit int    `default:"100" help:"How many keys to list, up to 200."`
	serverFlags
}

func (*topCmd) Help() string {
	return `Rates are over the last second, and summed over every node that shares this one's etcd.
Keys of Go programs that report are listed with the proxy's; ACTION names their package.
COST estimates the share of a shard's time, over two seconds. It includes what the cache saves.

Examples:

  heatsink top
  heatsink top --once --sort bytes --limit 10
  heatsink top --json | jq -r '.keys[] | select(.hot) | .key'`
}

func (c *topCmd) Run(ctx context.Context, con *console) error {
	if c.Limit < 1 || c.Limit > 200 {
		return usagef("--limit must be from 1 to 200")
	}
	opts := heatsink.TopOptions{Sort: c.Sort, Limit: c.Limit}
	top, err := con.node.Top(ctx, opts)
	if err != nil || con.asJSON {
		return con.result(top, err)
	}
	if c.Once || !isTerminal(con.out) || !isTerminal(con.in) {
		page := topPage{top: withAppKeys(top, opts), sort: c.Sort, width: math.MaxInt}
		_, err := fmt.Fprintln(con.out, page.plain())
		return err
	}
	return watchTop(ctx, con, opts, withAppKeys(top, opts))
}
