package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A safety is how a shard guards its keys against a crash.
type safety struct {
	aof bool
	// fsync is appendfsync, and is empty if Redis forbids CONFIG.
	fsync string
	// scheduled means that it takes snapshots by itself, and never that it is known not to.
	scheduled, never bool
	// saved means that it has written or loaded a snapshot.
	saved    bool
	maySave  bool
	replicas int
	// evicts is 0 if it keeps every key when it is full, 1 if it drops those with a TTL, and 2 if any.
	evicts  int
	limited bool // it has a maxmemory
}

func (c *conn) safety() (safety, error) {
	about, err := c.info("persistence", "replication", "memory")
	if err != nil {
		return safety{}, err
	}
	s := safety{
		aof:      about["aof_enabled"] == "1",
		replicas: len(replicaOffsets(about)),
		limited:  about.Number("maxmemory") > 0,
		saved: about.Number("rdb_saves") > 0 || about.Number("rdb_last_load_keys_loaded") > 0 ||
			about["rdb_last_bgsave_time_sec"] != "" && about.Number("rdb_last_bgsave_time_sec") >= 0,
	}
	scope, _, _ := strings.Cut(about["maxmemory_policy"], "-")
	s.evicts = map[string]int{"volatile": 1, "allkeys": 2}[scope]

	settings, err := c.run(client.NewPipeline("CONFIG", "GET", "save").Add("CONFIG", "GET", "appendfsync"))
	if err != nil {
		return safety{}, err
	}
	s.fsync, s.scheduled = string(settings[1].Field("appendfsync").Bytes()), s.saved
	if schedule := settings[0].Field("save"); schedule != nil {
		s.scheduled = len(schedule.Bytes()) > 0
		s.never = !s.scheduled
	}
	_, queued := c.shard.Rehearse(c.ctx, c.shard.Own(2, 0), resp.Command("BGSAVE"))
	s.maySave = !queued.IsErrorWith("NOPERM") && !queued.IsErrorWith("ERR unknown command")
	return s, nil
}

// replicaOffsets returns how far each replica has come that is in sync.
func replicaOffsets(about client.Info) (offsets []int64) {
	for i := range about.Number("connected_slaves") {
		if replica := about.Parts(fmt.Sprint("slave", i)); replica["state"] == "online" {
			offsets = append(offsets, replica.Number("offset"))
		}
	}
	return offsets
}

func (s safety) onDisk() bool { return s.aof || s.scheduled || s.saved }

// shortOf says what a target lacks that a source has, or returns "".
func (s safety) shortOf(source safety) string {
	strictness := []string{"no", "everysec", "always"}
	switch {
	case source.aof && !s.aof:
		return "keeps no append-only file"
	case source.aof && s.fsync != "" && slices.Index(strictness, s.fsync) < slices.Index(strictness, source.fsync):
		return "has appendfsync " + s.fsync + " and not " + source.fsync
	case source.scheduled && !s.aof && s.never:
		return "takes no snapshots"
	case source.onDisk() && !s.aof && !s.maySave:
		return "forbids BGSAVE, so the keys cannot be put on its disk"
	case s.replicas < source.replicas:
		return fmt.Sprintf("has %d replicas in sync and not %d", s.replicas, source.replicas)
	case s.limited && s.evicts > source.evicts:
		return "has a maxmemory-policy that evicts more keys"
	}
	return ""
}

// A debt is what a target must do before the old copies go.
type debt struct {
	sync, save bool // put the keys in its append-only file, or in a snapshot
	replicas   int
}

