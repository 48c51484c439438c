package jobengine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
)

// A courier takes held jobs out of the jobs' Redis: to shells, to the separate
// quarantine and to a ClientSystem. While one of those fails, its jobs stay held here.
type courier struct {
	*Engine
	down map[string]time.Time // until when each destination is left alone
}

// A carrier hands over entries, and returns how many of them have surely arrived.
type carrier func(ctx context.Context, entries client.Args) (int, error)

func (c *courier) step(ctx context.Context) (time.Duration, error) {
	states := []State{Outbound}
	if c.quarantine != nil {
		states = append(states, Quarantined)
	}
	wait := c.pollEvery()
	var failures error
	for _, state := range states {
		names, err := client.List(c.source.Ask(ctx, "SRANDMEMBER", c.keys.own+state, 64))
		if err != nil {
			return idle, err
		}
		for _, name := range names {
			if b, ok := parseBin(name); ok {
				n, err := c.carry(ctx, b)
				failures = errors.Join(failures, err)
				if n > 0 {
					wait = 0
				}
			}
		}
	}
	return wait, failures
}

// carry moves some of a bin's jobs, and returns how many.
func (c *courier) carry(ctx context.Context, b bin) (int, error) {
	rules := c.rules.Load()
	var (
		name string
		send carrier
	)
	switch v := rules.judgeOutbound(b.job, c.opts.Health); {
	case b.state == Quarantined:
		name, send = c.quarantine.Name(), c.pushTo(c.quarantine, c.keys.bin(b))
	case b.rule == "":
		name, send = b.system, c.deliverTo("", b.system, b.job.Queue)
	case c.doubt(rules, b.rule) > 0:
		return 0, nil
	case v.Rule == nil || v.Rule.ID != b.rule || v.Rule.Shell == "":
		name, send = c.source.Name(), nil
	case c.shells[v.Rule.Shell] == nil:
		return 0, fmt.Errorf("rule %s leads to shell %q, which this node does not have", b.rule, v.Rule.Shell)
	case c.listed(b.system):
		shell := c.shells[v.Rule.Shell]
		to := c.toQueue(ListName(target(v.Rule, b.job.Queue), b.job.Priority))
		name, send = shell.Name(), c.pushTo(shell, to)
	default:
		name, send = "shell "+v.Rule.Shell, c.deliverTo(v.Rule.Shell, b.system, target(v.Rule, b.job.Queue))
	}
	if time.Now().Before(c.down[name]) {
		return 0, nil
	}
	from := c.keys.bin(b)
	l := c.newLock(from.key)
	defer l.drop(ctx)
	total := 0
	for n, steps := firstStep, 0; steps < 16; steps++ {
		if ok, err := l.hold(ctx); !ok {
			return total, err
		}
		entries, err := c.source.peek(ctx, from.key, n)
		if err != nil {
			return total, err
		}
		var moved int
		if send == nil { // Its rule has ended.
			moved, err = c.move(ctx, planAll(from, entries, c.destination(c.judge(b.job), b.system, b.job)))
		} else {
			moved, err = transfer(ctx, c.source, from, entries, send)
		}
		total += moved
		if err != nil {
			c.down[name] = time.Now().Add(time.Second)
			return total, err
		}
		if len(entries) < n || rules != c.rules.Load() {
			break
		}
		n = nextStep(entries)
	}
	return total, nil
}

// transfer hands over the oldest entries of a bin, and then deletes those that have
// arrived. A crash in between makes duplicates; a shutdown waits.
func transfer(ctx context.Context, on *Redis, from place, entries client.Args, send carrier) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	n, failure := send(ctx, entries)
	if n == 0 && failure != nil {
		return 0, failure
	}
	_, err := on.run(context.WithoutCancel(ctx), "move", "", planAll(from, entries[:n], place{}).args())
	return n, errors.Join(failure, err)
}

func (e *Engine) pushTo(on *Redis, to place) carrier {
	return func(ctx context.Context, entries client.Args) (int, error) {
		// This also spares a frozen server, which would run every push that timed out once it thaws.
		memory, err := on.Info(ctx, "memory")
		if err != nil && !client.HasCode(err, "NOPERM", "ERR") {
			return 0, err
		}
		evicts := strings.HasPrefix(memory["maxmemory_policy"], "allkeys") && memory.Number("maxmemory") > 0
		if evicts && on == e.quarantine {
			return 0, errors.New("the quarantine could evict jobs: set its maxmemory-policy to noeviction")
		}
		p := newPlan(place{})
		for _, raw := range entries {
			n := parseEntry(raw)
			p.addSince(n.payload, n, to)
		}
		return client.Int(on.run(ctx, "add", "", p.args()))
	}
}

func (e *Engine) deliverTo(shell, system, queue string) carrier {
	return func(ctx context.Context, entries client.Args) (int, error) {
		if e.clients == nil || system != e.system {
			return 0, fmt.Errorf("this node cannot give jobs back to %q", system)
		}
		// It must end well within the bin's lock, or another node would deliver too.
		began := time.Now()
		each, cancel := context.WithTimeout(context.WithoutCancel(ctx), 4*time.Second)
		defer cancel()
		for i, raw := range entries {
			if ctx.Err() != nil || time.Since(began) > time.Second {
				return i, nil
			}
			n := parseEntry(raw)
			if err := e.clients.Deliver(each, Delivery{shell, queue, n.id, n.payload}); err != nil {
				return i, err
			}
		}
		return len(entries), nil
	}
}
