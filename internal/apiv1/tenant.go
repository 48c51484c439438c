package apiv1

// Tenant is one entry of the tenant directory.
type Tenant struct {
	Tenant string `json:"tenant"`
	Shell  string `json:"shell,omitempty"`
	Store  string `json:"store,omitempty"`
}

// Directory lists the tenants that have a home, by name.
type Directory struct {
	Tenants []Tenant `json:"tenants"`
}

// Assignment changes a tenant's home.
type Assignment struct {
	Tenant string  `json:"tenant"`
	Shell  *string `json:"shell,omitempty" doc:"Leave out to keep what the tenant has; empty to give it none."`
	Store  *string `json:"store,omitempty" doc:"Leave out to keep what the tenant has; empty to give it none."`
	Line   int     `json:"line,omitempty" doc:"Where it stands in a file, for a refusal to name."`
}

// Assignments changes the directory. If one is refused, none is made.
type Assignments struct {
	Tenants []Assignment `json:"tenants"`
}

// Assigned counts tenants by what Assignments did to them.
type Assigned struct {
	Added     int `json:"added"`
	Changed   int `json:"changed"`
	Removed   int `json:"removed"`
	Unchanged int `json:"unchanged"`
	// Warning says where the tenants' jobs would wait with no worker to run them.
	Warning string `json:"warning,omitempty"`
}
