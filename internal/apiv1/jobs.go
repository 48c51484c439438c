package apiv1

import "time"

// JobRule says what happens to the jobs that have its class, tenant and queue.
type JobRule struct {
	Action      string  `json:"action" enum:"quarantine,reroute,postpone,limit,fair"`
	Class       string  `json:"class,omitempty" doc:"A name, or a pattern with *, ? and [a-z]."`
	Tenant      string  `json:"tenant,omitempty"`
	NoTenant    bool    `json:"no_tenant,omitempty" doc:"Matches only the jobs that have no tenant."`
	Queue       string  `json:"queue,omitempty"`
	All         bool    `json:"all,omitempty" doc:"Confirms a rule that matches every job."`
	Drop        bool    `json:"drop,omitempty" doc:"Makes a quarantine discard its jobs."`
	ToQueue     string  `json:"to_queue,omitempty"`
	Shell       string  `json:"shell,omitempty"`
	Store       string  `json:"store,omitempty" doc:"What a postpone rule waits for, or auto for the tenant's store."`
	Rate        float64 `json:"rate,omitempty" doc:"Jobs that may start in a second."`
	Concurrency int     `json:"concurrency,omitempty"`
	PerTenant   bool    `json:"per_tenant,omitempty" doc:"Gives each tenant the whole limit."`
	Adapt       string  `json:"adapt,omitempty" doc:"A store. The limit finds the pace that it can bear, up to any rate and concurrency."`
}

// JobRuleRequest asks for a rule. It replaces any with the same action, class, tenant, queue and store.
type JobRuleRequest struct {
	JobRule
	Reason     string  `json:"reason,omitempty"`
	ForSeconds float64 `json:"for_seconds,omitempty" minimum:"0" maximum:"315360000" doc:"Leave out to last until undone."`
}

// ActiveJobRule is a rule in force.
type ActiveJobRule struct {
	ID string `json:"id" doc:"The intervention's."`
	JobRule
	Matched int64  `json:"matched,omitempty" doc:"Jobs that it has acted on, over the fleet, if asked for."`
	Pace    string `json:"pace,omitempty" doc:"What an adaptive limit allows now, in words."`
}

// JobRules lists the rules in force, oldest first.
type JobRules struct {
	Rules []ActiveJobRule `json:"rules"`
}

// JobLoad is the jobs of one class and tenant, over the fleet.
type JobLoad struct {
	Class         string  `json:"class"`
	Tenant        string  `json:"tenant"`
	Rate          float64 `json:"rate" doc:"Enqueued in a second."`
	Enqueued      int64   `json:"enqueued" doc:"In the last minute."`
	Failures      int64   `json:"failures" doc:"In the last minute."`
	Backlog       int64   `json:"backlog" doc:"In the queues now."`
	WaitSeconds   float64 `json:"wait_seconds" doc:"How long the oldest of those has waited."`
	Held          int64   `json:"held"`
	Running       int64   `json:"running" doc:"At the workers' last heartbeats."`
	OldestSeconds float64 `json:"oldest_seconds,omitempty" doc:"How long ago the first of those started."`

	Estimated bool `json:"estimated,omitempty" doc:"The backlog is, because a long queue is still being counted."`
}

// JobLoads lists loads, the heaviest first.
type JobLoads struct {
	Jobs []JobLoad `json:"jobs"`
}

// JobRulePreview is what a rule would match, the heaviest first, and what it would not reach.
type JobRulePreview struct {
	Jobs    []JobLoad `json:"jobs"`
	Caveats []string  `json:"caveats,omitempty" doc:"What the rule would not reach."`
}

// JobFilter picks held jobs. A field that is empty picks any.
type JobFilter struct {
	Class  string `json:"class,omitempty"  query:"class" doc:"A name or a pattern."`
	Tenant string `json:"tenant,omitempty" query:"tenant"`
	Queue  string `json:"queue,omitempty"  query:"queue"`
	Rule   string `json:"rule,omitempty"   query:"rule" doc:"The id of the rule that held them."`
	State  string `json:"state,omitempty"  query:"state" enum:"quarantined,parked,outbound"`

	NoTenant bool `json:"no_tenant,omitempty" query:"no_tenant" doc:"Only the jobs that have no tenant."`
}

// HeldGroup is held jobs that differ only in their arguments.
type HeldGroup struct {
	State    string    `json:"state" enum:"quarantined,parked,outbound"`
	Action   string    `json:"action"`
	Rule     string    `json:"rule"`
	Queue    string    `json:"queue"`
	Class    string    `json:"class"`
	Tenant   string    `json:"tenant"`
	Count    int64     `json:"count"`
	Oldest   time.Time `json:"oldest"`
	Separate bool      `json:"separate,omitempty" doc:"They are in the separate quarantine."`
	Stuck    string    `json:"stuck,omitempty" doc:"Why they will not return by themselves, and what to do."`
	Replay   string    `json:"replay,omitempty" doc:"The id of the replay that is returning them."`
}

