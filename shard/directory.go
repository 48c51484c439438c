package shard

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxTenant is the most bytes in a tenant's name.
const maxTenant = 256

// Home says where a tenant lives. Either part may be empty.
type Home struct {
	// Shell is the cell that serves the tenant.
	Shell string `json:"shell,omitempty"`
	// Store is the database that holds its rows, as the throttler names it.
	Store string `json:"store,omitempty"`
}

// Directory gives tenants their homes. Names are compared exactly, as text:
// "acme" is not "acme2", "007" is not "7", and "*" is no pattern.
//
// It never changes once made, and is safe for concurrent use. The zero value is empty.
type Directory struct{ homes map[string]Home }

// NewDirectory copies homes, leaving out the empty ones. Every name must pass [CheckTenant].
func NewDirectory(homes map[string]Home) (*Directory, error) {
	d := &Directory{homes: make(map[string]Home, len(homes))}
	for tenant, home := range homes {
		if err := CheckTenant(tenant); err != nil {
			return nil, fmt.Errorf("shard: %w", err)
		}
		if home != (Home{}) {
			d.homes[tenant] = home
		}
	}
	return d, nil
}

// CheckTenant refuses a name that would not match what its author sees: one that
// is empty, has a space at either end, or holds a character that does not show.
// A name is at most 256 bytes of UTF-8.
func CheckTenant(name string) error {
	switch {
	case name == "":
		return errors.New("a tenant has no name")
	case len(name) > maxTenant:
		return fmt.Errorf("the tenant %.40q... is longer than the limit of %d bytes", name, maxTenant)
	case !utf8.ValidString(name):
		return fmt.Errorf("the tenant %q is not UTF-8", name)
	case strings.TrimSpace(name) != name:
		return fmt.Errorf("the tenant %q starts or ends with a space", name)
	case strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }):
		return fmt.Errorf("the tenant %q holds a character that does not show", name)
	}
	return nil
}

// Lookup returns a tenant's home, and whether it has one.
func (d *Directory) Lookup(tenant string) (Home, bool) {
	home, ok := d.homes[tenant]
	return home, ok
}

// Len returns the number of tenants.
func (d *Directory) Len() int { return len(d.homes) }

// All yields every tenant and its home, in the order of their names.
func (d *Directory) All() iter.Seq2[string, Home] {
	return func(yield func(string, Home) bool) {
		for _, tenant := range slices.Sorted(maps.Keys(d.homes)) {
			if !yield(tenant, d.homes[tenant]) {
				return
			}
		}
	}
}
