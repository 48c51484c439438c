package apiv1

import "time"

// KindBlock refuses a command. The target is the command, such as KEYS or CONFIG|SET, and then perhaps a space and a
// Redis glob for its keys, written as by EscapeKey.
const KindBlock = "block"

// CommandLoad is one command on one shard. A cost is an estimated share of the shard's time, where 1 is all of it.
type CommandLoad struct {
	Command     string       `json:"command" doc:"In lower case."`
	Shard       string       `json:"shard"`
	Cost        float64      `json:"cost" doc:"Its share of the shard's time, for all of Redis's clients. A script's includes the commands that it calls."`
	Calls       float64      `json:"calls_per_second"`
	Traced      float64      `json:"traced_cost" doc:"The part of the cost that is from large or slow calls through the nodes."`
	TracedCalls float64      `json:"traced_calls_per_second"`
	Keys        []KeyCost    `json:"keys,omitempty" doc:"The costliest of those calls' keys."`
	Clients     []ClientCost `json:"clients,omitempty" doc:"The costliest of their senders."`
}

// KeyCost is a key's part in a command's cost.
type KeyCost struct {
	Key  string  `json:"key" doc:"Bytes that are not printable are written \\xNN."`
	Cost float64 `json:"cost"`
}

// RedisClient is a connection, as CLIENT LIST shows it on the node that it is connected to.
type RedisClient struct {
	ID   int64  `json:"id,omitempty"`
	Addr string `json:"addr"`
	Name string `json:"name,omitempty"`
}

func (c RedisClient) String() string {
	if c.Name == "" {
		return c.Addr
	}
	return c.Addr + " (" + c.Name + ")"
}

// ClientCost is a client's part in a command's cost.
type ClientCost struct {
	RedisClient
	Cost float64 `json:"cost"`
}

// SlowCall is a command that took Redis 10 ms or more, and who sent it.
type SlowCall struct {
	At      time.Time   `json:"at" doc:"To about a second."`
	Shard   string      `json:"shard"`
	Command string      `json:"command"`
	Key     string      `json:"key,omitempty"`
	Seconds float64     `json:"seconds"`
	Client  RedisClient `json:"client"`
}
