package web

import (
	"context"
	"net/url"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Op describes an operation of the API. The route is a method and a path, such as "GET /v1/top".
func Op(route, id, summary string) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	return huma.Operation{OperationID: id, Method: method, Path: path, Summary: summary}
}

// Route serves an operation whose reply is a JSON body.
func Route[I, O any](r *Router, op huma.Operation, handler func(context.Context, *I) (O, error)) {
	huma.Register(r.API, op, func(ctx context.Context, in *I) (*Body[O], error) {
		out, err := handler(ctx, in)
		if err != nil {
			return nil, Problem(err)
		}
		return &Body[O]{out}, nil
	})
}

// Action serves an operation whose reply is empty.
func Action[I any](r *Router, op huma.Operation, handler func(context.Context, *I) error) {
	huma.Register(r.API, op, func(ctx context.Context, in *I) (*struct{}, error) {
		if err := handler(ctx, in); err != nil {
			return nil, Problem(err)
		}
		return &struct{}{}, nil
	})
}

// None is the input of an operation that takes none.
type None = struct{}

// Body is the input or output of an operation that has nothing but a body.
type Body[T any] struct{ Body T }

// ByID is the input of an operation on the path's {id}.
type ByID struct {
	ID string `path:"id"`
}

// Caller is embedded in the input of an operation that records who called it.
type Caller struct {
	Header string `header:"Heatsink-Actor" default:"api" doc:"Who is acting, percent-encoded, for the history. A named token overrules it."`
	Why    string `header:"Heatsink-Reason" maxLength:"12288" doc:"Why, percent-encoded, for the history."`
}

// Actor returns the caller's name.
func (c Caller) Actor() string { return unescape(c.Header) }

// Reason returns why the caller acts.
func (c Caller) Reason() string { return unescape(c.Why) }

// Did describes an act of the caller's for the history.
func (c Caller) Did(action, target string, count int64) apiv1.Event {
	return apiv1.Event{Action: action, Actor: c.Actor(), Reason: c.Reason(), Target: target, Count: count}
}

func unescape(header string) string {
	if text, err := url.PathUnescape(header); err == nil {
		return text
	}
	return header
}

// Change is a body, and who sent it.
type Change[T any] struct {
	Caller
	Body T
}

// ChangeByID is an {id}, and who acts on it.
type ChangeByID struct {
	Caller
	ByID
}
