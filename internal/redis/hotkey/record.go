package hotkey

import (
	"bytes"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// A tally adds up a batch, and records each run of one key at once.
type tally struct {
	heat, shadow heat.Batch
	observing    bool
	now          int64
	run          heat.Access
	saved        [remedies]uint64
}

// record measures a batch. That is done last because only then are the bytes known.
func (s *Stage) record(b *call.Batch, n *notes) {
	calls, now := b.Final(), b.Now
	if len(calls) == 1 && calls[0].Wait > 0 {
		now = time.Now()
	}
	t := tally{heat: s.heat.Begin(now), observing: n.table.Observe, now: now.Unix()}
	if t.observing {
		t.shadow = s.shadow.Begin(now)
	}
	for _, c := range calls {
		if c.NamesKeys() && c.Fate() != call.TakenOver && !refused(c) {
			t.call(c, n)
		}
	}
	t.flush()
	t.heat.End()

	if t.observing {
		t.shadow.End()
	}
	for how, requests := range t.saved {
		switch {
		case requests == 0:
		case t.observing:
			s.totals.wouldSave.Add(requests)
		default:
			s.totals.saved[how].Add(requests)
		}
	}
}

// refused reports whether a call was turned away, as by a tenant's cap, and so is no load on its shard.
func refused(c *call.Call) bool {
	return c.Outcome == backend.NotSent && (c.InTx || c.Fate() == call.Answered && c.Reply.IsError())
}

func (t *tally) helped(k *key, how remedy, requests int) {
	t.saved[how] += uint64(requests)
	if k != nil && k.helpedAt[how].Load() != t.now {
		k.helpedAt[how].Store(t.now)
	}
}

func (t *tally) call(c *call.Call, n *notes) {
	note := &n.calls[c.Index]
	write, keys := c.Cmd.Is(command.Write), len(c.Keys)
	if keys > 1 || note.reads.from != note.reads.to && n.reads[note.reads.from].at != 0 {
		for _, rd := range n.readsOf(c) {
			if rd.reply != nil && rd.at != 0 {
				t.helped(rd.key, cached, 1)
				t.add(rd.key.bytes, c.Shard, false, len(rd.key.name)+len(rd.reply), true)
			}
		}
		if note.hit && !t.observing {
			return
		}
	}

	switch {
	case note.hit:
		t.helped(note.key, cached, keys)
	case c.Merged && write:
		t.helped(note.key, combined, keys)
	case c.Merged:
		t.helped(note.key, coalesced, keys)
	}
	size := len(c.Wire) + len(c.Reply)
	if keys > 1 {
		size /= keys
	}
	for _, i := range c.Keys {
		t.add(c.Args[i], c.Shard, write, size, note.hit || c.Merged)
	}
}

func (t *tally) add(name []byte, sh *backend.Shard, write bool, size int, saved bool) {
	if t.run.Key == nil || !bytes.Equal(t.run.Key, name) {
		t.flush()
		t.run = heat.Access{Key: name, Shard: sh.Name()}
	}
	if write {
		t.run.Writes++
	} else {
		t.run.Reads++
	}
	t.run.Bytes += size
	if saved {
		t.run.Saved++
	}
}

func (t *tally) flush() {
	if t.run.Reads+t.run.Writes == 0 {
		return
	}
	if t.observing && t.run.Saved > 0 {
		t.shadow.Record(t.run)
		t.run.Saved = 0
	}
	t.heat.Record(t.run)
}
