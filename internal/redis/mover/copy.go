package mover

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
)

const (
	defaultRate = 200_000
	// batchBytes bounds a batch of more than one key, where sizes are known.
	batchBytes = 4 << 20
	// maxBacklog is how many changed keys may wait while the first copy goes on.
	maxBacklog = 50_000
	// quickPass is a pass over the changed keys that is short enough to hold requests for.
	quickPass = 10 * time.Millisecond
	// maxPasses is how many passes may try for that, before a longer hold is accepted.
	maxPasses = 20
)

// copyAll copies each key once, at the move's pace.
func (a *attempt) copyAll(ctx context.Context) error {
	rate := cmp.Or(a.move.Rate, defaultRate)
	batch := int(max(1, min(rate/20, pageKeys)))
	next := time.Now()
	for _, s := range a.sources {
		err := s.leaving(a.change, func(db int, keys []string) error {
			for keys := range slices.Chunk(keys, batch) {
				if wait := time.Until(next); wait > 0 && clock.Sleep(ctx, wait) != nil {
					return ctx.Err()
				}
				seconds := min(float64(len(keys))/rate, time.Hour.Seconds())
				next = time.Now().Add(time.Duration(seconds * float64(time.Second)))
				if err := a.copy(s, db, keys); err != nil {
					return err
				}
				a.update(func(p *progress) { p.Copied, p.Note = p.Copied+int64(len(keys)), "" })
				if err := a.keepUp(); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keepUp hears the lookouts, and copies changed keys if many are waiting, so that their names take bounded memory.
func (a *attempt) keepUp() error {
	for _, s := range a.sources {
		if err := s.lookout.glance(); err != nil {
			return err
		}
		switch waiting, err := s.backlog(); {
		case err != nil:
			return err
		case waiting > maxBacklog:
			return a.catchUp()
		}
	}
	return nil
}

// converge copies changed keys until so few change meanwhile that a hold will be short.
func (a *attempt) converge(ctx context.Context) error {
	for pass := 1; ctx.Err() == nil; pass++ {
		if err := a.keepUp(); err != nil {
			return err
		}
		began := time.Now()
		if err := a.catchUp(); err != nil {
			return err
		}
		if took := time.Since(began); took < quickPass || pass >= maxPasses && took < a.backend.Patience()/4 {
			a.note("")
			return nil
		}
		if pass >= maxPasses {
			a.note("keys change too fast for a short switch; heatsink tenant cap slows their writers")
		}
	}
	return ctx.Err()
}

// catchUp copies the keys that have changed. Redis does not say in which database.
func (a *attempt) catchUp() error {
	for _, s := range a.sources {
		if err := a.writing.Wait(); err != nil { // It may be the target of the source before it.
			return err
		}
		changed, err := s.takeChanged(a.state)
		if err != nil {
			return err
		}
		for db := range s.dbs {
			for keys := range slices.Chunk(changed, pageKeys) {
				if err := a.copy(s, db, keys); err != nil {
					return err
				}
			}
		}
		a.update(func(p *progress) { p.Recopied += int64(len(changed)) })
	}
	return a.writing.Wait()
}

// copy makes keys on their targets what they are on the source, in batches of a bounded size.
// The last batch is there once a.writing has been waited for.
func (a *attempt) copy(s *source, db int, keys []string) error {
	s.dbs[db] = true
	if a.move.Largest*int64(len(keys)) <= batchBytes {
		return a.copyBatch(s, db, keys)
	}
	sizes, err := s.sizes(db, keys)
	for from, bytes, i := 0, int64(0), 0; err == nil && i < len(keys); i++ {
		bytes += sizes[i]
		if i == len(keys)-1 || bytes+sizes[i+1] > batchBytes {
			err = a.copyBatch(s, db, keys[from:i+1])
			from, bytes = i+1, 0
		}
	}
	return err
}

// copyBatch need not read atomically: a key that changes meanwhile is copied again.
func (a *attempt) copyBatch(s *source, db int, keys []string) error {
	expiry, options := "PEXPIRETIME", []string{"REPLACE", "ABSTTL"}
	if s.relativeTTL {
		expiry, options = "PTTL", options[:1]
	}
	read := &client.Pipeline{}
	for _, key := range keys {
		read.AddText("DUMP", key)
		read.AddText(expiry, key)
	}
	replies, err := s.in(db, read)
	if err != nil {
		return err
	}
	writes := map[string]*client.Pipeline{}
	for i, key := range keys {
		dump, ttl := replies[2*i], replies[2*i+1]
		if err := cmp.Or(s.verdict("DUMP", dump), s.verdict(expiry, ttl)); err != nil {
			return err
		}
		target := a.change.To.Owner([]byte(key))
		if writes[target] == nil {
			writes[target] = &client.Pipeline{}
		}
		const forEver = -1
		ms, _ := ttl.Int()
		if dump.IsNull() || ms <= 0 && ms != forEver {
			writes[target].AddText("UNLINK", key)
			continue
		}
		if mayBeStream(dump.Bytes()) {
			s.streams[key] = struct{}{}
		}
		writes[target].Add("RESTORE", key, strconv.FormatInt(max(ms, 0), 10), dump.Bytes(), options)
	}
	if err := a.writing.Wait(); err != nil {
		return err
	}
	term := a.state.Revision.Term()
	for target, p := range writes {
		a.writing.Go(func() error { return a.conns[target].write(term, db, p) })
	}
	return nil
}
