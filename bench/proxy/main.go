// Proxy measures the Redis proxy against its speed targets, beside bare Redis
// and twemproxy. docs/reference/figures.md describes the method.
//
//	go run ./bench/proxy [-rows REGEXP] [-duration 2s] [-repeats 3]
package main

import "github.com/heatsink/heatsink/bench/internal/rig"

var rows = []rig.Row{
	{Name: "cold-pipelined", Title: "Cold GETs over 100,000 keys, 16 deep", Run: coldPipelined},
	{Name: "cold-unpipelined", Title: "Cold GETs over 100,000 keys, no pipelining", Run: coldUnpipelined},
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