// owed compares a target with the shards that its keys come from.
func owed(target *conn, sources []*conn, allowLess bool) (d debt, _ error) {
	has, err := target.safety()
	if err != nil {
		return d, err
	}
	for _, source := range sources {
		if source == target {
			continue
		}
		had, err := source.safety()
		if err != nil {
			return d, err
		}
		if lack := has.shortOf(had); lack != "" && !allowLess {
			return d, refusef("shard %s is less durable than shard %s: it %s", target.name, source.name, lack)
		}
		d.sync = d.sync || had.onDisk() && has.aof
		// A server that is meant to keep nothing would load the snapshot at each restart, however old.
		d.save = d.save || had.onDisk() && !has.aof && has.maySave && (!has.never || !had.scheduled && !had.aof)
		d.replicas = max(d.replicas, min(had.replicas, has.replicas))
	}
	return d, nil
}

func pick(conns map[string]*conn, names []string) (picked []*conn) {
	for _, name := range names {
		picked = append(picked, conns[name])
	}
	return picked
}

// secure returns once a target holds all that it has been given as safely as the sources do.
func (m *Mover) secure(ctx context.Context, target *conn, sources []*conn, move *entry) error {
	d, err := owed(target, sources, move.AllowLessDurable)
	if err != nil {
		return err
	}
	w := waiter{m, target, move}
	if d.save {
		err = w.save(ctx)
	}
	if d.sync {
		err = w.sync(ctx)
	}
	if err == nil && d.replicas > 0 {
		err = w.replicate(ctx, d.replicas)
	}
	m.note("")
	return err
}

// A waiter waits for a target. It polls, so that a move can be ended by force meanwhile.
type waiter struct {
	*Mover
	target *conn
	move   *entry
}

const safetyPoll = 25 * time.Millisecond

func (w waiter) until(ctx context.Context, what, section string, done func(client.Info) bool) (client.Info, error) {
	w.note("the old copies stay until shard " + w.target.name + " " + what)
	for {
		about, err := w.target.info(section)
		if err != nil || done(about) {
			return about, err
		}
		record, _ := w.store.ledger.Get(only)
		if now := record.Value.find(w.move.ID); now != nil && now.Forced != w.move.Forced {
			return nil, errAborted
		}
		if clock.Sleep(ctx, safetyPoll) != nil {
			return nil, fmt.Errorf("it cannot be told that shard %s %s: %w", w.target.name, what, ctx.Err())
		}
	}
}

// save takes a snapshot of its own, since one that is under way may have begun before the last copy.
func (w waiter) save(ctx context.Context) error {
	const what = "has saved a snapshot"
	idle := func(about client.Info) bool {
		return about.Number("rdb_bgsave_in_progress")+about.Number("aof_rewrite_in_progress") == 0
	}
	if _, err := w.until(ctx, what, "persistence", idle); err != nil {
		return err
	}
	if _, err := w.target.do("BGSAVE"); err != nil {
		return err
	}
	about, err := w.until(ctx, what, "persistence", idle)
	if err == nil && about["rdb_last_bgsave_status"] != "ok" {
		return errors.New("shard " + w.target.name + " failed to save a snapshot; see its log")
	}
	return err
}

// fsyncEvery is the longest that appendfsync everysec puts a write off, with a margin.
const fsyncEvery = 1200 * time.Millisecond

// sync does without WAITAOF, which Redis has only since 7.2.
func (w waiter) sync(ctx context.Context) error {
	began := time.Now()
	_, err := w.until(ctx, "has written its append-only file", "persistence", func(about client.Info) bool {
		// A file that was only just turned on is of no use until its first rewrite ends.
		busy := about.Number("aof_pending_bio_fsync") + about.Number("aof_rewrite_in_progress") +
			about.Number("aof_rewrite_scheduled")
		return time.Since(began) > fsyncEvery && busy == 0 && about["aof_last_write_status"] == "ok"
	})
	return err
}

func (w waiter) replicate(ctx context.Context, replicas int) error {
	goal := int64(-1)
	_, err := w.until(ctx, "has given the keys to its replicas", "replication", func(about client.Info) bool {
		if goal < 0 {
			goal = about.Number("master_repl_offset")
		}
		return len(slices.DeleteFunc(replicaOffsets(about), func(at int64) bool { return at < goal })) >= replicas
	})
	return err
}
