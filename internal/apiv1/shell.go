package apiv1

// Shells is each shell's load against its capacity, and what to do about it.
type Shells struct {
	Shells     []Shell     `json:"shells"`
	NewTenants string      `json:"new_tenants" doc:"The shell with the most room. Empty if none has any."`
	Moves      []ShellMove `json:"moves" doc:"Suggestions that would relieve the full shells."`
	Notices    []string    `json:"notices" doc:"What the operator should know."`
}

// Shell is an isolated cell.
type Shell struct {
	Name     string   `json:"name"`
	Shards   []string `json:"shards"`
	Jobs     bool     `json:"jobs" doc:"Whether it has a Redis of its own for jobs."`
	Tenants  int      `json:"tenants" doc:"How many the directory gives it."`
	Load     float64  `json:"requests_per_minute" doc:"At the pace of the last ten seconds."`
	Capacity float64  `json:"capacity_per_minute"`
	Full     bool     `json:"full"`
}

// ShellMove suggests another shell for a tenant.
type ShellMove struct {
	Tenant string  `json:"tenant"`
	From   string  `json:"from"`
	To     string  `json:"to"`
	Shard  string  `json:"shard,omitempty" doc:"The least busy shard of the new shell, for the tenant's keys."`
	Load   float64 `json:"requests_per_minute"`
}
