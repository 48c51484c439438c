package look

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/cost"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A call is one client's use of one command on one key.
type call struct {
	command, client string
	key             string // shortened
	keyed           bool
}

// A tally is what was seen of a call.
type tally struct {
	// part is its share of the command, which may name other keys too.
	part            float64
	sampled, logged float64
	loggedTime      float64 // in seconds
	name, db        string  // the client's, if they were seen
}

// shortened cuts a key as the slow log does, so that the sources agree on it. What is cut is a byte longer than that.
func shortened(key string) string {
	if len(key) <= cost.SlowArgLimit {
		return key
	}
	return key[:cost.SlowArgLimit] + "."
}

// maxCalls bounds the memory of a long look.
const maxCalls = 200_000

// talliesOf returns the tally for each key of a command, or one for none.
func (w *watch) talliesOf(args [][]byte, client string) (tallies []*tally) {
	cmd := w.commands.Lookup(args)
	name, keys := cost.Family(cmd.Name), cmd.AppendKeys(nil, args)
	if cmd.Is(command.Unknown) { // A module's commands nearly all begin with their key.
		name, keys = strings.ToLower(string(args[0])), []int{1}[:min(1, len(args)-1)]
	}
	calls := []call{{command: name, client: client}}
	if len(keys) > 0 && !cmd.Is(command.Channel) {
		calls = nil
		for _, i := range keys {
			calls = append(calls, call{name, client, shortened(string(args[i])), true})
		}
	}
	for _, c := range calls {
		if w.calls[c] == nil && len(w.calls) < maxCalls {
			w.calls[c] = &tally{}
		}
		if t := w.calls[c]; t != nil {
			t.part = 1 / float64(len(calls))
			tallies = append(tallies, t)
		}
	}
	return tallies
}

func (w *watch) command(name string) *command.Info { return w.commands.Lookup([][]byte{[]byte(name)}) }

// A size is a key's elements or, for a string, its bytes.
type size struct{ elements, bytes int64 }

// sizedKeys is how many keys' sizes are asked for. Each takes two commands that cannot be slow.
const sizedKeys = 200

// readSizes asks for the sizes of the keys whose cost may depend on them most.
func (w *watch) readSizes(ctx context.Context) {
	interest, dbs := map[string]float64{}, map[string]string{}
	for c, t := range w.calls {
		if !c.keyed || len(c.key) > cost.SlowArgLimit {
			continue
		}
		interest[c.key] += t.sampled + 1e6*t.loggedTime
		if w.command(c.command).Reach != command.Fixed {
			interest[c.key] += 10 * t.sampled
		}
		dbs[c.key] = cmp.Or(t.db, dbs[c.key])
	}
	keys := slices.SortedFunc(maps.Keys(interest), func(a, b string) int {
		return cmp.Compare(interest[b], interest[a])
	})
	work, _ := w.work()
	const perKey = 10e-6 // seconds
	keys = keys[:min(len(keys), sizedKeys, listed+int(work/100/perKey))]

	byDB := map[string][]string{}
	for _, key := range keys {
		db := cmp.Or(dbs[key], "0")
		byDB[db] = append(byDB[db], key)
	}
	w.sizes = map[string]size{}
	for _, db := range slices.Sorted(maps.Keys(byDB)) { // The connection starts in 0, which comes first.
		if db != "0" {
			if replies := w.exchange(ctx, resp.Command("SELECT", db)); replies == nil || replies[0].IsError() {
				continue
			}
		}
		w.readSizesOf(ctx, byDB[db])
	}
}

func (w *watch) readSizesOf(ctx context.Context, keys []string) {
	measures := map[string]string{
		"string": "STRLEN", "hash": "HLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "stream": "XLEN",
	}
	var requests [][]byte
	for _, key := range keys {
		requests = append(requests, resp.Command("TYPE", key))
	}
	types := w.exchange(ctx, requests...)
	requests = nil
	var asked []int
	for i, reply := range types {
		if reply.IsErrorWith("NOPERM") {
			w.refused("TYPE", reply)
		}
		if measure := measures[string(reply.Bytes())]; measure != "" {
			requests, asked = append(requests, resp.Command(measure, keys[i])), append(asked, i)
		}
	}
	for j, reply := range w.exchange(ctx, requests...) {
		n, _ := reply.Int()
		if i := asked[j]; string(types[i].Bytes()) == "string" {
			w.sizes[keys[i]] = size{bytes: n}
		} else {
			w.sizes[keys[i]] = size{elements: n}
		}
	}
}
