package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/shardset"
)

const (
	// A key stalls its shard while it is copied: noticeably past largeKey, and past
	// hugeKey for long enough that the operator must agree. Past maxKey Redis takes no RESTORE.
	largeKey = 1 << 20
	hugeKey  = 32 << 20
	maxKey   = 512 << 20
	// maxSkew is how far clocks may differ, since keys keep their time of expiry.
	maxSkew = time.Second
)

// A survey is what a move would take along.
type survey struct {
	move *apiv1.Move
	// strays counts the keys that the move would delete, since nothing serves them.
	strays  int
	shards  *shardset.Set
	bytes   map[string]int64 // by target
	dbs     map[int]bool
	largest string
	samples map[string]string // a DUMP from each source
	// multiKey has the commands that the sources have run, and that need their keys together.
	multiKey []string
	// scripts means that a source has cached more scripts than a target.
	scripts bool
	// unyielding has the sources that will not give a blocked command back.
	unyielding []string
}

// check looks at every key that would move, and at the servers. It fills in the
// move's figures and warnings, or refuses it. It writes nothing.
func (m *Mover) check(ctx context.Context, change placement.Change, move *apiv1.Move) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	move.Sources, move.Targets = append([]string{}, change.Sources()...), append([]string{}, change.Targets()...)
	move.Slots, move.Keys, move.Bytes, move.Largest, move.Warnings = change.Slots(), 0, 0, 0, nil
	conns, err := m.dial(ctx, change.Shards())
	if err != nil {
		return err
	}
	s := &survey{
		move: move, shards: m.opts.Shards,
		bytes: map[string]int64{}, dbs: map[int]bool{}, samples: map[string]string{},
	}
	for _, name := range move.Sources {
		if err := s.count(conns[name], change); err != nil {
			return err
		}
		if err := s.noteUsage(conns[name]); err != nil {
			return err
		}
		if !conns[name].mayUnblock() {
			s.unyielding = append(s.unyielding, name)
		}
	}
	if _, placed := change.From.Tenants[change.Tenant]; change.Tenant != "" && move.Keys == 0 && !placed {
		if err := m.knows(ctx, change); err != nil {
			return err
		}
	}
	for _, name := range move.Targets {
		if err := s.checkTarget(conns[name], change); err != nil {
			return err
		}
		for _, source := range move.Sources {
			if source == name {
				continue
			}
			if err := s.checkPair(conns[source], conns[name]); err != nil {
				return err
			}
		}
	}
	for _, name := range change.Shards() {
		err := conns[name].checkRights()
		if err == nil && move.DeleteStrays {
			err = m.strays(conns[name], change, func(_ int, keys []string) error {
				s.strays += len(keys)
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	if err := s.judge(change); err != nil {
		return err
	}
	for _, target := range pick(conns, move.Targets) {
		_, err := owed(target, pick(conns, move.Sources), move.AllowLessDurable)
		if isRefusal(err) {
			return refusef("%v; change that, or accept it with --allow-less-durable", err)
		}
		if err != nil {
			return err
		}
	}
	return m.checkWriters(ctx, pick(conns, move.Sources), change, move)
}

// checkRights tries what a move must do to end, since one that cannot would block all others.
func (c *conn) checkRights() error {
	const key = placement.SignpostKey
	reads := [][]string{
		{"HGET", key, backend.RevisionField}, {"HGETALL", placement.AcksKey}, {"HVALS", placement.GuestsKey},
		{"WATCH", key}, {"UNWATCH"}, {"MULTI"}, {"EXEC"},
	}
	for _, args := range reads {
		if _, err := c.do(args[0], args[1:]); err != nil {
			return err
		}
	}
	writes := [][]string{
		{"HSET", key, backend.RevisionField, "0"}, {"UNLINK", key}, {"DEL", key},
		{"EXPIRE", key, keptFor}, {"SELECT", "0"},
	}
	for _, args := range writes {
		_, queued := c.shard.Rehearse(c.ctx, c.shard.Own(2, 0), resp.Command(args...))
		if err := c.verdict(args[0], queued); err != nil {
			return err
		}
	}
	return nil
}

// mayUnblock tries what backend.Link.Withdraw needs.
func (c *conn) mayUnblock() bool {
	return !c.forbids("CLIENT", "INFO") && !c.forbids("CLIENT", "UNBLOCK", noClient)
}

// knows refuses a tenant that has no keys, neither to move nor in place.
func (m *Mover) knows(ctx context.Context, change placement.Change) error {
	// No shard has this name, so all of the tenant's keys would leave for it.
	all := change
	all.To = change.From.WithTenant(m.opts.Pattern, change.Tenant, "\x00")
	conns, err := m.dial(ctx, all.Sources())
	found := false
	for _, c := range conns {
		err = cmp.Or(err, c.leaving(all, func(_ int, keys []string) error {
			found = found || len(keys) > 0
			return nil
		}))
	}
	if err == nil && !found {
		return refusef("there is no tenant %q: no key starts with %q", change.Tenant, change.Prefix())
	}
	return err
}

func (s *survey) count(source *conn, change placement.Change) error {
	return source.leaving(change, func(db int, keys []string) error {
		sizes, err := source.sizes(db, keys)
		if err != nil {
			return err
		}
		for i, key := range keys {
			if s.shards.Foreign([]byte(key)) {
				return refusef("the key %.200q would leave shard %s, where redis.foreign_keys says that another "+
					"program keeps it; first give that program a Redis of its own", key, source.name)
			}
			s.dbs[db] = true
			s.move.Keys++
			s.move.Bytes += sizes[i]
			s.bytes[change.To.Owner([]byte(key))] += sizes[i]
			if sizes[i] > s.move.Largest {
				s.move.Largest, s.largest = sizes[i], key
			}
		}
		if len(keys) == 0 || s.samples[source.name] != "" {
			return nil
		}
		dump, err := source.doIn(db, "DUMP", keys[slices.Index(sizes, slices.Min(sizes))])
		s.samples[source.name] = string(dump.Bytes())
		return err
	})
}

// multiKeyCommands need their keys on one shard.
const multiKeyCommands = `eval evalsha fcall rename renamenx copy msetnx smove lmove blmove rpoplpush brpoplpush
	blpop brpop lmpop blmpop bzpopmin bzpopmax zmpop bzmpop sinter sinterstore sintercard sunion sunionstore
	sdiff sdiffstore zinter zinterstore zintercard zunion zunionstore zdiff zdiffstore zrangestore pfmerge bitop
	lcs xread xreadgroup`

// noteUsage looks at a source's counts of commands, which are over all its tenants.
func (s *survey) noteUsage(source *conn) error {
	about, err := source.info("commandstats")
	for name := range strings.FieldsSeq(multiKeyCommands) {
		if upper := strings.ToUpper(name); about.Calls(name) > 0 && !slices.Contains(s.multiKey, upper) {
			s.multiKey = append(s.multiKey, upper)
		}
	}
	return err
}

func (s *survey) checkTarget(target *conn, change placement.Change) error {
	err := target.leaving(change.Reverse(), func(db int, keys []string) error {
		for _, key := range keys {
			advice := "delete it on shard " + target.name + " itself"
			if !s.shards.Spares(db, []byte(key)) {
				if s.move.DeleteStrays {
					continue
				}
				advice += ", or add --delete-strays to delete all such keys"
			}
			return refusef("shard %s already holds the key %.200q in database %d, which is served from shard %s; %s",
				target.name, key, db, change.From.Owner([]byte(key)), advice)
		}
		return nil
	})
	for db := range s.dbs {
		if err == nil {
			_, err = target.doIn(db, "PING")
		}
	}
	if err != nil {
		return err
	}
	about, err := target.info("memory", "replication")
	if err != nil {
		return err
	}
	if about["role"] == "slave" {
		return refusef("shard %s is a replica", target.name)
	}
	limit := cmp.Or(about.Number("maxmemory"), about.Number("total_system_memory"))
	// A tenth is kept back for what clients write meanwhile.
	if free, need := limit-limit/10-about.Number("used_memory"), s.bytes[target.name]; limit > 0 && need > free {
		return refusef("shard %s has too little memory: the keys take %s, and it has %s to spare",
			target.name, size(need), size(max(free, 0)))
	}
	return nil
}

// checkPair makes sure that keys will be on the target what they were on the source.
func (s *survey) checkPair(source, target *conn) error {
	began := time.Now()
	from, err1 := source.info("server", "memory")
	to, err2 := target.info("server", "memory")
	took := time.Since(began)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	if id := from["run_id"]; id != "" && id == to["run_id"] {
		return refusef("shards %s and %s are the same server", source.name, target.name)
	}
	s.scripts = s.scripts || from.Number("number_of_cached_scripts") > to.Number("number_of_cached_scripts")
	a, b := from.Number("server_time_usec"), to.Number("server_time_usec")
	if skew := (time.Duration(a-b) * time.Microsecond).Abs(); a > 0 && b > 0 && skew > maxSkew+took {
		return refusef("the clocks of shards %s and %s differ by %v, which would change TTLs",
			source.name, target.name, skew.Round(time.Second))
	}
	if sample := s.samples[source.name]; sample != "" {
		// Redis reads the value, sees that it expired in 1970, and keeps nothing.
		reply, err := target.do("RESTORE", placement.SignpostKey+":probe", "1", sample, "ABSTTL")
		if reply.IsErrorWith("ERR DUMP payload") || reply.IsErrorWith("ERR Bad data") {
			return refusef("shard %s (%s) cannot read the keys of shard %s (%s); "+
				"it must be the same kind of server, and no older",
				target.name, to.Version(), source.name, from.Version())
		}
		if err != nil {
			return err
		}
	}
	// A server without functions refuses to list them, and has none.
	theirs, _ := source.do("FUNCTION", "LIST")
	ours, _ := target.do("FUNCTION", "LIST")
	have := map[string]bool{}
	for library := range ours.Values() {
		have[string(library.Field("library_name").Bytes())] = true
	}
	for library := range theirs.Values() {
		if name := string(library.Field("library_name").Bytes()); !have[name] {
			return refusef("shard %s lacks the function library %q of shard %s; load it again through Heatsink",
				target.name, name, source.name)
		}
	}
	return nil
}

// judge refuses keys that are too large, and words the warnings.
func (s *survey) judge(change placement.Change) error {
	move := s.move
	warnf := func(format string, args ...any) { move.Warnings = append(move.Warnings, fmt.Sprintf(format, args...)) }
	large := fmt.Sprintf("the key %.200q takes %s", s.largest, size(move.Largest))
	switch {
	case move.Largest > maxKey:
		return refusef("%s, and Redis restores at most %s", large, size(maxKey))
	case move.Largest > hugeKey && !move.AllowLarge:
		return refusef("%s, and each copy of it would stall both shards; --allow-large accepts that", large)
	case move.Largest > largeKey:
		warnf("%s; each copy of it stalls both shards briefly", large)
	case move.Keys > 0 && move.Bytes == 0:
		warnf("Redis forbids MEMORY USAGE, so neither free memory nor large keys were checked")
	}
	const kinds = "transactions, scripts and multi-key commands such as RENAME, SINTER, LMOVE and BLPOP"
	const rest = "will get CROSSSLOT errors; MGET, MSET, DEL and EXISTS still work, but not atomically"
	switch {
	case move.Kind == apiv1.MoveSpread:
		warnf("%s over keys of tenant %q that share no {tag} after %q %s", kinds, change.Tenant, change.Prefix(), rest)
	case move.Kind == apiv1.MoveTenant:
		warnf("%s that mix keys of tenant %q with keys on other shards %s", kinds, change.Tenant, rest)
	case move.Slots > 0:
		warnf("%s over keys that share no {tag} may come to span shards, and then %s", kinds, rest)
	}
	if change.From.Ring != nil {
		warnf("twemproxy cannot serve these keys after the switch, and there is no move back")
	}
	if s.strays > 0 {
		warnf("%d stray keys, which no client can reach, will be deleted", s.strays)
	}
	if move.Keys > 0 && len(s.multiKey) > 0 {
		warnf("of such commands, the shards that the keys leave have run %s, for these keys or others",
			strings.Join(s.multiKey, ", "))
	}
	if move.Keys > 0 && s.scripts {
		warnf("a target lacks some cached scripts, so EVALSHA may get NOSCRIPT, as after a failover; " +
			"SCRIPT LOAD through Heatsink reaches every shard")
	}
	for _, name := range s.unyielding {
		warnf("shard %s forbids CLIENT UNBLOCK or CLIENT INFO, so the move fails if a client is blocked on "+
			"a moving key, as in BLPOP; stop such consumers first", name)
	}
	return nil
}

func size(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
