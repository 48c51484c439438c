package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

type hotCmd struct {
	Pin     hotPinCmd     `cmd:"" help:"Treat a key as hot, whatever its rate."`
	Exclude hotExcludeCmd `cmd:"" help:"Leave keys that match a pattern alone, however hot."`
	Block   hotBlockCmd   `cmd:"" help:"Refuse a Redis command, for all keys or for some."`
	Bypass  hotBypassCmd  `cmd:"" help:"Switch off caching, combining and leases; pass everything to Redis."`
}

type hotPinCmd struct {
	Key string `arg:"" help:"The key, as top prints it: \\xNN stands for a byte."`
	interventionFlags
}

func (*hotPinCmd) Help() string {
	return `Prints the intervention's id.

Examples:

  heatsink hot pin link:launch --for 2h --reason "announcement at noon"`
}

func (c *hotPinCmd) Run(ctx context.Context, con *console) error {
	if strings.Contains(c.Key, "*") {
		con.notef("A pin takes one key, not a pattern: the * is part of its name.")
	}
	key := apiv1.Printable(c.Key)
	if err := c.intervene(ctx, con, apiv1.KindPin, key, nil); err != nil {
		return err
	}
	active, _ := con.node.Active(ctx) // The pin is made, whatever comes of this.
	if why := human.PinOverruled(key, active); why != "" {
		con.notef("%s", why)
	}
	return nil
}

type hotExcludeCmd struct {
	Pattern string `arg:"" help:"A Redis glob, as for KEYS, or a key as it is; \\xNN stands for a byte."`
	interventionFlags
}

func (*hotExcludeCmd) Help() string {
	return `Prints the intervention's id. An exclusion wins over a pin.

Examples:

  heatsink hot exclude 'session:*' --reason "logouts must show at once"`
}

func (c *hotExcludeCmd) Run(ctx context.Context, con *console) error {
	return c.intervene(ctx, con, apiv1.KindExclude, apiv1.Printable(c.Pattern), nil)
}

type hotBlockCmd struct {
	Command string `arg:"" help:"The command, such as KEYS, or a subcommand, such as 'CONFIG SET'."`
	Pattern string `arg:"" optional:"" name:"key-pattern" help:"Only if it names a key that matches this Redis glob; \\xNN stands for a byte."`
	interventionFlags
}

func (*hotBlockCmd) Help() string {
	return `Prints the intervention's id. Every node answers the command with an error, until the block is undone.
A transaction that holds it is refused whole. What a script calls is not blocked: block the script's command.

Examples:

  heatsink hot block KEYS --reason "a cron job is sweeping the keyspace"
  heatsink hot block HGETALL 'catalog:*' --for 30m`
}

func (c *hotBlockCmd) Run(ctx context.Context, con *console) error {
	target := strings.Join(strings.Fields(c.Command), "|")
	if target == "" {
		return usagef("the command is empty")
	}
	if c.Pattern != "" {
		target += " " + c.Pattern
	}
	return c.intervene(ctx, con, apiv1.KindBlock, apiv1.Printable(target), nil)
}

type hotBypassCmd struct{ interventionFlags }

func (*hotBypassCmd) Help() string {
	return `Prints the intervention's id. Hot keys are still measured and shown.

Examples:

  heatsink hot bypass --for 15m --reason "ruling out the cache"`
}

func (c *hotBypassCmd) Run(ctx context.Context, con *console) error {
	err := c.intervene(ctx, con, apiv1.KindBypass, "", nil)
	if refusal, ok := errors.AsType[*heatsink.Error](err); ok && refusal.Status == http.StatusServiceUnavailable {
		return fmt.Errorf("%w\nto switch protection off without etcd, set hot.mode to observe "+
			"and send each node SIGHUP", err)
	}
	return err
}
