package shield

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/heatsink/heatsink/heat"
)

const (
	maxLifetime  = 30 * 24 * time.Hour
	maxThreshold = 1e9
)

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,64}$`)

// Options configure a [Shield]. The zero value guards one process.
type Options struct {
	// Name tells this Shield from others: in reports, among Peers and in a Tier,
	// the last two of which need one. It is up to 64 letters, digits and _ . -
	Name string

	// Threshold is the Gets a second in this process that make a key hot. The
	// default is 100. At 1, a key is hot from its first Get. At most 1,024 keys
	// are hot, and none of over 1,024 bytes.
	Threshold float64
	// TTL is how long a hot key's value, or its absence, is kept in the process.
	// The default is one second. If it is negative, nothing is kept.
	TTL time.Duration
	// Stale is how long past its TTL an answer may be served while the loader
	// fails, or to a caller whose context ends first. The default is not at all.
	Stale time.Duration
	// Timeout limits one call of the loader. The default is five seconds.
	Timeout time.Duration

	// Peers, if set, has each key loaded by one instance of the fleet.
	Peers *Peers
	// Tier, if set, is asked before the loader, for hot keys and others alike.
	Tier Tier
	// Marshal and Unmarshal carry values to Peers and the Tier. The default is
	// encoding/json. A value that it would change, such as one with unexported fields
	// or a string that is not UTF-8, is not shared: each instance loads it, and
	// [Shield.Unshared] counts that. New refuses a type that would always arrive empty.
	Marshal   func(value any) ([]byte, error)
	Unmarshal func(data []byte, pointer any) error

	// Report is given the busiest keys and what was saved. Give it the root
	// package's client, and `heatsink top` shows them.
	Report heat.Reporter
}

func (o Options) withDefaults() Options {
	o.Threshold = cmp.Or(o.Threshold, 100)
	o.TTL = max(cmp.Or(o.TTL, time.Second), 0)
	o.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	if o.Marshal == nil && o.Unmarshal == nil {
		o.Marshal, o.Unmarshal = json.Marshal, json.Unmarshal
	}
	return o
}

func (o Options) check() error {
	var problems []error
	bad := func(format string, args ...any) { problems = append(problems, fmt.Errorf("shield: "+format, args...)) }
	if !validName.MatchString(o.Name) {
		bad("Name must be up to 64 letters, digits and _ . -, not %.80q", o.Name)
	}
	if o.Name == "" && (o.Peers != nil || o.Tier != nil) {
		bad("Peers and Tier need a Name")
	}
	if !(o.Threshold > 0 && o.Threshold <= maxThreshold) {
		bad("Threshold must be above 0 and at most a billion, not %v", o.Threshold)
	}
	// A bare number, meant as seconds, is nanoseconds.
	if o.TTL > 0 && o.TTL < time.Millisecond || o.TTL > maxLifetime {
		bad("TTL must be from 1ms to 30 days, or negative to keep nothing, not %v", o.TTL)
	}
	if o.Stale != 0 && o.Stale < time.Millisecond || o.Stale > maxLifetime {
		bad("Stale must be from 1ms to 30 days, not %v", o.Stale)
	}
	if o.Stale > 0 && o.TTL == 0 {
		bad("Stale needs answers to be kept, but TTL is negative")
	}
	if o.Timeout < time.Millisecond || o.Timeout > maxLifetime {
		bad("Timeout must be from 1ms to 30 days, not %v", o.Timeout)
	}
	if o.Marshal == nil || o.Unmarshal == nil {
		bad("give both Marshal and Unmarshal, or neither")
	}
	return errors.Join(problems...)
}
