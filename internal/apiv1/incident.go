package apiv1

import "time"

// The kinds of incident, with what each one's subject is.
const (
	IncidentHotKey = "hot_key"         // a key, written as by EscapeKey
	IncidentSkew   = "skewed_shard"    // a shard
	IncidentFlood  = "tenant_flood"    // a tenant
	IncidentStore  = "unhealthy_store" // a store
	IncidentStrays = "misplaced_keys"  // a shard
	IncidentCostly = "costly_command"  // a Redis command, in upper case

	IncidentOverload   = "overloaded_store" // a store
	IncidentQueueFlood = "queue_flood"      // a queue
)

// IncidentKinds lists them all, as does the enum of [Incident].
func IncidentKinds() []string {
	return []string{
		IncidentHotKey, IncidentSkew, IncidentFlood, IncidentStore, IncidentOverload, IncidentStrays,
		IncidentQueueFlood,
		IncidentCostly,
	}
}

// The states of an incident.
const (
	IncidentOpen      = "open"
	IncidentContained = "contained" // a remedy is holding the trouble down
	IncidentEnded     = "ended"
)

// Incident is one spell of trouble, for the whole fleet. Its texts hold users' names for things.
type Incident struct {
	ID           string         `json:"id"`
	Kind         string         `json:"kind" enum:"hot_key,skewed_shard,tenant_flood,unhealthy_store,overloaded_store,misplaced_keys,queue_flood,costly_command"`
	Subject      string         `json:"subject" doc:"The key, command, shard, tenant, store or queue."`
	State        string         `json:"state" enum:"open,contained,ended"`
	Summary      string         `json:"summary" doc:"What was wrong when it opened, in one line."`
	Now          *IncidentNow   `json:"now,omitempty" doc:"Absent once it has ended."`
	StartedAt    time.Time      `json:"started_at" doc:"When the signal left its usual level."`
	OpenedAt     time.Time      `json:"opened_at"`
	EndedAt      time.Time      `json:"ended_at,omitzero" required:"false"`
	Signal       IncidentSignal `json:"signal"`
	OtherSignals []string       `json:"other_signals,omitempty" doc:"The store's signals that went over their thresholds with that one. They too must recover."`
	Evidence     []string       `json:"evidence" doc:"What was measured, in sentences."`
	Culprit      *Culprit       `json:"culprit,omitempty" doc:"Absent if nobody stands out."`
	Cleared      []Culprit      `json:"cleared,omitempty" doc:"Those who were blamed, until holding them back changed nothing."`
	Suggestion   *Suggestion    `json:"suggestion,omitempty"`
	Action       *Action        `json:"action,omitempty" doc:"The latest intervention that was made for the incident, suggested or not."`
	OtherActions []Action       `json:"other_actions,omitempty" doc:"Earlier ones that are still in force, oldest first."`
	Timeline     []Step         `json:"timeline" doc:"Oldest first."`
}

// IncidentNow is how an incident's subject stands, as the node that was asked sees it.
type IncidentNow struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// IncidentSignal is the figure that opened an incident.
type IncidentSignal struct {
	Name      string   `json:"name" doc:"A store's signal, load for its sessions, requests for a rate a second, cost for a share of a shard's time, or shard_wait for the seconds that requests wait."`
	Value     *float64 `json:"value" doc:"When the incident opened; null if unknown."`
	Threshold float64  `json:"threshold" doc:"The trouble is over once the figure stays under this."`
}

// Culprit is the likely cause: a key, a tenant's requests, jobs, or a query.
type Culprit struct {
	Key     string `json:"key,omitempty"`
	Class   string `json:"class,omitempty" doc:"Of jobs."`
	Tenant  string `json:"tenant,omitempty"`
	App     string `json:"app,omitempty" doc:"Whose sessions they are, if they have no job's tag."`
	Query   string `json:"query,omitempty" doc:"The ID of their query, likewise."`
	Command string `json:"command,omitempty" doc:"Of Redis."`
	Client  string `json:"client,omitempty" doc:"The address of the client that sends the most of it."`
	Text    string `json:"text" doc:"The same in words."`
	Strong  bool   `json:"strong" doc:"Whether the evidence is enough for autopilot to act on."`
}

