package apiv1

// Limits of an AppReport. The tags below repeat them.
const (
	MaxAppSources = 64
	MaxAppKeys    = 20
	MaxAppShards  = 64
	// MaxAppText is the most bytes of a key or name that are sent, before they are escaped.
	MaxAppText = 256
)

// AppReport is what one process tells a server about its Go packages, once a second.
type AppReport struct {
	Instance string      `json:"instance" minLength:"1" maxLength:"64" doc:"Unique to the process. A report replaces the last one with the same instance."`
	Sequence uint64      `json:"sequence" doc:"Grows with each report, so that only the latest counts when several nodes hear one instance."`
	Sources  []AppSource `json:"sources" maxItems:"64"`

	_ struct{} `additionalProperties:"true"` // a program may be newer than its server
}

// AppSource is the load of one use of a package in one process.
type AppSource struct {
	Kind   string     `json:"kind" maxLength:"1024"`
	Name   string     `json:"name" maxLength:"1024"`
	Total  AppRates   `json:"total"`
	Keys   []AppKey   `json:"keys,omitempty" maxItems:"20"`
	Shards []AppShard `json:"shards,omitempty" maxItems:"64"`

	_ struct{} `additionalProperties:"true"`
}

// AppRates is traffic over the last second.
type AppRates struct {
	Reads  float64 `json:"reads_per_second" minimum:"0" maximum:"1e15"`
	Writes float64 `json:"writes_per_second" minimum:"0" maximum:"1e15"`
	Bytes  float64 `json:"bytes_per_second" minimum:"0" maximum:"1e15"`
	Saved  float64 `json:"saved_per_second" minimum:"0" maximum:"1e15" doc:"Reads and writes that never reached the database."`
}

// AppKey is the traffic for one key of an AppSource.
type AppKey struct {
	Key       string `json:"key" maxLength:"1024" doc:"Bytes that are not printable are written \\xNN."`
	Truncated bool   `json:"truncated,omitempty" doc:"Only the start of a long key is given."`
	Shard     string `json:"shard,omitempty" maxLength:"1024"`
	Hot       bool   `json:"hot,omitempty"`
	AppRates

	_ struct{} `additionalProperties:"true"`
}

// AppShard is the traffic for one shard of an AppSource.
type AppShard struct {
	Name string `json:"name" maxLength:"1024"`
	AppRates
}

// AppLoad is one use of a Go package, summed over the processes that report it.
type AppLoad struct {
	Kind      string      `json:"kind" doc:"The package: shield, counter, rollup or shard."`
	Name      string      `json:"name"`
	Instances int         `json:"instances" doc:"How many report it."`
	Total     Load        `json:"total"`
	Shards    []ShardLoad `json:"shards"`
	Keys      []KeyLoad   `json:"keys"`
}
