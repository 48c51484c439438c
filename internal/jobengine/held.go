package jobengine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// A Filter selects held jobs. A field that is empty selects all.
type Filter struct {
	Class               string // a name or a pattern
	Tenant, Queue, Rule string
	State               State
}

// A Group is held jobs of one kind.
type Group struct {
	State                State
	Action               jobs.Action
	Rule, System         string
	Queue, Class, Tenant string
	Count                int64
	Oldest               time.Time
	Separate             bool // in the separate quarantine
}

// A stock is a bin on a server.
type stock struct {
	bin
	on     *server
	count  int64
	oldest time.Time
}

// stocks returns the bins that a filter selects, those of the separate quarantine
// first. With an error, it returns those that it could find.
func (e *Engine) stocks(ctx context.Context, f Filter) (all []stock, err error) {
	selects := jobs.Rule{Action: jobs.Quarantine, Class: f.Class, Tenant: f.Tenant, Queue: f.Queue, All: true}
	if err := selects.Validate(); err != nil {
		return nil, refusalError{err}
	}
	states := []State{Quarantined, Parked, Outbound}
	if f.State != "" {
		if !slices.Contains(states, f.State) {
			return nil, refuse("held jobs are quarantined, parked or outbound, not %q", f.State)
		}
		states = []State{f.State}
	}
	gather := func(on *server, state State) error {
		seen := map[bin]bool{}
		return on.scan(ctx, "SSCAN", e.keys.own+string(state), "*", func(names words) error {
			var (
				bins []bin
				keys words
			)
			for _, name := range names {
				if b, ok := parseBin(name); ok && !seen[b] && selects.Matches(b.job) && (f.Rule == "" || f.Rule == b.rule) {
					seen[b], bins, keys = true, append(bins, b), keys.and(e.keys.bin(b).key)
				}
			}
			reply, err := on.run(ctx, "measure", keys)
			for v := range reply.Values() {
				if n, _ := v.At(0).Int(); n > 0 {
					all = append(all, stock{bins[0], on, n, parseEntry(v.At(1).Bytes()).since})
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

// Held lists held jobs, the largest group first. With an error, such as the
// separate quarantine being down, it lists those that it could find.
func (e *Engine) Held(ctx context.Context, f Filter) ([]Group, error) {
	stocks, err := e.stocks(ctx, f)
	slices.SortFunc(stocks, func(a, b stock) int {
		if a.count != b.count {
			return cmp.Compare(b.count, a.count)
		}
		return cmp.Or(cmp.Compare(a.job.Class, b.job.Class), cmp.Compare(a.job.Tenant, b.job.Tenant), a.oldest.Compare(b.oldest))
	})
	groups := make([]Group, len(stocks))
	for i, s := range stocks {
		groups[i] = Group{s.state, s.action, s.rule, s.system, s.job.Queue, s.job.Class, s.job.Tenant, s.count, s.oldest, s.on != e.source}
	}
	return groups, err
}

// A Location is where a job was found.
type Location struct {
	State State
	Job   jobs.Job
	Shell string // empty in the jobs' own Redis
	// Action and Rule are set for a held or rerouted job, and Since for a held one.
	Action   jobs.Action
	Rule     string
	Since    time.Time
	Separate bool // in the separate quarantine
	Payload  []byte
}

// Find looks for a job among the held ones, and in Sidekiq's structures here and in
// every shell. It reads them all, and can miss a job that moves meanwhile. With an
// error, it returns what it found in the places that answered.
func (e *Engine) Find(ctx context.Context, id string) ([]Location, error) {
	if id == "" {
		return nil, refuse("the job ID is empty")
	}
	var found []Location
	stocks, err := e.stocks(ctx, Filter{})
	for _, s := range stocks {
		err = errors.Join(err, s.on.walk(ctx, e.keys.bin(s.bin).key, func(page words) bool {
			for _, raw := range page {
				if n := parseEntry(raw); n.id == id || bytes.Contains(n.payload, []byte(id)) && e.idOf(s.bin, n) == id {
					s.job.ID = id
					found = append(found, Location{s.state, s.job, "", s.action, s.rule, n.since, s.on != e.source, n.payload})
					return false
				}
			}
			return true
		}))
	}
	if e.opts.Locate != nil {
		more, failure := e.opts.Locate(id)
		return append(found, more...), errors.Join(err, failure)
	}
	servers := maps.Clone(e.shells)
	servers[""] = e.source
	for _, shell := range slices.Sorted(maps.Keys(servers)) {
		err = errors.Join(err, e.findInSidekiq(ctx, servers[shell], id, func(l Location) {
			l.Shell = shell
			if r := e.rerouter(l); r != nil {
				l.Action, l.Rule = r.Action, r.ID
			}
			found = append(found, l)
		}))
	}
	return found, err
}

// rerouter returns the rule in force that leads from the queue in a job's payload to where it is.
func (e *Engine) rerouter(l Location) *jobs.Rule {
	j, _ := e.reader.Parse(l.Payload)
	r := e.rules.Load().judgeOutbound(j, e.opts.Health).Rule
	if r == nil || r.Action != jobs.Reroute || r.Shell != l.Shell || target(r, j.Queue) != l.Job.Queue {
		return nil
	}
	return r
}

func (e *Engine) findInSidekiq(ctx context.Context, on *server, id string, found func(Location)) error {
	search := func(page words, state State, queue string) bool {
		for _, payload := range page {
			if !bytes.Contains(payload, []byte(id)) {
				continue
			}
			if j, _ := e.reader.Parse(payload); j.ID == id {
				j.Queue = cmp.Or(queue, j.Queue)
				found(Location{State: state, Job: j, Payload: payload})
				return false
			}
		}
		return true
	}
	lists, err := e.queueLists(ctx, on)
	if err != nil {
		return err
	}
	for key, queue := range lists {
		err = errors.Join(err, on.walk(ctx, key, func(page words) bool { return search(page, Queued, queue) }))
	}
	pattern := "*" + strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(id) + "*"
	for set, state := range map[string]State{"schedule": Scheduled, "retry": Retrying, "dead": Dead} {
		err = errors.Join(err, on.scan(ctx, "ZSCAN", e.keys.app+set, pattern, func(page words) error {
			search(page, state, "")
			return nil
		}))
	}
	workers, failure := e.workers(ctx, on)
	running, another := e.work(ctx, on, workers)
	if l, ok := running[id]; ok {
		found(l)
	}
	return errors.Join(err, failure, another)
}

// queueLists returns the key of each list of queued jobs, with the name of its queue.
func (e *Engine) queueLists(ctx context.Context, on *server) (map[string]string, error) {
	queues, err := list(on.do(ctx, "SMEMBERS", e.keys.app+"queues"))
	lists := map[string]string{}
	for _, name := range queues {
		queue := string(name)
		lists[e.keys.queue(queue)], lists[e.keys.aside(queue)] = queue, queue
	}
	return lists, err
}
