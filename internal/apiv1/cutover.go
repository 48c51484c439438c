package apiv1

import "time"

// CutoverRequest asks for a tenant's jobs to be parked and its writes held.
type CutoverRequest struct {
	Tenant       string  `json:"tenant"`
	To           string  `json:"to" minLength:"1" doc:"The store that is to hold its rows."`
	From         string  `json:"from,omitempty" doc:"The store that holds them now. Needed if the directory does not say."`
	LeaseSeconds float64 `json:"lease_seconds,omitempty" minimum:"1" maximum:"300" doc:"How long the cutover lasts unless renewed; 15 if left out."`
}

// Cutover is a tenant on its way to another store.
type Cutover struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"tenant"`
	From      string    `json:"from"`
	To        string    `json:"to"`
	Actor     string    `json:"actor"`
	StartedAt time.Time `json:"started_at"`
}

// Cutovers lists those under way.
type Cutovers struct {
	Cutovers []Cutover `json:"cutovers"`
}

// CutoverRenewal extends a cutover's lease.
type CutoverRenewal struct {
	ForgetSilent bool `json:"forget_silent,omitempty" doc:"Vouches that the apps which have not answered are gone for good."`
}

// CutoverStatus says which apps stand in a cutover's way, by their names. If none does, it is safe to copy.
type CutoverStatus struct {
	Held    bool     `json:"held" doc:"Every app holds the tenant's writes, and has none in flight."`
	Apps    int      `json:"apps" doc:"How many follow the directory."`
	Silent  []string `json:"silent" doc:"They have not answered, and may be writing."`
	Writing []string `json:"writing" doc:"They hold new writes, and wait for earlier ones to end."`
	Notices []string `json:"notices,omitempty" doc:"Which of the tenant's jobs cannot be parked."`
}

// Follower is what an app that follows the directory has.
type Follower struct {
	Name    string    `json:"name" maxLength:"256"`
	Version string    `json:"version,omitempty" maxLength:"64" doc:"Of its directory. Leave out at first."`
	Holds   []HoldAck `json:"holds,omitempty" maxItems:"100"`
}

// HoldAck promises that an app starts no write for a cutover's tenant until it is told that the cutover is over.
type HoldAck struct {
	ID      string `json:"id" maxLength:"64"`
	Writing bool   `json:"writing,omitempty" doc:"Earlier writes have yet to end."`
	Refusal string `json:"refusal,omitempty" maxLength:"2048" doc:"Why the app could not follow the tenant."`
}

// FollowerUpdate brings a follower up to date.
type FollowerUpdate struct {
	Changed  bool      `json:"changed" doc:"If false, the follower keeps what it has."`
	Version  string    `json:"version,omitempty"`
	Whole    bool      `json:"whole,omitempty" doc:"Tenants is the whole directory, and not the changes to it."`
	Tenants  []Tenant  `json:"tenants,omitempty"`
	Cutovers []Cutover `json:"cutovers,omitempty" doc:"All whose tenants' writes are to be held."`
}
