package apiv1

import "time"

// SQLTop is who is loading and blocking the SQL stores.
type SQLTop struct {
	Seconds float64    `json:"seconds" doc:"The time that the rows are the mean of."`
	Rows    []SQLRow   `json:"rows" doc:"Heaviest first."`
	Stores  []SQLStore `json:"stores"`
}

// SQLWho is whose work something is. Each part is empty if it is not known, or is not grouped by.
type SQLWho struct {
	Job    string `json:"job"`
	Tenant string `json:"tenant"`
	App    string `json:"app" doc:"The application or controller in the tags, or the connection's name, or its user."`
	Query  string `json:"query" doc:"The statement without its literals."`
	ID     string `json:"id" doc:"The query's ID."`
}

// SQLRow is a part of a store's load. Its figures are mean numbers of sessions.
type SQLRow struct {
	Store string `json:"store"`
	SQLWho
	Load          float64            `json:"load" doc:"Its sessions that run or block others, and those that wait behind them."`
	Running       float64            `json:"running"`
	Waiting       float64            `json:"waiting" doc:"Its own sessions that wait for a lock. They count in their blocker's load."`
	Blocking      float64            `json:"blocking" doc:"The sessions that wait behind it."`
	Waits         map[string]float64 `json:"waits" doc:"The load by what the time goes on: cpu, io, lock, latch, network, sleep or idle."`
	OldestSeconds float64            `json:"oldest_seconds"`
}

// SQLStore is a store as it is now.
type SQLStore struct {
	Name         string       `json:"name"`
	Load         float64      `json:"load"`
	Hosts        []SQLHost    `json:"hosts"`
	Locks        []SQLSession `json:"locks" doc:"The trees of who blocks whom. Each session is followed by those that wait for it."`
	Transactions []SQLSession `json:"transactions" doc:"The oldest that have been open for a second or more."`
	Rules        []SQLRule    `json:"rules" doc:"The cancel rules in force."`
	Advice       []SQLAdvice  `json:"advice"`
}

// SQLHost is one of a store's servers.
type SQLHost struct {
	Host           string `json:"host"`
	Primary        bool   `json:"primary"`
	Connections    int    `json:"connections"`
	MaxConnections int    `json:"max_connections"`
	Error          string `json:"error,omitempty" doc:"Why it cannot be sampled. Its load is then left out."`
	Warning        string `json:"warning,omitempty"`
}

// SQLSession is a connection to a server.
type SQLSession struct {
	Host    string `json:"host"`
	Session int64  `json:"session" doc:"The server's ID for it."`
	SQLWho
	State              string  `json:"state" enum:"running,waiting,idle in transaction,idle"`
	AgeSeconds         float64 `json:"age_seconds" doc:"Of its statement, or of its idleness."`
	TransactionSeconds float64 `json:"transaction_seconds,omitempty"`
	Blocks             int     `json:"blocks,omitempty" doc:"How many wait behind it, if it is the root of a tree."`
	Guessed            bool    `json:"guessed,omitempty" doc:"The server does not name this blocker, which is only the likeliest."`
	Depth              int     `json:"depth,omitempty" doc:"In a tree, how far it is from the root."`
	Alike              int     `json:"alike,omitempty" doc:"In a tree, how many more like it wait in the same place."`
	Spared             string  `json:"spared,omitempty" doc:"In a dry run, why the rule would leave it alone."`
}

// SQLRule is a cancel rule in force.
type SQLRule struct {
	ID        string `json:"id"`
	Target    string `json:"target"`
	Cancelled int64  `json:"cancelled" doc:"The statements and transactions that it has ended."`
	Error     string `json:"error,omitempty" doc:"Why its last try failed."`
}

// SQLAdvice is a finding, and what to do about it.
type SQLAdvice struct {
	Text     string   `json:"text"`
	Commands []string `json:"commands,omitempty" doc:"Each is SQL, or a heatsink command."`
}

// SQLTrial is what a cancel rule would do now.
type SQLTrial struct {
	Sessions []SQLSession `json:"sessions" doc:"All that it matches. It would stop those that are not spared."`
	Warnings []string     `json:"warnings,omitempty"`
}

// SQLLoad is a store's load over time.
type SQLLoad struct {
	Store       string      `json:"store"`
	End         time.Time   `json:"end"`
	StepSeconds float64     `json:"step_seconds"`
	Known       []bool      `json:"known" doc:"For each step, oldest first, whether any host was sampled in it."`
	Series      []SQLSeries `json:"series" doc:"Heaviest first. They add up to the store's load."`
}

// SQLSeries is one part of a load, with a value for each step.
type SQLSeries struct {
	SQLWho
	Load []float64 `json:"load"`
}
