package web

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
)

// Statuses gives the errors of one package their HTTP statuses.
type Statuses map[error]int

// Of returns err with its status if it has one here, and otherwise unchanged.
func (s Statuses) Of(err error) error {
	for known, status := range s {
		if errors.Is(err, known) {
			return huma.NewError(status, err.Error())
		}
	}
	return err
}

// Problem gives any error a status. It knows those of the state and of interventions, which every feature meets.
func Problem(err error) huma.StatusError {
	err = Statuses{
		intervention.ErrInvalid:  http.StatusUnprocessableEntity,
		intervention.ErrNotFound: http.StatusNotFound,
		state.ErrUnavailable:     http.StatusServiceUnavailable,
	}.Of(err)
	if known, ok := errors.AsType[huma.StatusError](err); ok {
		return known
	}
	return huma.Error500InternalServerError(err.Error())
}

// WriteProblem answers a request outside the API as the API would.
func WriteProblem(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(apiv1.Problem{Title: http.StatusText(status), Status: status, Detail: detail})
}
