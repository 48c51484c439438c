// Proxy measures the Redis proxy against its speed targets, beside bare Redis
// and other proxies. docs/reference/figures.md describes the method.
//
//	go run ./bench/proxy [-rows REGEXP] [-duration 2s] [-repeats 3] [-peer PREDIXY]
package main

import "github.com/heatsink/heatsink/bench/internal/rig"

var rows = []rig.Row{
	{Name: "peers-pipelined", Title: "GET, 16 deep", Run: shape{load: gets(coldKeys, 16), target: 0.8}.run},
	{Name: "peers-get", Title: "GET, not pipelined", Run: shape{load: gets(coldKeys, 1), target: 1}.run},
	{Name: "peers-set", Title: "SET, not pipelined", Run: shape{load: sets(), target: 1}.run},
	{Name: "peers-16k", Title: "GET of 16 KiB", Run: shape{load: gets(largeKeys, 1), size: 16 << 10, target: 1}.run},
	{Name: "peers-120k", Title: "GET of 120 KB", Run: shape{load: gets(largeKeys, 1), size: 120_000, target: 1}.run},
	{Name: "peers-connect", Title: "A new connection for each GET", Run: shape{load: reconnecting(), target: 1.2}.run},
	{Name: "peers-one", Title: "GET, one client", Run: shape{load: from(1), target: 1}.run},
	{Name: "peers-1000", Title: "GET, 1,000 clients", Run: shape{load: from(1000), target: 1}.run},
	{Name: "peers-shards", Title: "GET, four shards", Run: shape{load: gets(coldKeys, 1), shards: 4, target: 1}.run},
	{Name: "peers-p99", Title: "GET, 20,000 offered a second", Run: shape{load: offered(20_000), target: 1}.run},
	{Name: "cores", Title: "One hot GET, 160 deep, on one core and on all", Run: cores},
	{Name: "large", Title: "Small GETs beside ten readers of a 50 MB value", Run: large},
	{Name: "hot-get", Title: "One hot GET, 16 deep", Run: hotGet},
	{Name: "check", Title: "One hot GET, checked and under hot.stale", Run: checkCost},
	{Name: "hot-zrevrange", Title: "One hot ZREVRANGE 0 99 WITHSCORES, 16 deep", Run: hotZrevrange},
	{Name: "hot-incr", Title: "One hot INCR", Run: hotIncr},
	{Name: "incr-expire", Title: "One hot INCR with EXPIRE, 16 pairs deep", Run: incrExpire},
	{Name: "combining", Title: "Combining INCR against not combining, no pipelining", Run: combining},
	{Name: "idle", Title: "10,000 idle connections", Run: idle},
	{Name: "scaling", Title: "Ten times the keys, the connections or the depth", Run: scaling},
	{Name: "mget", Title: "MGET of 3,000 and 30,000 keys over three shards", Run: mget},
	{Name: "cluster", Title: "Cluster against three standalone shards", Run: cluster},
	{Name: "stampede", Title: "1,000 cache-aside callers over two nodes; the key expires", Run: stampede},
	{Name: "bypass-write", Title: "A write that bypasses the node", Run: bypassWrite},
	{Name: "failover", Title: "A primary crashes and its replica is promoted", Run: failover},
	{Name: "intervention", Title: "An intervention made on another node", Run: intervention},
	{Name: "dashboard", Title: "The dashboard open on a busy node", Run: dashboard},
}

func main() { rig.Main(rows) }
