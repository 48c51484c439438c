package client

import (
	"errors"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/backend"
)

// A ServerError is an error reply from Redis.
type ServerError struct {
	Server, Command string
	// Text is the reply, as in "NOSCRIPT No matching script".
	Text string
}

func (e *ServerError) Error() string { return e.Server + ": " + e.Text }

// Code returns the first word of the reply, such as NOPERM, OOM or ERR.
func (e *ServerError) Code() string {
	code, _, _ := strings.Cut(e.Text, " ")
	return code
}

// Passing reports whether the server is only occupied, and may take the command in a moment.
func (e *ServerError) Passing() bool { return HasCode(e, "LOADING", "BUSY") }

// HasCode reports whether err is a ServerError with one of the codes.
func HasCode(err error, codes ...string) bool {
	e, is := errors.AsType[*ServerError](err)
	return is && slices.Contains(codes, e.Code())
}

// A LinkError is a command that got no reply from Redis.
type LinkError struct {
	Server string
	// MayHaveRun is false if the command had no effect and never will.
	MayHaveRun bool
	Err        error
}

func (e *LinkError) Error() string { return e.Server + ": " + e.Err.Error() }
func (e *LinkError) Unwrap() error { return e.Err }

// unanswered takes the reason out of the reply that a proxy's client would have got.
func unanswered(server string, r *backend.Request) error {
	why := string(r.Reply.Bytes())
	if rest, ours := strings.CutPrefix(why, "ERR heatsink: shard "); ours {
		_, rest, _ = strings.Cut(rest, " ") // The shard's name may mean nothing to the reader.
		rest, _, _ = strings.Cut(rest, "; the command")
		why = "it " + rest
	}
	return &LinkError{Server: server, MayHaveRun: r.Outcome == backend.Unknown, Err: errors.New(why)}
}
