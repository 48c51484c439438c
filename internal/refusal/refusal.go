// Package refusal makes errors that callers tell apart by their kind, which adds nothing to their text.
package refusal

import "fmt"

// A Kind is a sentinel error that others can match.
type Kind string //nolint:errname // it names a class of errors

func (k Kind) Error() string { return string(k) }

// Errorf returns an error that matches the kind, and nothing else.
func (k Kind) Errorf(format string, args ...any) error { return k.Of(fmt.Errorf(format, args...)) }

// Of is Errorf with the text of err, which must not be nil.
func (k Kind) Of(err error) error { return kindError{err, k} }

type kindError struct {
	error
	kind Kind
}

func (e kindError) Unwrap() error { return e.kind }
