package apiv1

import (
	"maps"
	"strconv"
	"time"
)

// KindCancel is the kind that cancels a store's statements. Its params are those of [CancelRule.Request].
const KindCancel = "cancel"

// CancelRule cancels the statements of a store that match all of its fields, once they are past an age.
// It also ends a matching transaction that has been idle for that long, and blocks others.
type CancelRule struct {
	Store        string  `json:"store"`
	Job          string  `json:"job,omitempty" doc:"A name, or a pattern with *, ? and [a-z]."`
	Tenant       string  `json:"tenant,omitempty"`
	Query        string  `json:"query,omitempty" doc:"A query's ID."`
	Idle         bool    `json:"idle,omitempty" doc:"Only ends idle transactions that block others, and cancels no statement."`
	Loops        bool    `json:"loops,omitempty" doc:"Counts a loop of quick statements as one."`
	All          bool    `json:"all,omitempty" doc:"Confirms a rule that matches every statement."`
	AfterSeconds float64 `json:"after_seconds,omitempty" minimum:"0" maximum:"86400" doc:"5 if left out."`
}

// Request returns the request for the rule, which replaces any that differs only in its age.
func (r CancelRule) Request() InterventionRequest {
	params := map[string]string{"store": r.Store, "job": r.Job, "tenant": r.Tenant, "query": r.Query}
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	target := r.Store
	for _, name := range []string{"job", "tenant", "query"} {
		if value, given := params[name]; given {
			target += " " + name + "=" + strconv.Quote(value)
		}
	}
	if r.Idle {
		target, params["idle"] = target+" idle", "true"
	}
	if r.Loops {
		target, params["loops"] = target+" loops", "true"
	}
	if r.All {
		params["all"] = "true"
	}
	if r.AfterSeconds != 0 {
		params["after"] = time.Duration(r.AfterSeconds * float64(time.Second)).String()
	}
	return InterventionRequest{Kind: KindCancel, Target: target, Params: params}
}
