package command

import (
	"strconv"
	"strings"
)

// NewTable returns the commands of Redis and Valkey. They are built in because
// a server may forbid COMMAND, and because COMMAND does not say which reads
// depend on the clock or which commands alter a connection.
func NewTable() *Table {
	stranger := &Info{Arity: -1, Flags: Unknown | Unplaced | Personal | Admin | Blocking | Write, mayBlock: true}
	t := &Table{byName: map[string]*Info{}, unknown: stranger, listed: map[string][]string{}}
	define := func(flags Flags, keys finder, list string) {
		for entry := range strings.FieldsSeq(list) {
			name, arity, _ := strings.Cut(entry, "/")
			n, _ := strconv.Atoi(arity)
			t.add(&Info{Name: name, Arity: n, Flags: flags, keys: keys})
		}
	}
	defineServer(define)
	defineReads(define)
	defineWrites(define)
	defineModules(define)
	t.defineReach()
	return t
}

// A definer takes commands that are alike, each as name/arity.
type definer func(flags Flags, keys finder, list string)

func defineServer(define definer) {
	define(Read, nil, `command/-1 dbsize/1 echo/2 info/-1 keys/2 lastsave/1 lolwut/-1 memory/-2 object/-2 ping/-1
		pubsub/-2 randomkey/1 role/1 scan/-2 time/1 xinfo/-2`)
	define(0, nil, `himport/-2 publish/3 xgroup/-2`)
	define(Admin|Personal, nil, `client/-2`) // for the subcommands that are yet to be invented
	define(Admin, nil, `acl/-2 backup/-2 bgrewriteaof/1 bgsave/-1 cluster/-2 commandlog/-2 config/-2 function/-2
		hotkeys/-2 latency/-2 module/-2 pfselftest/1 save/1 script/-2 shutdown/-1 slowlog/-2
		client|help/2`)
	define(Admin|Everywhere, nil, `client|pause/-3 client|unpause/2 memory|purge/2 module|load/-3 module|loadex/-3
		module|unload/3`)
	define(Admin|Everywhere|Personal, nil, `himport|discard/3 himport|discardall/2 himport|prepare/-4`)
	define(0, nil, `acl|whoami/2 function|list/-2 script|exists/-3 script|load/3`)
	define(Admin|Sweeping, nil, `acl|deluser/-3 acl|load/2 acl|setuser/-3 config|set/-4 debug/-2 failover/-1
		replicaof/3 slaveof/3`)
	define(Admin|Sweeping|Write, nil, `flushall/-1 flushdb/-1 sflush/-3 swapdb/3 trimslots/-5`)
	define(Admin, span(2, 2, 1), `debug|object/-3`)
	define(Stateful, nil, `asking/1 auth/-2 discard/1 exec/1 hello/-1 monitor/1 multi/1 psync/-3 quit/-1 readonly/1
		readwrite/1 replconf/-1 reset/1 select/2 sync/1 unwatch/1 script|debug/3
		psubscribe/-2 punsubscribe/-1 subscribe/-2 unsubscribe/-1
		client|caching/3 client|capa/-3 client|getname/2 client|getredir/2 client|id/2 client|import-source/3
		client|info/2 client|kill/-3 client|list/-2 client|maint_notifications/-2 client|no-evict/3 client|no-touch/3
		client|reply/3 client|setinfo/4 client|setname/3 client|tracking/-3 client|trackinginfo/2 client|unblock/-3
		post/-1 host:/-1`)
	define(Stateful, span(1, -1, 1), `watch/-2`)
	define(Stateful|Channel, span(1, -1, 1), `ssubscribe/-2 sunsubscribe/-1`)
	define(Channel, span(1, 1, 1), `spublish/3`)
	define(Read|Channel, span(1, 1, 1), `clusterscan/-2`) // Its cursor has the slot's {tag}.
	define(Blocking, nil, `wait/3 waitaof/4`)
}

