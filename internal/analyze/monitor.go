package analyze

import (
	"slices"
	"strconv"
	"strings"
)

// parseMonitor reads a line of Redis's MONITOR, and adds a request for each key:
//
//	1772366400.000123 [0 127.0.0.1:50312] "MGET" "a" "b\xff"
func parseMonitor(line string, add func(entry)) bool {
	stamp, rest, _ := strings.Cut(strings.TrimLeft(line, "+ "), " [")
	_, rest, found := strings.Cut(rest, `] "`)
	at, ok := parseNumber(stamp)
	if !found || !ok {
		return false
	}
	args, ok := unquoteArgs(`"` + strings.TrimRight(rest, " \t"))
	if !ok {
		return false
	}
	command := strings.ToLower(args[0])
	e := entry{request: request{at: at, access: redisAccess(command)}}
	for _, e.keyName = range keysOf(command, args[1:]) {
		add(e)
	}
	return true
}

// unquoteArgs relies on Redis quoting as Go does.
func unquoteArgs(text string) (args []string, ok bool) {
	for text != "" {
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return nil, false
		}
		arg, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		args, text = append(args, arg), strings.TrimLeft(text[len(quoted):], " \t")
	}
	return args, true
}

// keysOf picks out a command's keys. There is no server to ask, so it knows the
// exceptions, and takes any other command, a module's too, to begin with its key.
func keysOf(command string, args []string) []string {
	if len(args) == 0 {
		return nil
	}
	switch command {
	case "acl", "auth", "bgsave", "client", "cluster", "command", "config", "debug", "echo", "flushall", "flushdb",
		"function", "hello", "info", "keys", "latency", "migrate", "module", "ping", "psubscribe", "publish", "pubsub",
		"punsubscribe", "replconf", "scan", "script", "select", "slowlog", "spublish", "ssubscribe", "subscribe",
		"sunsubscribe", "swapdb", "unsubscribe", "wait", "waitaof":
		return nil
	case "eval", "evalsha", "eval_ro", "evalsha_ro", "fcall", "fcall_ro":
		return nil // what a script does follows on lines of its own
	case "del", "exists", "mget", "pfcount", "pfmerge", "rename", "renamenx", "rpoplpush", "sdiff", "sdiffstore",
		"sinter", "sinterstore", "sunion", "sunionstore", "touch", "unlink", "watch":
		return args
	case "blmove", "brpoplpush", "copy", "geosearchstore", "lcs", "lmove", "smove", "zrangestore":
		return args[:min(2, len(args))]
	case "blpop", "brpop", "bzpopmax", "bzpopmin", "json.mget":
		return args[:len(args)-1]
	case "bitop":
		return args[1:]
	case "memory", "object", "xgroup", "xinfo":
		return args[1:min(2, len(args))]
	case "lmpop", "sintercard", "zdiff", "zinter", "zintercard", "zmpop", "zunion":
		return counted(args)
	case "blmpop", "bzmpop":
		return counted(args[1:])
	case "zdiffstore", "zinterstore", "zunionstore":
		return slices.Concat(args[:1], counted(args[1:]))
	case "mset", "msetnx":
		var keys []string
		for pair := range slices.Chunk(args, 2) {
			keys = append(keys, pair[0])
		}
		return keys
	case "xread", "xreadgroup":
		streams := args[1+slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "streams") }):]
		return streams[:len(streams)/2]
	}
	return args[:1]
}

// counted returns the keys that follow a count of them.
func counted(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	n, _ := strconv.Atoi(args[0])
	return args[1 : 1+max(0, min(n, len(args)-1))]
}

// redisAccess knows the commands that hot keys usually get.
func redisAccess(command string) access {
	switch command {
	case "bitcount", "exists", "geosearch", "get", "getbit", "getrange", "hexists", "hget", "hgetall", "hkeys", "hlen",
		"hmget", "hscan", "hvals", "json.get", "lindex", "llen", "lrange", "mget", "pfcount", "pttl", "scard", "sismember",
		"smembers", "smismember", "srandmember", "sscan", "strlen", "ttl", "type", "xlen", "xrange", "xread", "xrevrange",
		"zcard", "zcount", "zrange", "zrangebyscore", "zrank", "zrevrange", "zrevrangebyscore", "zrevrank", "zscan", "zscore":
		return read
	case "append", "blpop", "brpop", "decr", "decrby", "del", "expire", "getdel", "getset", "hdel", "hincrby",
		"hincrbyfloat", "hmset", "hset", "incr", "incrby", "incrbyfloat", "json.set", "lmove", "lpop", "lpush", "lrem",
		"ltrim", "mset", "pexpire", "pfadd", "psetex", "rpop", "rpush", "sadd", "set", "setbit", "setex", "setnx", "spop",
		"srem", "unlink", "xadd", "zadd", "zincrby", "zpopmin", "zrem", "zremrangebyscore":
		return write
	}
	return unknown
}
