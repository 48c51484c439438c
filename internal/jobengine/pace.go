package jobengine

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A Pace is what an adaptive limit allows for now. It lies in the jobs' Redis, so that it
// holds on every node, and outlasts the one that set it.
type Pace struct {
	Rate        float64 `json:"rate"`
	Concurrency int     `json:"concurrency,omitempty"`
}

// firstRate is an adaptive limit's, in the moment before it is given a pace.
const firstRate = 0.5

// SetPace changes an adaptive limit's pace, for all nodes.
func (e *Engine) SetPace(ctx context.Context, rule string, pace Pace) error {
	defer clock.Nudge(e.repaced)
	record, err := json.Marshal(pace)
	if err == nil {
		_, err = e.source.run(ctx, "pace", rule, record)
	}
	return err
}

// Pace returns an adaptive limit's pace, which is zero until it has been given one.
func (e *Engine) Pace(rule string) Pace { return (*e.paces.Load())[rule] }

func (e *Engine) readPaces(ctx context.Context) (time.Duration, error) {
	if !slices.ContainsFunc(e.rules.Load().Rules(), func(r jobs.Rule) bool { return r.Adapt != "" }) {
		return idle, nil
	}
	records, err := client.Hash(e.source.Ask(ctx, "HGETALL", e.keys.own+"paces"))
	if err != nil {
		return idle, err
	}
	paces := map[string]Pace{}
	for rule, record := range records {
		var pace Pace
		if json.Unmarshal([]byte(record), &pace) == nil && pace.Rate > 0 {
			paces[rule] = pace
		}
	}
	e.paces.Store(&paces)
	return 2 * alert, nil
}

// paced returns a limit as it stands now. An adaptive one's own rate and concurrency are the most that it allows.
func (e *Engine) paced(r *jobs.Rule) *jobs.Rule {
	if r.Adapt == "" {
		return r
	}
	pace := cmp.Or(e.Pace(r.ID), Pace{Rate: firstRate})
	return new(r.AtMost(pace.Rate, pace.Concurrency))
}
