package command

import "strings"

// Reach says how much data a command may have to go through, and so whether it can be slow.
type Reach uint8

const (
	// Varying commands go as far as their arguments or the data take them. It is what is assumed.
	Varying Reach = iota
	// Fixed commands take about as long as their request and their reply are large.
	Fixed
	// Collection commands go through every element of the keys that they name.
	Collection
	// Keyspace commands go through every key.
	Keyspace
)

func (t *Table) defineReach() {
	for reach, names := range map[Reach]string{
		Fixed: `append decr decrby echo exec exists expire expireat expiretime geoadd geodist geohash geopos get getbit
			getdel getex getrange getset hdel hexists hget hincrby hincrbyfloat hlen hmget hmset hset hsetnx hstrlen
			incr incrby incrbyfloat llen lmove lpop lpush lpushx mget mset msetnx multi persist pexpire pexpireat
			pexpiretime pfadd ping psetex pttl rpop rpoplpush rpush rpushx sadd scard set setbit setex setnx sismember
			smismember smove spop srem strlen time touch ttl type unlink xack xadd xdel xlen zadd zcard zcount zincrby
			zlexcount zmscore zpopmax zpopmin zrank zrem zrevrank zscore`,
		Collection: `bitop dump hgetall hkeys hvals lcs sdiff sdiffstore sinter sintercard sinterstore smembers sort
			sort_ro sunion sunionstore zdiff zdiffstore zinter zintercard zinterstore zunion zunionstore`,
		Keyspace: `flushall flushdb keys save`,
	} {
		for name := range strings.FieldsSeq(names) {
			t.byName[name].Reach = reach
		}
	}
}

// ReachOf is the command's Reach, or Collection if args ask for a range that has no bounds.
func (c *Info) ReachOf(args [][]byte) Reach {
	if len(args) < 4 {
		return c.Reach
	}
	switch c.Name {
	case "lrange", "zrange", "zrevrange", "zrangebyscore", "zrevrangebyscore", "zrangebylex", "zrevrangebylex",
		"xrange", "xrevrange":
	default:
		return c.Reach
	}
	for _, option := range args[4:] {
		if word := strings.ToLower(string(option)); word == "limit" || word == "count" {
			return c.Reach
		}
	}
	switch strings.ToLower(string(args[2]) + " " + string(args[3])) {
	case "0 -1", "- +", "+ -", "-inf +inf", "-inf inf", "+inf -inf", "inf -inf", "0 +inf":
		return Collection
	}
	return c.Reach
}