// HeldJobs lists groups, the largest first.
type HeldJobs struct {
	Total   int64       `json:"total"`
	Groups  []HeldGroup `json:"groups"`
	Warning string      `json:"warning,omitempty" doc:"Why some jobs may be missing from the list."`

	Replays []RunningReplay `json:"replays,omitempty" doc:"Those under way, on any node and of any jobs."`
}

// RunningReplay is a replay that is under way.
type RunningReplay struct {
	ID    string `json:"id"`
	Actor string `json:"actor"`
	JobFilter
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// JobLocation is one place where a job is.
type JobLocation struct {
	State    string    `json:"state" enum:"quarantined,parked,outbound,queued,scheduled,retrying,dead,prefetched,running"`
	Queue    string    `json:"queue"`
	Class    string    `json:"class"`
	Tenant   string    `json:"tenant"`
	Action   string    `json:"action,omitempty"`
	Rule     string    `json:"rule,omitempty" doc:"The id of the rule that put it there."`
	Shell    string    `json:"shell,omitempty"`
	Separate bool      `json:"separate,omitempty" doc:"It is in the separate quarantine."`
	Since    time.Time `json:"since,omitzero" required:"false"`
	Payload  string    `json:"payload"`
}

// JobLocations lists where the jobs with one ID are.
type JobLocations struct {
	Locations []JobLocation `json:"locations"`
	Warning   string        `json:"warning,omitempty" doc:"Why some places were not searched."`
}

// JobReplay asks for quarantined jobs to be put back in their queues.
type JobReplay struct {
	JobFilter
	JobPace
}

// JobPace says how fast jobs go back.
type JobPace struct {
	Rate float64 `json:"rate,omitempty" minimum:"0" doc:"Jobs a second; leave out for no pacing."`
}

// JobPurge asks for held jobs to be deleted: quarantined ones, unless State says otherwise.
type JobPurge struct {
	JobFilter
	All bool `json:"all,omitempty" doc:"Confirms a purge that names no class, tenant, queue or rule."`
}

// JobProgress is one line of the reply to long work. The last has Finished or Error.
type JobProgress struct {
	Done     int64  `json:"done"`
	Total    int64  `json:"total"`
	Skipped  int64  `json:"skipped" doc:"Jobs that a quarantine rule still matches."`
	Finished bool   `json:"finished,omitempty"`
	Error    string `json:"error,omitempty"`
	Stopped  bool   `json:"stopped,omitempty" doc:"Someone stopped it, whom the error names."`
}

// When middleware offers a job.
const (
	PhaseEnqueue = "enqueue"
	PhaseRun     = "run"
)

// JobOffer is a job that middleware is about to enqueue or run.
type JobOffer struct {
	Phase        string  `json:"phase" enum:"enqueue,run"`
	System       string  `json:"system,omitempty" doc:"As in jobs.system; sidekiq if left out."`
	Payload      string  `json:"payload,omitempty" doc:"Left out for asynq: the server reads the task from Redis."`
	Queue        string  `json:"queue,omitempty" doc:"This and the next three are read from a Sidekiq payload if left out."`
	Class        string  `json:"class,omitempty"`
	Tenant       string  `json:"tenant,omitempty"`
	JID          string  `json:"jid,omitempty"`
	LeaseSeconds float64 `json:"lease_seconds,omitempty" minimum:"0" maximum:"86400" doc:"How long a slot lasts unless renewed; 30 if left out."`
	Token        string  `json:"token,omitempty" maxLength:"128" doc:"An offer repeated with the same token holds the job once."`
	Worker       string  `json:"worker,omitempty" maxLength:"512" doc:"The Sidekiq process's identity. No rule applies to a worker of a shell."`
}

// What can come of an offer.
const (
	VerdictRun     = "run"
	VerdictHeld    = "held"
	VerdictDropped = "dropped"
)

// JobVerdict answers an offer. Unless it says to run, the server has taken the job.
type JobVerdict struct {
	Verdict string `json:"verdict" enum:"run,held,dropped"`
	Rule    string `json:"rule,omitempty"`
	Action  string `json:"action,omitempty"`
	Lease   string `json:"lease,omitempty" doc:"A slot under a concurrency limit, to renew while the job runs and release after."`
}

// JobLeases names slots to renew or release.
type JobLeases struct {
	Leases       []string `json:"leases" maxItems:"10000"`
	LeaseSeconds float64  `json:"lease_seconds,omitempty" minimum:"0" maximum:"86400" doc:"30 if left out."`
}

// LostJobLeases lists the slots that had run out before they were renewed.
type LostJobLeases struct {
	Lost []string `json:"lost"`
}
