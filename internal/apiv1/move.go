package apiv1

import "time"

// The kinds of move.
const (
	MoveTenant    = "move"
	MoveSpread    = "spread"
	MoveRebalance = "rebalance"
)

// The states of a move. The last three are final.
const (
	MovePlanned   = "planned" // the answer to a dry run
	MoveQueued    = "queued"
	MoveCopying   = "copying"
	MoveSwitching = "switching"
	MoveDeleting  = "deleting" // the old copies, after the switch
	MoveUndoing   = "undoing"  // the new copies, after an abort or a failure
	MoveDone      = "done"
	MoveAborted   = "aborted"
	MoveFailed    = "failed"
)

// MoveRequest asks for keys to move between standalone shards.
type MoveRequest struct {
	Kind       string   `json:"kind" enum:"move,spread,rebalance"`
	Tenant     string   `json:"tenant,omitempty" doc:"For move and spread."`
	To         string   `json:"to,omitempty" doc:"The shard, for move."`
	Drain      []string `json:"drain,omitempty" doc:"For rebalance: shards to leave without slots."`
	Rate       float64  `json:"keys_per_second,omitempty" minimum:"0" doc:"The most keys to copy a second; default 200,000."`
	AllowLarge bool     `json:"allow_large,omitempty" doc:"Move keys over 32 MiB too, though each stalls its shard."`
	DryRun     bool     `json:"dry_run,omitempty" doc:"Check and count, and change nothing."`

	AllowLessDurable bool `json:"allow_less_durable,omitempty" doc:"Accept a target that guards its keys less well."`
	TrustWriters     bool `json:"trust_writers,omitempty" doc:"Accept a source that will not show who writes its keys."`
	DeleteStrays     bool `json:"delete_strays,omitempty" doc:"Delete the keys that its shards hold but do not serve."`
}

// Move is a move of keys, from its plan to its end.
type Move struct {
	ID string `json:"id,omitempty" doc:"A dry run has none."`
	MoveRequest
	State   string    `json:"state" enum:"planned,queued,copying,switching,deleting,undoing,done,aborted,failed"`
	Actor   string    `json:"actor,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`

	Sources  []string `json:"sources" doc:"The shards that keys may leave."`
	Targets  []string `json:"targets" doc:"The shards that keys may go to."`
	Slots    int      `json:"slots,omitempty" doc:"How many slots change owner."`
	Keys     int64    `json:"keys" doc:"How many keys were to move when it was checked."`
	Bytes    int64    `json:"bytes" doc:"Their size in memory; 0 if Redis would not tell."`
	Largest  int64    `json:"largest_key_bytes"`
	Warnings []string `json:"warnings,omitempty"`

	MoveProgress
	Aborting bool   `json:"aborting,omitempty"`
	Error    string `json:"error,omitempty" doc:"Why it failed."`
}

// MoveProgress is how far a move has come.
type MoveProgress struct {
	Node        string  `json:"node,omitempty" doc:"The node that runs it."`
	Copied      int64   `json:"copied" doc:"Keys copied by the current attempt, without those copied again."`
	Recopied    int64   `json:"recopied" doc:"Keys copied again because they changed."`
	Deleted     int64   `json:"deleted"`
	HeldSeconds float64 `json:"held_seconds" doc:"How long requests for its keys were held for the switch."`
	Note        string  `json:"note,omitempty" doc:"What it waits for, or why it started again."`
}

// Over reports whether the move has ended.
func (m Move) Over() bool {
	return m.State == MoveDone || m.State == MoveAborted || m.State == MoveFailed
}

// Moves lists moves, the newest first, and the tenants that moves have placed.
type Moves struct {
	Moves  []Move         `json:"moves"`
	Placed []PlacedTenant `json:"placed"`
}

// PlacedTenant is a tenant whose keys do not follow the slot map as they are.
type PlacedTenant struct {
	Tenant string `json:"tenant"`
	Shard  string `json:"shard,omitempty" doc:"Absent for a tenant that is spread."`
}
