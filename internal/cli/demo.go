package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/alicebob/miniredis/v2"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/server"
)

type demoCmd struct {
	For    time.Duration `default:"30s" help:"How long to run."`
	Listen config.Addr   `placeholder:"ADDR" help:"Where Redis clients connect; default 127.0.0.1:6380, or a free port if that is taken."`
	HTTP   config.Addr   `name:"http" placeholder:"ADDR" help:"Where HTTP is served; default 127.0.0.1:8087, or a free port if that is taken."`
	jsonFlag
}

func (*demoCmd) Help() string {
	return `It runs the real proxy in front of four in-process shards, and needs no Redis. The traffic is made up; every figure is measured.

Examples:

  heatsink demo
  heatsink demo --for 5m`
}

func (c *demoCmd) Run(ctx context.Context, con *console) error {
	if c.For < time.Second {
		return usagef("--for must be at least 1s")
	}
	dir, err := os.MkdirTemp("", "heatsink-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	show := &demoShow{con: con, quiet: c.JSON}
	urls := map[string]config.URL{}
	for _, name := range []string{"a", "b", "c", "d"} {
		shard, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer shard.Close()
		show.shards = append(show.shards, demoShard{name, shard})
		if urls[name], err = config.ParseURL(shard.Addr()); err != nil {
			return err
		}
	}
	cfg, err := config.Load("", func(cfg *config.Config) error {
		cfg.UseShards(urls)
		cfg.Listen, cfg.HTTP, cfg.Data = cmp.Or(c.Listen, freeOrAny(cfg.Listen)), cmp.Or(c.HTTP, freeOrAny(cfg.HTTP)), dir
		cfg.Hot.Threshold, cfg.Redis.Timeout = demoThreshold, demoTimeout
		return nil
	})
	if err != nil {
		return err
	}
	node, err := server.New(ctx, server.Options{Config: cfg, Logger: newLogger(con, "text", slog.LevelError), Version: version()})
	if err != nil {
		return err
	}

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	var group errgroup.Group
	group.Go(func() error { return node.Run(serving) })
	result, err := c.play(ctx, show, node, cfg.Token)
	stop()
	if err != nil && ctx.Err() != nil {
		return group.Wait() // interrupted, which is a normal way to leave
	}
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}
	if c.JSON {
		return con.json(result)
	}
	return nil
}

func (c *demoCmd) play(ctx context.Context, show *demoShow, node *server.Server, token config.Secret) (result demoResult, err error) {
	if show.api, err = heatsink.NewClient(node.URL(), heatsink.Options{Token: token.Reveal(), Actor: "demo"}); err != nil {
		return result, err
	}
	host, port, _ := net.SplitHostPort(node.RedisAddr())
	show.con.notef("The real proxy is in front of four in-process shards, and a made-up link shortener is its client.")
	show.con.notef("For the next %s, try these in another terminal:", c.For)
	show.con.notef("")
	show.con.notef("  redis-cli -h %s -p %s GET '%s'", host, port, clicksKey(viralLink))
	show.con.notef("  heatsink top --server %s", node.URL())
	show.con.notef("")

	show.app = newDemoApp(node.RedisAddr())
	defer show.app.redis.Close()
	return show.play(ctx, c.For)
}

// freeOrAny returns addr if nothing listens there, and otherwise asks for any port.
func freeOrAny(addr config.Addr) config.Addr {
	l, err := net.Listen("tcp", string(addr))
	if err != nil {
		return "127.0.0.1:0"
	}
	_ = l.Close()
	return addr
}
