package apiv1

import "time"

// MachineLease is the sole right to stamp IDs with a machine ID and a time in [From, Until).
type MachineLease struct {
	Pool    string    `json:"pool" pattern:"^[A-Za-z0-9_.-]{1,64}$" patternDescription:"1 to 64 letters, digits, '_', '.' and '-'"`
	Machine int       `json:"machine" minimum:"0" maximum:"65535"`
	From    time.Time `json:"from" doc:"The earliest time that an ID may carry."`
	Until   time.Time `json:"until" doc:"IDs must carry an earlier time. In a release, the time from which nothing was stamped."`
	Token   string    `json:"token" minLength:"1" maxLength:"64" doc:"Names the holder."`
}

// MachineLeaseRequest asks for a machine ID, or for more time on one.
type MachineLeaseRequest struct {
	Pool     string    `json:"pool" example:"default" pattern:"^[A-Za-z0-9_.-]{1,64}$" patternDescription:"1 to 64 letters, digits, '_', '.' and '-'" doc:"IDs are unique within a pool."`
	Machines int       `json:"machines" example:"1024" minimum:"1" maximum:"65536" doc:"How many machine IDs the layout has room for."`
	From     time.Time `json:"from" doc:"The earliest time that the caller still wants to stamp, usually now."`
	Machine  int       `json:"machine,omitempty" minimum:"0" maximum:"65535" doc:"With token, the lease to extend. If it has been lost, another is granted."`
	Token    string    `json:"token,omitempty" maxLength:"64"`
}
