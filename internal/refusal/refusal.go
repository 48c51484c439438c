// Package refusal makes errors that callers tell apart by their kind, which adds nothing to their text.
package refusal

import (
	"cmp"
	"fmt"
	"strings"
)

// A Kind is a sentinel error that others can match. Two with the same text are the same kind.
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

// NoSuch refuses a name that is not among those configured, and lists them.
func NoSuch(what, name string, names []string) error {
	return fmt.Errorf("there is no %s %.100q; this server has %.300s",
		what, name, cmp.Or(strings.Join(names, ", "), "none configured"))
}
