// Package sqlwatch looks inside PostgreSQL, MySQL and MariaDB: it samples their sessions, tells whose work each is
// doing and who blocks whom, and cancels statements. No SQL literal leaves it.
package sqlwatch

import "time"

// Who is what a session's work is put down to. Any part may be unknown, and is then empty.
type Who struct {
	Job    string `json:"job,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// App is the application or controller in the tags, or else the connection's name, or else its user.
	App string `json:"app,omitempty"`
	// Query is the statement without its literals, and QueryID names it.
	Query   string `json:"query,omitempty"`
	QueryID string `json:"query_id,omitempty"`
}

// State is what a session is doing.
type State string

// The states of a session.
const (
	Running           State = "running"
	Waiting           State = "waiting" // for a lock
	IdleInTransaction State = "idle in transaction"
	Idle              State = "idle"
	InLoop            State = "in a loop" // only from [Session.Overall]
)

// A Session is one connection at one moment. One that is idle has the Who of its last statement, if that is known.
type Session struct {
	ID int64 `json:"id"` // the server's: a process or a connection
	Who
	User  string `json:"user,omitempty"`
	State State  `json:"state"`
	// Wait is what the time goes on, such as "cpu", "io" or "lock".
	Wait string `json:"wait,omitempty"`
	// Age is how long the statement has run, or how long the session has been idle.
	Age            time.Duration `json:"age"`
	TransactionAge time.Duration `json:"transaction_age,omitempty"`
	// Waited is the part of a statement's Age that may have gone on waiting for locks.
	Waited time.Duration `json:"waited,omitempty"`
	// Loop is how long its job has run one quick statement after another. Just now it may be between two, and idle.
	Loop time.Duration `json:"loop,omitempty"`

	// BlockedBy is the session that this one waits for, and Root the one at the end of that chain.
	// Both are 0 if it does not wait, or if the server does not say for whom.
	BlockedBy int64 `json:"blocked_by,omitempty"`
	Root      int64 `json:"root,omitempty"`
	// Blocks counts the sessions that have this one as their Root.
	Blocks int `json:"blocks,omitempty"`
	// Guessed says that the server does not name this root, and that it is only the likeliest of several.
	Guessed bool `json:"guessed,omitempty"`

	// Protected says why no rule may touch it: "replication", "backup", "maintenance" or "heatsink".
	Protected string `json:"protected,omitempty"`
	// LargeWrite says that undoing its transaction may be costly, so that it is left to a person.
	LargeWrite bool `json:"large_write,omitempty"`
}

// Connections is how near a server is to refusing clients.
type Connections struct {
	Used    int `json:"used"`
	Allowed int `json:"allowed"`
	// Holders says whose they are, idle ones too, those with the most first. It leaves queries out.
	Holders []Holder `json:"holders,omitempty"`
}

// A Holder has some of a server's connections.
type Holder struct {
	Who
	Count int `json:"count"`
}

// A Sample is one look at one server.
type Sample struct {
	Host     string    `json:"host"`
	At       time.Time `json:"at,omitzero"` // by the clock of the node that samples
	Primary  bool      `json:"primary,omitempty"`
	Postgres bool      `json:"postgres,omitempty"`
	// Sessions leaves out those that are idle outside a transaction and a loop, and block nobody.
	// Roots come first, then by age.
	Sessions []Session `json:"sessions,omitempty"`
	// Omitted counts the youngest sessions, which a [Second] has no room for. Its rows count them all the same.
	Omitted     int         `json:"omitted,omitempty"`
	Connections Connections `json:"connections"`
	// Error says why the server could not be sampled. Its load is then unknown, not zero.
	Error string `json:"error,omitempty"`
	// Warning says what is missing from a sample that is otherwise good, and how to get it.
	Warning string `json:"warning,omitempty"`
	// CannotCancel says why no other user's statement can be cancelled, and how to allow it.
	CannotCancel string `json:"cannot_cancel,omitempty"`

	recalled int // the sessions whose last statements had to be looked up
}

// A Second is what was seen of a store in about one second, in several samples of each host.
type Second struct {
	Store string    `json:"store"`
	At    time.Time `json:"at"` // its end
	// Rows is the load on all hosts together, by the whole of Who, heaviest first.
	Rows []Row `json:"rows,omitempty"`
	// Hosts has the last sample of each host, the primary first. Its Connections are the second's most.
	Hosts []Sample `json:"hosts,omitempty"`
}
