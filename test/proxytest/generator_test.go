package proxytest

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// In these templates $s, $n, $h, $l, $z, $t and $x are keys that mostly hold a
// string, number, hash, list, sorted set, set and stream; $k is any of them, and
// $K any on any shard. The other variables are in generator.expand.
var (
	reads = []string{
		"GET $s", "GET $s", "GET $n", "GET $n", "get $k", "STRLEN $s", "GETRANGE $s 0 $i", "EXISTS $k", "TYPE $k", "TTL $k",
		"MGET $s $n $s", "BITCOUNT $s", "HGET $h $v", "HGETALL $h", "HMGET $h $v $v", "HLEN $h", "LRANGE $l 0 -1",
		"LINDEX $l $i", "LLEN $l", "SMEMBERS $t", "SISMEMBER $t $i", "SINTERCARD 2 $t $t", "ZSCORE $z $v",
		"ZRANGE $z 0 -1 WITHSCORES", "ZREVRANGE $z 0 $i WITHSCORES", "ZRANK $z $v", "ZUNION 2 $z $z WITHSCORES",
		"XRANGE $x - +", "XLEN $x", "XREAD COUNT 2 STREAMS $x 0", "SORT_RO $l ALPHA", "PING", "ECHO $v",
		`EVAL_RO 'return redis.pcall("TYPE", KEYS[1])' 1 $k`,
	}
	counters = []string{
		"INCR $n", "INCR $n", "incr $n", "DECR $n", "INCRBY $n $d", "DECRBY $n $d", "HINCRBY $h $v $d", "HINCRBY $h n $d",
		"INCR $n ; EXPIRE $same $e", "INCRBY $n $d ; EXPIRE $same $e NX", "INCR $n ; PEXPIRE $same 200000000",
		"INCR $n ; EXPIRE $same $e XX", "HINCRBY $h n 1 ; EXPIRE $same $e",
	}
	writes = []string{
		"SET $s $v", "SET $n $d", "SET $n 0", "SET $s $v EX $e", "SET $s $v NX GET", "SET $n 5 KEEPTTL", "GETDEL $s", "GETEX $s PERSIST",
		"APPEND $s $v", "SETBIT $s 9 1", "INCRBYFLOAT $n 0.5", "MSETNX $s $v $n 1", "DEL $k", "DEL $n", "EXPIRE $k $e", "PERSIST $k",
		"RENAME $k $k", "COPY $k $k REPLACE", "HSET $h $v $d", "HDEL $h $v", "RPUSH $l $v $v", "LPOP $l", "LTRIM $l 0 3",
		"LMOVE $l $l LEFT RIGHT", "LMPOP 2 $l $l LEFT", "SORT $l ALPHA STORE $l", "SADD $t $i $i", "SREM $t $i", "SMOVE $t $t $i",
		"SUNIONSTORE $t $t $t", "ZADD $z $i $v", "ZINCRBY $z 1.5 $v", "ZPOPMIN $z", "ZUNIONSTORE $z 2 $z $z AGGREGATE MAX",
		"XADD $x MAXLEN 3 1-* $v $v", `EVAL 'return redis.pcall("SET", KEYS[1], ARGV[1])' 1 $s $v`,
	}
	mistakes    = []string{"GET", "INCR $n $n", "INCRBY $n", "NOSUCH $i", "MSET $s", "HINCRBY $h $v", "EXPIRE $n soon", "SET $s $v PX"}
	acrossSlots = []string{"MGET $K $K $K $K", "MGET $K", "MSET $K $v $K $d $K $v", "DEL $K $K", "UNLINK $K $K", "EXISTS $K $K $K", "TOUCH $K $K"}
	// A cluster has one database, and counts a key twice or not at all while it moves.
	databases = []string{"SELECT 0", "SELECT 0", "SELECT 1", "MOVE $k 1", "COPY $k $k DB 0 REPLACE", "DBSIZE", "KEYS *", "FLUSHDB"}
)

// A generator makes random commands whose replies do not depend on the server or the clock.
type generator struct {
	random    *rand.Rand
	databases bool // whether there are several
	sharded   bool

	tag     string // of the keys in the current command or transaction
	lastKey string
}

func (g *generator) pick(from ...string) string { return from[g.random.IntN(len(from))] }

func (g *generator) pipeline() (commands [][]string) {
	for range 1 + g.random.IntN(8) {
		g.tag = g.pick(tags[:]...)
		next := g.commands(g.template())
		switch roll := g.random.IntN(100); {
		case roll < 8:
			next = g.transaction()
		case roll < 16:
			next = g.commands(g.pick(acrossSlots...))
		case roll < 19 && g.databases:
			next = g.commands(g.pick(databases...))
		case roll < 20 && !g.sharded:
			next = g.commands("SWAPDB 0 1")
		case roll < 22:
			// A blocking command that finds something takes its own path all the same.
			next = g.commands("RPUSH $l $v ; BLPOP $same 0")
		}
		// Runs of the same commands are what gets merged.
		for range max(1, g.random.IntN(8)-3) {
			commands = append(commands, next...)
		}
	}
	return commands
}

func (g *generator) template() string {
	switch roll := g.random.IntN(100); {
	case roll < 50:
		return g.pick(reads...)
	case roll < 75:
		return g.pick(counters...)
	case roll < 98:
		return g.pick(writes...)
	}
	return g.pick(mistakes...)
}

func (g *generator) transaction() [][]string {
	script := "MULTI"
	for range g.random.IntN(3) {
		script += " ; " + g.pick(g.template(), g.pick(counters...))
	}
	return g.commands(script + " ; " + g.pick("EXEC", "EXEC", "EXEC", "EXEC", "DISCARD"))
}

func (g *generator) commands(script string) (commands [][]string) {
	for template := range strings.SplitSeq(script, " ; ") {
		args := split(template)
		for i, arg := range args {
			args[i] = g.expand(arg)
		}
		commands = append(commands, args)
	}
	return commands
}

func (g *generator) expand(arg string) string {
	kind, variable := strings.CutPrefix(arg, "$")
	switch {
	case !variable:
		return arg
	case kind == "v":
		return g.pick("a", "b", "c", "", "7", "two\r\nlines\x00\xff")
	case kind == "i":
		return strconv.Itoa(g.random.IntN(7) - 2)
	case kind == "d":
		return g.pick("0", "1", "1", "2", "3", "5", "-1", "-4", "9223372036854775805", "-9223372036854775808", "01", "+1")
	case kind == "e":
		return g.pick("100000", "100000", "200000", "300000", "0")
	case kind == "same":
		return g.lastKey
	}
	tag := g.tag
	if kind == "K" {
		tag = g.pick(tags[:]...)
	}
	if kind == "k" || kind == "K" || g.random.IntN(40) == 0 {
		kind = g.pick("s", "s", "n", "n", "h", "l", "z", "t", "x")
	}
	g.lastKey = tag + kind + g.pick("1", "1", "\r\n\xff")
	return g.lastKey
}
