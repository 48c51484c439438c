package jobengine

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/client"
)

// A Ledger is the copy of the rules that lies beside the jobs that they hold. From it a
// node learns the rules that its own state lacks.
type Ledger struct {
	// Rules has a record of each rule in force, by ID. The engine does not read them.
	Rules map[string]string
	// Ended has the IDs of the last 10,000 that have ended.
	Ended map[string]bool

	edition string // changes with every write
}

// ReadLedger returns the ledger, which costs one GET if it is still as known.
func (e *Engine) ReadLedger(ctx context.Context, known Ledger) (Ledger, error) {
	edition, err := e.source.Ask(ctx, "GET", e.keys.own+"edition")
	if err != nil || string(edition.Bytes()) == known.edition {
		return known, err
	}
	rules, err := client.Hash(e.source.Ask(ctx, "HGETALL", e.keys.own+"rules"))
	if err != nil {
		return known, err
	}
	ended, err := client.Strings(e.source.Ask(ctx, "ZRANGE", e.keys.own+"ended", 0, -1))
	if err != nil {
		return known, err
	}
	l := Ledger{rules, map[string]bool{}, string(edition.Bytes())}
	for _, id := range ended {
		l.Ended[id] = true
		delete(l.Rules, id)
	}
	return l, nil
}

// AmendLedger adds rules and ends others. A rule that has ended is never added again.
func (e *Engine) AmendLedger(ctx context.Context, changes Ledger) error {
	if len(changes.Rules)+len(changes.Ended) == 0 {
		return nil
	}
	args := client.Args{}.And(rand.Text(), len(changes.Ended), slices.Collect(maps.Keys(changes.Ended)))
	for id, record := range changes.Rules {
		args = args.And(id, record)
	}
	_, err := e.source.ask(ctx, "ledger", args)
	return err
}
