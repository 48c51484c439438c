// Package tenantkey finds the tenant in a Redis key, by a pattern such as
// "t:<tenant>:*".
package tenantkey

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

const (
	placeholder = "<tenant>"
	// maxName is the directory's limit. A key with a longer name has no tenant.
	maxName = 256
)

// A Pattern is plain text, the tenant's name, more plain text that ends the
// name, and then anything. The zero value finds no tenant in any key.
type Pattern struct{ before, after []byte }

// Parse reads a pattern. Its errors do not quote it.
func Parse(text string) (Pattern, error) {
	before, after, found := strings.Cut(text, placeholder)
	after, open := strings.CutSuffix(after, "*")
	switch {
	case !found || strings.Contains(after, placeholder):
		return Pattern{}, errors.New(`must hold <tenant> once, as in "t:<tenant>:*"`)
	case !open:
		return Pattern{}, errors.New(`must end in * for the rest of the key, as in "t:<tenant>:*"`)
	case after == "":
		return Pattern{}, errors.New(`needs text after <tenant> to show where the name ends, as in "t:<tenant>:*"`)
	case strings.ContainsAny(before+after, "*?"):
		return Pattern{}, errors.New(`takes no wildcard but the * at its end, as in "t:<tenant>:*"`)
	}
	return Pattern{[]byte(before), []byte(after)}, nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = Parse(string(text))
	return err
}

// IsZero reports whether p is the zero value.
func (p Pattern) IsZero() bool { return len(p.after) == 0 }

// String returns what Parse was given.
func (p Pattern) String() string {
	if p.IsZero() {
		return ""
	}
	return string(p.before) + placeholder + string(p.after) + "*"
}

// Split returns a key's tenant and what the pattern's * matched, both as parts
// of key. The tenant is nil if the key has none. It does not allocate.
func (p Pattern) Split(key []byte) (tenant, rest []byte) {
	key, ok := bytes.CutPrefix(key, p.before)
	if !ok {
		return nil, nil
	}
	end := bytes.Index(key[:min(len(key), maxName+len(p.after))], p.after)
	if end <= 0 {
		return nil, nil
	}
	return key[:end], key[end+len(p.after):]
}

// Check refuses a name that Split finds in no key.
func (p Pattern) Check(tenant string) error {
	switch found, _ := p.Split([]byte(p.Prefix(tenant))); {
	case p.IsZero():
		return errors.New(`tenants are not recognised in keys: set tenants.key, such as "t:<tenant>:*"`)
	case tenant == "":
		return errors.New("a tenant has no name")
	case len(tenant) > maxName:
		return fmt.Errorf("the tenant %.40q... is longer than the limit of %d bytes", tenant, maxName)
	case string(found) != tenant:
		return fmt.Errorf("no key can belong to the tenant %q, because in %s a name ends at the first %q",
			tenant, p, p.after)
	}
	return nil
}

// Prefix returns what the keys of a tenant that passes Check start with, and no others do.
func (p Pattern) Prefix(tenant string) string { return string(p.before) + tenant + string(p.after) }

// Glob returns the pattern with which SCAN finds just the keys of a tenant that passes Check.
func (p Pattern) Glob(tenant string) string { return glob.Quote(p.Prefix(tenant)) + "*" }
