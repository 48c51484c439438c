package apiv1

import "time"

// The kinds of intervention on hot keys.
const (
	KindPin     = "pin"     // the target is a key, written as by EscapeKey
	KindExclude = "exclude" // the target is a Redis glob
	KindBypass  = "bypass"  // there is no target
)

// Intervention is something that a person or Heatsink does to traffic.
type Intervention struct {
	ID        string            `json:"id"`
	Kind      string            `json:"kind" example:"pin"`
	Target    string            `json:"target" doc:"What it acts on; the kind decides whether that is a key, a pattern or a name."`
	Params    map[string]string `json:"params,omitempty" doc:"Settings particular to the kind."`
	Actor     string            `json:"actor" doc:"Who made it: a token's name, or else their own account."`
	Reason    string            `json:"reason"`
	Incident  string            `json:"incident,omitempty" doc:"The ID of the incident that it was made for."`
	CreatedAt time.Time         `json:"created_at"`
	ExpiresAt time.Time         `json:"expires_at,omitzero" required:"false" doc:"Absent if it lasts until undone."`
	Caveats   []string          `json:"caveats,omitempty" doc:"What a job rule does not reach. Only in the reply that makes it."`
	Replaces  []Intervention    `json:"replaces,omitempty" doc:"What it has replaced, latest first. When it expires, the first whose time has not run out returns."`
}

// InterventionRequest asks for an intervention. It replaces any that has the same kind and target.
type InterventionRequest struct {
	Kind       string            `json:"kind" example:"pin"`
	Target     string            `json:"target,omitempty"`
	Params     map[string]string `json:"params,omitempty"`
	Reason     string            `json:"reason,omitempty"`
	Incident   string            `json:"incident,omitempty" maxLength:"64" doc:"An incident's ID. A reason such as 'incident k3x7q2ma' sets it too."`
	ForSeconds float64           `json:"for_seconds,omitempty" minimum:"0" maximum:"315360000" doc:"Leave out to last until undone."`
}

// Interventions lists what is in force, oldest first.
type Interventions struct {
	Interventions []Intervention `json:"interventions"`
}
