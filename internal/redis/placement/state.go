package placement

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/redis/twemproxy"
	"github.com/heatsink/heatsink/shard"
)

// The keys that Heatsink keeps in database 0 of a shard. The last two go when a move ends.
const (
	// SignpostKey is a hash with the newest State that the shard has been told of.
	// Its stored name has another word, and must stay.
	SignpostKey = "heatsink:fence"
	// GuestsKey is a hash of the nodes that could not enrol in the shared state.
	GuestsKey = SignpostKey + ":guests"
	// AcksKey is a hash with the revision that each node has come to.
	AcksKey = SignpostKey + ":acks"
	// WrittenKey is a set of the keys that nodes have written, where Redis will not track them.
	WrittenKey = SignpostKey + ":written"
)

// IsSignpostKey reports whether a key is one of the above.
func IsSignpostKey(key []byte) bool {
	rest, ok := bytes.CutPrefix(key, []byte(SignpostKey))
	return ok && (len(rest) == 0 || string(key) == GuestsKey || string(key) == AcksKey || string(key) == WrittenKey)
}

// IsOwnKey reports whether a key is Heatsink's, such as a signpost or a lease. No layout places those.
func IsOwnKey(key []byte) bool { return bytes.HasPrefix(key, []byte("heatsink:")) }

// A Phase is what nodes must do about a move.
type Phase string

const (
	// Settled means that no move is under way.
	Settled Phase = ""
	// Copying means that keys are served where they were, and copied.
	Copying Phase = "copying"
	// Ready is Copying with a hold about to come, so that nodes look out for it.
	Ready Phase = "ready"
	// Holding means that nobody may use the keys that move.
	Holding Phase = "holding"
	// Clearing means that the copies which lost are being deleted.
	Clearing Phase = "clearing"
)

// A Revision orders States. Its high part, the term, rises with each write to
// the shared state. Its low part counts the steps that a term's mover has taken
// since, of which only the shards know.
type Revision int64

const stepBits = 20

// First is the revision of the placement that shards are given before any move.
const First Revision = 1

// Term returns the high part.
func (r Revision) Term() int64 { return int64(r) >> stepBits }

// NextTerm returns the first revision of the next term.
func (r Revision) NextTerm() Revision { return Revision((r.Term() + 1) << stepBits) }

// A State is all that a node needs to route keys. Wherever it learns of one with
// a higher revision, it takes that. It never changes once it is in use.
type State struct {
	Revision Revision `json:"revision"`
	// Switches counts the times that Layout has changed.
	Switches int `json:"switches"`
	// Layout says where keys are served.
	Layout *Layout `json:"layout"`

	// The rest is set during a move.
	Phase  Phase  `json:"phase,omitempty"`
	Move   string `json:"move,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Copies says where the copies are: the new ones, or if Switched the old ones.
	Copies   *Layout `json:"copies,omitempty"`
	Switched bool    `json:"switched,omitempty"`
	// Journal has nodes report the keys that they write.
	Journal bool `json:"journal,omitempty"`
	// Arrival is set once the move has switched.
	Arrival *Arrival `json:"arrival,omitempty"`
}

// An Arrival tells a target that has its keys from one that has come back without them.
type Arrival struct {
	// Mark was written to each target's signpost after its last key.
	Mark string `json:"mark"`
	// Runs has each target's run_id at the switch.
	Runs map[string]string `json:"runs"`
}

// Awaits reports whether the shard has been given keys whose old copies are still kept.
func (s *State) Awaits(shard string) bool { return s.Arrival != nil && s.Arrival.Runs[shard] != "" }

// Moves reports whether the move that is under way covers a key.
func (s *State) Moves(key []byte) bool {
	return s.Phase != Settled && s.Layout.Owner(key) != s.Copies.Owner(key)
}

// Change returns the way from where keys are served to where their copies are.
func (s *State) Change() Change { return Change{From: s.Layout, To: s.Copies, Tenant: s.Tenant} }

// BeforeSwitch reports whether a move is under way that may yet switch.
func (s *State) BeforeSwitch() bool { return s.Phase != Settled && s.Phase != Clearing }

// Closing reports whether a switch is at hand.
func (s *State) Closing() bool { return s.Phase == Ready || s.Phase == Holding }

// Holds reports whether requests for a key must wait.
func (s *State) Holds(key []byte) bool { return s.Phase == Holding && s.Moves(key) }

// Hides reports whether a key that is found on a shard is not a client's to see.
func (s *State) Hides(on string, key []byte) bool {
	return IsSignpostKey(key) || s.Phase != Settled && s.Change().Reverse().Leaves(on, key) != ""
}

// formatVersion 2 is written only for a ring or its tag, which an older node would ignore.
const formatVersion = 2

type storedState struct {
	Version int `json:"version"`
	*State
}

// Encode returns the stored form.
func (s *State) Encode() []byte {
	version := 1
	for _, l := range []*Layout{s.Layout, s.Copies} {
		if l != nil && (l.Ring != nil || l.Tag != "") {
			version = formatVersion
		}
	}
	data, _ := json.Marshal(storedState{version, s}) // It holds nothing that can fail.
	return data
}

// Parse reads what Encode wrote.
func Parse(data []byte) (*State, error) {
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version > formatVersion {
		return nil, fmt.Errorf("the placement has version %d, and this program reads up to %d; upgrade it",
			head.Version, formatVersion)
	}
	s := new(State)
	switch err := json.Unmarshal(data, s); {
	case err != nil:
		return nil, fmt.Errorf("reading the placement: %w", err)
	case head.Version < 1 || s.Layout == nil || (s.Phase == Settled) != (s.Copies == nil):
		return nil, errors.New("the placement is incomplete")
	}
	return s, nil
}

type storedLayout struct {
	Slots   json.RawMessage   `json:"slots"`
	Pattern string            `json:"pattern,omitempty"`
	Tenants map[string]string `json:"tenants,omitempty"`
	Ring    *twemproxy.Ring   `json:"twemproxy,omitempty"`
	Tag     twemproxy.Tag     `json:"hash_tag,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (l *Layout) MarshalJSON() ([]byte, error) {
	slots, err := l.Slots.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return json.Marshal(storedLayout{slots, l.Pattern.String(), l.Tenants, l.Ring, l.Tag})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Layout) UnmarshalJSON(data []byte) (err error) {
	var stored storedLayout
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	l.Tenants, l.Ring, l.Tag = stored.Tenants, stored.Ring, stored.Tag
	if stored.Pattern != "" || len(stored.Tenants) > 0 {
		if err := l.Pattern.UnmarshalText([]byte(stored.Pattern)); err != nil {
			return fmt.Errorf("the tenant pattern %w", err)
		}
	}
	l.Slots, err = shard.ParseMap(stored.Slots)
	return err
}
