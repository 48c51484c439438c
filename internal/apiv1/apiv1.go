// Package apiv1 holds the types that cross the wire under /v1. It imports only
// the standard library. Struct tags other than json feed the OpenAPI document.
//
// Fields are only ever added. Lengths of time are seconds, in fields that say so.
package apiv1

// These headers say who makes a request and why, percent-encoded, for the history.
const (
	ActorHeader  = "Heatsink-Actor"
	ReasonHeader = "Heatsink-Reason"
)

// Problem is the body of every error, as RFC 9457 defines it.
type Problem struct {
	Title  string          `json:"title"`
	Status int             `json:"status"`
	Detail string          `json:"detail,omitempty"`
	Errors []ProblemDetail `json:"errors,omitempty"`
}

// ProblemDetail is one mistake in a request.
type ProblemDetail struct {
	Message  string `json:"message"`
	Location string `json:"location,omitempty"`
}
