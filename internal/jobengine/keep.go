package jobengine

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// A keeper sees to it that a job popped through this node stays in Redis until its
// client has it. The script that pops a job copies it to the node's own hash, under a
// ticket. Once a second the node puts back every copy whose ticket is not out, which
// also covers a pop that ran after its reply was given up. It stamps the hash as it
// does so, and other nodes put back all of a hash whose stamp has stopped changing.
type keeper struct {
	*Engine
	node   string // unique to this run of the process
	nudged chan struct{}

	mu   sync.Mutex
	last uint64 // the highest ticket or stamp
	// out has each ticket from before its pop is sent until its copies are deleted or are to go back.
	out      map[uint64]bool
	received []Ticket // whose copies are yet to be deleted
	dropped  bool     // some ticket has been given up since the last reclaim

	// These are step's own.
	beaten time.Time
	others map[string]silence
}

// A silence is how many of this node's beats another's stamp has stayed the same for. Beats
// are counted and not timed, so that when Redis stalls the nodes do not take each other for dead.
type silence struct {
	stamp string
	beats int
}

const (
	beatEvery = time.Second
	deadAfter = 5 // beats
)

// A Ticket stands for jobs of which Redis has a copy. Settle each once.
type Ticket struct {
	keeper *keeper
	number uint64
	copies client.Args // the fields of those that the client is given
}

// Settle deletes the copies if the jobs have arrived, and otherwise puts them back. It does not block.
func (t Ticket) Settle(arrived bool) {
	k := t.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !arrived:
		delete(k.out, t.number)
		k.dropped = true
		clock.Nudge(k.nudged)
	case len(t.copies) == 0:
		delete(k.out, t.number)
	default:
		k.received = append(k.received, t)
	}
}

// field names the copy of the ticket's nth job, from 1.
func (t Ticket) field(n int) []byte {
	name := strconv.AppendUint(make([]byte, 0, 16), t.number, 10)
	return strconv.AppendInt(append(name, '.'), int64(n), 10)
}

// header returns the arguments that keep.lua takes.
func (t Ticket) header() client.Args {
	return client.Args{}.And(t.keeper.keys.own, t.keeper.node, strconv.FormatUint(t.number, 10))
}

func (k *keeper) issue() Ticket {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.last++
	k.out[k.last] = true
	return Ticket{keeper: k, number: k.last}
}

// forgetting has send delete the copies of at most so many received tickets. One rides on each
// pop, so under load they cost no trip of their own, and every pop takes take.lua's short way.
func (k *keeper) forgetting(most int, send func(copies client.Args) error) error {
	k.mu.Lock()
	n := min(most, len(k.received))
	tickets := k.received[:n:n]
	k.received = k.received[n:]
	k.mu.Unlock()
	var copies client.Args
	for _, t := range tickets {
		copies = append(copies, t.copies...)
	}
	err := send(copies)

	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		k.received = append(k.received, tickets...)
		return err
	}
	for _, t := range tickets {
		delete(k.out, t.number)
	}
	return nil
}

func (k *keeper) step(ctx context.Context) (time.Duration, error) {
	beat := time.Since(k.beaten) >= beatEvery
	k.mu.Lock()
	urgent := k.dropped || len(k.received) > 0
	k.mu.Unlock()
	if urgent && !beat {
		return alert, k.reclaim(ctx)
	}
	if !beat {
		return alert, nil
	}
	defer func() { k.beaten = time.Now() }()
	stamps, err := k.stamps(ctx)
	if err != nil {
		return alert, err
	}
	if _, signed := stamps[k.node]; signed || urgent {
		err = k.reclaim(ctx)
	}
	delete(stamps, k.node)
	return alert, errors.Join(err, k.rescue(ctx, stamps))
}

// stamps returns the stamp of each node that has copies.
func (k *keeper) stamps(ctx context.Context) (map[string]string, error) {
	return client.Hash(k.source.Ask(ctx, "HGETALL", k.keys.own+"takers"))
}

// reclaim settles this node's copies, and renews its stamp.
func (k *keeper) reclaim(ctx context.Context) error {
	k.mu.Lock()
	k.last++
	stamp, out := Ticket{keeper: k, number: k.last}, make(client.Args, 0, len(k.out))
	for number := range k.out {
		out = append(out, strconv.AppendUint(nil, number, 10))
	}
	k.dropped = false
	k.mu.Unlock()
	return k.forgetting(math.MaxInt, func(copies client.Args) error {
		_, err := k.source.Eval(ctx, reclaimScript, 0, stamp.header(), false, len(out), out, copies)
		return err
	})
}

// rescue puts back the jobs of nodes that have died.
func (k *keeper) rescue(ctx context.Context, stamps map[string]string) error {
	others := make(map[string]silence, len(stamps))
	for node, stamp := range stamps {
		others[node] = silence{stamp: stamp}
		if before := k.others[node]; before.stamp == stamp {
			others[node] = silence{stamp, before.beats + 1}
		}
	}
	k.others = others
	for node, s := range others {
		if s.beats < deadAfter {
			continue
		}
		n, err := client.Int(k.source.Eval(ctx, reclaimScript, 0, k.keys.own, node, s.stamp, true, 0))
		if err != nil {
			return err
		}
		if n > 0 {
			k.log.Warn("put back jobs that a dead node was handing out; some may run twice", "jobs", n)
		}
	}
	return nil
}

// close leaves nothing for the other nodes to put back, if Redis answers.
func (k *keeper) close() {
	k.mu.Lock()
	used := k.last > 0
	k.mu.Unlock()
	if !used {
		return
	}
	if err := k.reclaim(context.Background()); err != nil {
		k.log.Warn("jobs that were being handed out stay in Redis, for the next node to put back", "error", err)
	}
}
