package web

import (
	"context"
	"net/url"
	"strings"

	"github.com/danielgtaylor/huma/v2"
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
	Header string `header:"Heatsink-Actor" default:"api" doc:"Who is acting, percent-encoded, for the history."`
}

// Actor returns the caller's name.
func (c Caller) Actor() string {
	if name, err := url.PathUnescape(c.Header); err == nil {
		return name
	}
	return c.Header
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