func defineReads(define definer) {
	define(Read|Cacheable, span(1, 1, 1), `bitcount/-2 bitfield_ro/-2 bitpos/-3 digest/2 expiretime/2 geodist/-4
		geohash/-2 geopos/-2 georadius_ro/-6 georadiusbymember_ro/-5 geosearch/-7 get/2 getbit/3 getrange/4
		hexists/3 hexpiretime/-5 hget/3 hgetall/2 hkeys/2 hlen/2 hmget/-3 hpexpiretime/-5 hstrlen/3 hvals/2
		lindex/3 llen/2 lpos/-3 lrange/4 pexpiretime/2 scard/2 sismember/3 smembers/2 smismember/-3 strlen/2
		substr/4 type/2 xlen/2 xrange/-4 xrevrange/-4 zcard/2 zcount/4 zlexcount/4 zmscore/-3 zrange/-4
		zrangebylex/-4 zrangebyscore/-4 zrank/-3 zrevrange/-4 zrevrangebylex/-4 zrevrangebyscore/-4 zrevrank/-3
		zscore/3`)
	define(Read|Cacheable, span(1, -1, 1), `exists/-2 mget/-2 pfcount/-2 sdiff/-2 sinter/-2 sunion/-2`)
	define(Read|Cacheable, span(1, 2, 1), `lcs/-3`)
	define(Read|Cacheable, counted(1, 1), `sintercard/-3 zdiff/-3 zinter/-3 zintercard/-3 zunion/-3`)

	define(Read, span(1, 1, 1), `dump/2 hpttl/-5 hrandfield/-2 hscan/-3 httl/-5 pttl/2 sort_ro/-2 srandmember/-2
		sscan/-3 ttl/2 xpending/-3 zrandmember/-2 zscan/-3
		arcount/2 arget/3 argetrange/4 argrep/-6 arinfo/-2 arlastitems/-3 arlen/2 armget/-3 arnext/2 arop/-5 arscan/-4`)
	define(Read, counted(1, 1), `sdiffcard/-3 sunioncard/-3`)
	define(Read, span(1, -1, 1), `touch/-2`)
	define(Read, span(2, 2, 1), `memory|usage/-3 object|encoding/3 object|freq/3 object|idletime/3 object|refcount/3
		xinfo|consumers/4 xinfo|groups/3 xinfo|stream/-3`)
	define(Read|Script, counted(2, 1), `eval_ro/-3 evalsha_ro/-3 fcall_ro/-3`)
	define(Read|Blocking, streams, `xread/-4`)
}

func defineWrites(define definer) {
	define(Write, span(1, 1, 1), `append/3 bitfield/-2 decr/2 decrby/3 expire/-3 expireat/-3 geoadd/-5 getdel/2
		getex/-2 getset/3 hdel/-3 hexpire/-6 hexpireat/-6 hgetdel/-5 hgetex/-5 hincrby/4 hincrbyfloat/4 hmset/-4
		hpersist/-5 hpexpire/-6 hpexpireat/-6 hset/-4 hsetex/-6 hsetnx/4 incr/2 incrby/3 incrbyfloat/3 linsert/5
		lpop/-2 lpush/-3 lpushx/-3 lrem/4 lset/4 ltrim/4 move/3 persist/2 pexpire/-3 pexpireat/-3 pfadd/-2 psetex/4
		restore/-4 restore-asking/-4 rpop/-2 rpush/-3 rpushx/-3 sadd/-3 set/-3 setbit/4 setex/4 setnx/3 setrange/4
		spop/-2 srem/-3 xack/-4 xadd/-5 xautoclaim/-6 xclaim/-6 xdel/-3 xsetid/-3 xtrim/-4 zadd/-4 zincrby/4
		zpopmax/-2 zpopmin/-2 zrem/-3 zremrangebylex/4 zremrangebyrank/4 zremrangebyscore/4
		ardel/-3 ardelrange/-4 arinsert/-3 armset/-4 arring/-4 arseek/3 arset/-4
		delex/-2 delifeq/3 increx/-2 xackdel/-6 xcfgset/-2 xdelex/-5 xidmprecord/5 xnack/-7`)
	define(Write, span(1, -1, 1), `del/-2 pfmerge/-2 sdiffstore/-3 sinterstore/-3 sunionstore/-3 unlink/-2`)
	define(Write, span(1, -1, 2), `mset/-3 msetnx/-3`)
	define(Write, counted(1, 2), `msetex/-4`)
	define(Write, span(1, 2, 1), `copy/-3 geosearchstore/-8 lmove/5 lmovem/-5 rename/3 renamenx/3 rpoplpush/3
		smove/4 zrangestore/-5`)
	define(Write, span(2, -1, 1), `bitop/-4`)
	define(Write, span(2, 2, 1), `himport|set/-4 pfdebug/3 xgroup|create/-5 xgroup|createconsumer/5
		xgroup|delconsumer/5 xgroup|destroy/4 xgroup|setid/-5`)
	define(Write, counted(1, 1), `lmpop/-4 zmpop/-4`)
	define(Write, both(span(1, 1, 1), counted(2, 1)), `zdiffstore/-4 zinterstore/-4 zunionstore/-4`)
	define(Write, stored(2), `sort/-2`)
	define(Write, stored(6), `georadius/-6`)
	define(Write, stored(5), `georadiusbymember/-5`)
	define(Write|Admin, migrated, `migrate/-6`)
	define(Write|Script, counted(2, 1), `eval/-3 evalsha/-3 fcall/-3`)

	define(Write|Blocking, span(1, -2, 1), `blpop/-3 brpop/-3 bzpopmax/-3 bzpopmin/-3`)
	define(Write|Blocking, span(1, 2, 1), `blmove/6 blmovem/-6 brpoplpush/4`)
	define(Write|Blocking, counted(2, 1), `blmpop/-5 bzmpop/-5`)
	define(Write|Blocking, streams, `xreadgroup/-7`)
}
