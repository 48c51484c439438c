package cli

import (
	"context"
	"strconv"

	"github.com/heatsink/heatsink/internal/human"
)

type shardCmd struct {
	List      shardListCmd      `cmd:"" help:"List the Redis primaries, with their slots and load."`
	Rebalance shardRebalanceCmd `cmd:"" help:"Even out the slots after adding a shard, or drain one, while traffic goes on."`
}

type shardListCmd struct{ serverFlags }

func (*shardListCmd) Help() string {
	return `A shard added after the first start owns no slot, until shard rebalance gives it some.

Examples:

  heatsink shard list`
}

func (c *shardListCmd) Run(ctx context.Context, con *console) error {
	list, err := con.node.Shards(ctx)
	if err != nil || con.asJSON {
		return con.result(list, err)
	}
	if list.Twemproxy {
		con.notef("Keys are where twemproxy puts them. Once it is gone, heatsink shard rebalance moves them to slots.")
	}
	var rows [][]string
	for _, s := range list.Shards {
		state := "down"
		if s.Up {
			state = "up"
		}
		all, reaching := human.Count(s.Requests), human.Count(s.Reaching())
		rows = append(rows, []string{s.Name, s.Addr, strconv.Itoa(s.Slots), all, reaching, state})
	}
	return con.table([]string{"SHARD", "ADDRESS", "SLOTS", "REQ/S", "TO REDIS/S", "STATE"}, rows)
}
