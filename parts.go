package heatsink

import "github.com/heatsink/heatsink/internal/apiv1"

// The parts of other answers. A node's /v1/openapi.json describes every field.
type (
	// Culprit is an [Incident]'s likely cause: a Key, a Tenant or a Class of jobs, as Text too. It is Strong if
	// autopilot may act on the evidence.
	Culprit = apiv1.Culprit
	// IncidentSignal is the figure that opened an [Incident]: its Name, Value and Threshold.
	IncidentSignal = apiv1.IncidentSignal
	// IncidentNow is how an [Incident] stands at present.
	IncidentNow = apiv1.IncidentNow
	// Suggestion should contain an [Incident]. It is given as Text, as a Command and as a Request.
	Suggestion = apiv1.Suggestion
	// SuggestedRequest is a [Suggestion]'s Kind, Target, Params and Reason, and how long it lasts, in ForSeconds.
	SuggestedRequest = apiv1.InterventionRequest
	// SuggestedCap is the Tenant and Rate of a [Suggestion] that is a cap.
	SuggestedCap = apiv1.SuggestedCap
	// Action is the Intervention that an Actor made for an [Incident], and its Outcome.
	Action = apiv1.Action
	// Step is one line of an [Incident]'s timeline: What happened At a time, and its Text.
	Step = apiv1.Step

	// Signal is one figure that a [Store] is judged by: its Name, State, Value and Threshold.
	Signal = apiv1.Signal
	// Host is one host's part in a [Signal].
	Host = apiv1.Host
	// App is a caller of checks on a [Store], with how many a second are Admitted and Refused.
	App = apiv1.App

	// HeldGroup is the Count of [HeldJobs] with one State, Rule, Queue, Class and Tenant.
	HeldGroup = apiv1.HeldGroup
	// JobLocation is one of a job's [JobLocations].
	JobLocation = apiv1.JobLocation
	// RunningReplay is a replay of [HeldJobs] that is under way.
	RunningReplay = apiv1.RunningReplay

	// SQLStore is the load and the locks of one SQL store.
	SQLStore = apiv1.SQLStore
	// SQLHost is one of an [SQLStore]'s servers.
	SQLHost = apiv1.SQLHost
	// SQLWho is the Job, Tenant, App and Query that some load is charged to.
	SQLWho = apiv1.SQLWho
	// SQLRow is the Load of one [SQLWho].
	SQLRow = apiv1.SQLRow
	// SQLSeries is the load of one [SQLWho] over time.
	SQLSeries = apiv1.SQLSeries
	// SQLSession is one connection to an [SQLHost].
	SQLSession = apiv1.SQLSession
	// SQLRule is a cancel rule, with what it has done.
	SQLRule = apiv1.SQLRule
	// SQLAdvice says what to do about an [SQLStore]'s load.
	SQLAdvice = apiv1.SQLAdvice

	// TenantShard is the part of a [TenantLoad] that goes to one shard.
	TenantShard = apiv1.TenantShard
	// TenantCap is the cap in force on a [TenantLoad]'s tenant.
	TenantCap = apiv1.TenantCap
	// Shell is one of the [Shells], with its Load and Capacity.
	Shell = apiv1.Shell
	// ShellMove suggests another [Shell] for a tenant.
	ShellMove = apiv1.ShellMove

	// MoveProgress is how far a [Move] has come.
	MoveProgress = apiv1.MoveProgress
	// PlacedTenant is a tenant that [Moves] have given a shard, or spread.
	PlacedTenant = apiv1.PlacedTenant
)
