package jobengine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

type (
	// A Filter selects held jobs. A field that is empty selects all.
	Filter = apiv1.JobFilter
	// A Group is held jobs of one kind.
	Group = apiv1.HeldGroup
)

func ruleOf(f Filter) jobs.Rule {
	return jobs.Rule{
		Action: jobs.Quarantine, Class: f.Class, Tenant: f.Tenant, NoTenant: f.NoTenant, Queue: f.Queue, All: true,
	}
}

func selects(f Filter, state State, rule string, j jobs.Job) bool {
	return (f.State == "" || f.State == state) && (f.Rule == "" || f.Rule == rule) && ruleOf(f).Matches(j)
}

// A stock is a bin on a server.
type stock struct {
	bin
	on     *Redis
	count  int64
	oldest time.Time
}

// stocks returns the bins that a filter selects, those of the separate quarantine
// first. With an error, it returns those that it could find.
func (e *Engine) stocks(ctx context.Context, f Filter) (all []stock, err error) {
	if err := ruleOf(f).Validate(); err != nil {
		return nil, ErrRefused.Of(err)
	}
	states := []State{Quarantined, Parked, Outbound}
	if f.State != "" {
		if !slices.Contains(states, f.State) {
			return nil, refuse("held jobs are quarantined, parked or outbound, not %q", f.State)
		}
		states = []State{f.State}
	}
	gather := func(on *Redis, state State) error {
		seen := map[bin]bool{}
		return on.Scan(ctx, "SSCAN", e.keys.own+state, "*", func(names client.Args) error {
			var (
				bins []bin
				keys client.Args
			)
			for _, name := range names {
				b, ok := parseBin(name)
				if ok && !seen[b] && selects(f, state, b.rule, b.job) {
					seen[b], bins, keys = true, append(bins, b), keys.And(e.keys.bin(b).key)
				}
			}
			reply, err := on.ask(ctx, "measure", keys)
			for v := range reply.Values() {
				if n, _ := v.At(0).Int(); n > 0 {
					all = append(all, stock{bins[0], on, n, waitingSince(bins[0], v.At(1).Bytes())})
				}
				bins = bins[1:]
			}
			return err
		})
	}
	if e.quarantine != nil && states[0] == Quarantined {
		err = gather(e.quarantine, Quarantined)
	}
	for _, state := range states {
		if failure := gather(e.source, state); failure != nil {
			return all, errors.Join(err, failure)
		}
	}
	return all, err
}

// waitingSince returns when an entry began to wait for its rule, which a job that is not due has yet to.
func waitingSince(b bin, raw []byte) time.Time {
	since := parseEntry(raw).since
	if b.job.Due > since.Unix() {
		return time.Unix(min(b.job.Due, time.Now().Unix()), 0)
	}
	return since
}

// Held lists held jobs, the largest group first. With an error, such as the
// separate quarantine being down, it lists those that it could find.
func (e *Engine) Held(ctx context.Context, f Filter) ([]Group, error) {
	stocks, err := e.stocks(ctx, f)
	groups, at := []Group{}, map[Group]int{}
	for _, s := range stocks { // Bins that differ only in their jobs' priority, or in when those are due, add up.
		kind := Group{
			State: s.state, Action: string(s.action), Rule: s.rule,
			Queue: s.job.Queue, Class: s.job.Class, Tenant: s.job.Tenant, Separate: s.on != e.source,
		}
		if _, known := at[kind]; !known {
			at[kind], groups = len(groups), append(groups, kind)
		}
		g := &groups[at[kind]]
		g.Count, g.Oldest = g.Count+s.count, earlier(g.Oldest, s.oldest.UTC())
		if s.state != Quarantined && e.unknown(e.rules.Load(), s.rule) {
			g.Stuck = unknownRule(s.rule)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count),
			cmp.Compare(a.Class, b.Class), cmp.Compare(a.Tenant, b.Tenant), a.Oldest.Compare(b.Oldest))
	})
	return groups, err
}
