package shard

import "context"

// Source is where a [Fleet] gets its directory, and learns of cutovers. The root
// package's client is one; only another kind of Source needs the types below it.
type Source interface {
	// Follow registers the follower, and waits a while for it to be out of date.
	// The update is nil if it is not.
	Follow(ctx context.Context, f Follower) (*Update, error)
	// Unfollow removes a follower that will write no more.
	Unfollow(ctx context.Context, id string) error
}

// Follower is what a Fleet tells its Source.
type Follower struct {
	// ID is unique, and Name is for people.
	ID, Name string
	// Version is that of the last Update, and Acks answer its Holds, in their order.
	Version string
	Acks    []Ack
}

// Update is a later state of the directory than any that its follower has had.
type Update struct {
	Version string
	// Homes is the directory if Whole is set. Otherwise it is the changes, with
	// an empty Home for a tenant that has gone.
	Homes map[string]Home
	Whole bool
	// Holds are all that are in force.
	Holds []Hold
}

// Hold stops a Tenant's writes while its rows are copied From one store To another.
type Hold struct{ ID, Tenant, From, To string }

// Ack promises that no write starts under a Hold, until an Update lacks it.
type Ack struct {
	ID string
	// Writing means that earlier writes have yet to end.
	Writing bool
	// Refusal says why the follower could not follow the tenant, if so.
	Refusal string
}
