package apiv1

import (
	"strings"
	"time"
)

// What can happen to an intervention.
const (
	ActionCreated  = "created"
	ActionReplaced = "replaced"
	ActionUndone   = "undone"
	ActionExpired  = "expired"
	ActionReturned = "returned" // after the one that had replaced it
)

// The other acts that the history records.
const (
	ActionReplayed  = "replayed"
	ActionPurged    = "purged"
	ActionEvacuated = "evacuated"
	ActionCancelled = "cancelled"
	ActionAssigned  = "assigned"
	ActionStarted   = "started" // a move or a cutover, as are the next three
	ActionFinished  = "finished"
	ActionAborted   = "aborted"
	ActionFailed    = "failed"
	ActionForgot    = "forgot" // a node that moves waited for
	ActionReloaded  = "reloaded"
)

// The actors that are no person. FrenoActor is followed by @ and the caller's address.
const (
	SystemActor = "heatsink"
	FrenoActor  = "freno"
)

// Automatic reports whether an actor is Heatsink itself, or a tool that calls Freno's routes.
func Automatic(actor string) bool {
	return actor == SystemActor || actor == AutopilotActor || strings.HasPrefix(actor, FrenoActor+"@")
}

// Event is one line of the history.
type Event struct {
	At           time.Time    `json:"at"`
	Action       string       `json:"action" example:"created"`
	Actor        string       `json:"actor" doc:"Who took this action."`
	Reason       string       `json:"reason,omitempty" doc:"Why they took it."`
	Intervention Intervention `json:"intervention,omitzero" required:"false" doc:"Absent if the act was on something else."`
	Target       string       `json:"target,omitempty" doc:"That something else, in words."`
	Count        int64        `json:"count,omitempty" doc:"How many jobs, keys, tenants or statements the act changed."`
}

// MaxHistoryPage is more than the history holds.
const MaxHistoryPage = 5000

// HistoryQuery picks events. Each field that is set must match.
type HistoryQuery struct {
	Actor  string    `query:"actor" doc:"A part of the actor's name, in any case."`
	Action string    `query:"action"`
	Kind   string    `query:"kind" doc:"The kind of intervention."`
	Text   string    `query:"text" doc:"A part of the target, the reason or an ID, in any case."`
	People bool      `query:"people" doc:"Leave out what Heatsink and Freno's callers did."`
	Since  time.Time `query:"since"`
	Before string    `query:"before" doc:"The next of an earlier page."`
	Limit  int       `query:"limit" minimum:"0" maximum:"5000" doc:"Leave out for all."`
}

// History lists events, newest first.
type History struct {
	Events []Event `json:"events"`
	Next   string  `json:"next,omitempty" doc:"If there are older events, pass this as before to get them."`
}