// Suggestion is an intervention that should contain an incident.
// JobRule and Cap describe it, if it is one of those.
type Suggestion struct {
	Text       string               `json:"text" doc:"What it does, in words."`
	Command    string               `json:"command" doc:"The same for a shell, quoted."`
	Request    *InterventionRequest `json:"request,omitempty" doc:"The same for POST /v1/interventions."`
	JobRule    *JobRule             `json:"job_rule,omitempty"`
	Cap        *SuggestedCap        `json:"cap,omitempty"`
	ForSeconds float64              `json:"for_seconds" doc:"0 if it has no expiry."`
	At         time.Time            `json:"at,omitzero" required:"false" doc:"When it was made, if the incident can have several in turn."`
}

// SuggestedCap is a cap on a tenant's requests.
type SuggestedCap struct {
	Tenant string  `json:"tenant"`
	Rate   float64 `json:"rate" doc:"Requests a second."`
}

// The modes of autopilot.
const (
	AutopilotOff     = "off" // incidents only
	AutopilotSuggest = "suggest"
	AutopilotAct     = "act"
)

// AutopilotActor is the actor of what autopilot does.
const AutopilotActor = "autopilot"

// What came of an action.
const (
	OutcomeWatching = "watching"
	OutcomeHelped   = "helped"
	OutcomeNoHelp   = "did_not_help"
)

// Action is an intervention that was made for an incident.
type Action struct {
	Intervention string    `json:"intervention" doc:"Its id, by which it is undone."`
	Text         string    `json:"text" doc:"Its kind, target and params."`
	Actor        string    `json:"actor"`
	At           time.Time `json:"at"`
	Outcome      string    `json:"outcome" enum:"watching,helped,did_not_help"`
	EndedAt      time.Time `json:"ended_at,omitzero" required:"false" doc:"Absent while it is in force."`
	EndedBy      string    `json:"ended_by,omitempty" doc:"Who undid or replaced it; absent if it expired."`
}

// Suggests reports whether the incident has a suggestion that no action in force has followed.
func (in Incident) Suggests() bool {
	return in.Suggestion != nil && (!in.Action.InForce() || in.Action.At.Before(in.Suggestion.At))
}

// InForce reports whether there is an action, and it has not ended.
func (a *Action) InForce() bool { return a != nil && a.EndedAt.IsZero() }

// What can happen in an incident.
const (
	StepOpened    = "opened"
	StepNamed     = "named"
	StepSuggested = "suggested"
	StepActed     = "acted"
	StepDeclined  = "declined" // autopilot will not act
	StepContained = "contained"
	StepReturned  = "returned" // the trouble, in spite of the action
	StepNoHelp    = "did_not_help"
	StepBehind    = "falling_behind" // jobs are held longer and longer
	StepUndone    = "undone"
	StepReleased  = "released" // by autopilot, because it is no longer needed
	StepExpired   = "expired"
	StepEnded     = "ended"
)

// Step is one line of an incident's timeline.
type Step struct {
	At   time.Time `json:"at"`
	What string    `json:"what" enum:"opened,named,suggested,acted,declined,contained,returned,did_not_help,falling_behind,undone,released,expired,ended"`
	Text string    `json:"text"`
}

// Incidents lists those that have not ended and then the others, each newest first.
type Incidents struct {
	Autopilot string     `json:"autopilot" enum:"off,suggest,act" doc:"This node's mode."`
	Incidents []Incident `json:"incidents"`
	Stale     string     `json:"stale,omitempty" doc:"Why the list may be out of date; absent while the node reaches shared state."`
}
