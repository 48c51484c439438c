package jobengine

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/jobs"
)

// The sightings that tell whether rules reach the app's jobs. The second is followed by a system's name.
const (
	sawOwn     = "own"
	sawForeign = "foreign "
)

// foreignFor is how long a foreign job is worth mentioning.
const foreignFor = time.Hour

// foreignForm returns the system whose job a command enqueues, or "". It is for commands
// that the configured system has not claimed.
func foreignForm(c *call.Call) string {
	if len(c.Args) < 3 {
		return ""
	}
	switch c.Cmd.Name {
	case "lpush", "rpush":
		key, payload := c.Args[1], c.Args[2]
		has := func(text string) bool { return len(payload) > 0 && payload[0] == '{' && contains(payload, text) }
		switch {
		case bytes.HasPrefix(key, []byte("rq:queue:")):
			return "RQ"
		case has(`"delivery_tag"`) && has(`"task"`):
			return "Celery"
		case !contains(key, "queue:") || !has(`"class"`):
		case has(`"jid"`):
			return "Sidekiq"
		case c.Cmd.Name == "rpush" && has(`"args"`):
			return "Resque"
		}
	case "eval", "evalsha":
		names := func(suffix string) bool {
			return slices.ContainsFunc(c.Keys, func(i int) bool { return bytes.HasSuffix(c.Args[i], []byte(suffix)) })
		}
		if len(c.Keys) > 3 && names(":meta") && names(":events") {
			return "BullMQ"
		}
	}
	return ""
}

func contains(b []byte, text string) bool { return bytes.Contains(b, []byte(text)) }

// noteForeign looks at a command that is not a push of the system's own jobs.
func (e *Engine) noteForeign(c *call.Call) {
	form := foreignForm(c)
	if form == "" {
		return
	}
	_, listed := e.lists.QueueOf(c.Args[1])
	returned := listed && c.Cmd.Name == "rpush" && strings.EqualFold(form, e.system)
	if !returned {
		e.Saw(sawForeign + form)
	}
}

// Caveats returns sentences about the jobs that a rule does not reach. With an error, it
// returns those that it is sure of.
func (e *Engine) Caveats(ctx context.Context, r jobs.Rule) (caveats []string, _ error) {
	seen, err := e.Sightings(ctx)
	if err != nil {
		return nil, err
	}
	for _, fact := range slices.Sorted(maps.Keys(seen)) {
		if form, ok := strings.CutPrefix(fact, sawForeign); ok && seen[fact] < foreignFor {
			caveats = append(caveats, e.foreignCaveat(form))
		}
	}
	if _, ok := seen[sawOwn]; !ok {
		loads, err := e.Top(ctx) // Jobs may have been enqueued, or held, before any node looked.
		if err != nil {
			return caveats, err
		}
		if len(loads) == 0 {
			caveats = append(caveats, fmt.Sprintf("No %s job has been seen yet, so the rule may match nothing. "+
				"Check jobs.system, and that the app and its workers go through Heatsink.", e.system))
		}
	}
	if p, ok := e.opts.System.(Prefetcher); ok {
		more, err := p.Caveats(ctx, e.source, r)
		return append(caveats, more...), err
	}
	return caveats, nil
}

func (e *Engine) foreignCaveat(form string) string {
	if strings.EqualFold(form, e.system) {
		return form + " jobs pass in queues that no rule reaches. Check jobs.queues, jobs.database and jobs.namespace."
	}
	return fmt.Sprintf("%s jobs pass through Heatsink, and no rule reaches them: jobs.system is %s.", form, e.system)
}
