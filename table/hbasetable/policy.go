package hbasetable

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/internal/fields"
	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// policy is what a family's settings hide. Times are in milliseconds.
type policy struct {
	now int64
	ttl int64 // 0 for none
	// Of a column's newest values, this many are read, and the TTL spares this many.
	versions, spared int
}

// readPolicy refuses settings under which the files alone would give a wrong answer.
func readPolicy(s *schema, family string, now time.Time) (policy, error) {
	families := s.descriptor.ColumnFamilies
	i := slices.IndexFunc(families, func(f *pb.ColumnFamilySchema) bool { return string(f.Name) == family })
	if i < 0 {
		return policy{}, fmt.Errorf("its manifest has files of family %q, which its table lacks", family)
	}
	for _, name := range []string{"IS_MOB", "NEW_VERSION_BEHAVIOR"} {
		if strings.EqualFold(attribute(families[i].Attributes, name), "true") {
			return policy{}, fmt.Errorf("family %q has %s set, which is not supported", family, name)
		}
	}
	if attribute(families[i].Attributes, "ENCRYPTION") != "" {
		return policy{}, fmt.Errorf("family %q has ENCRYPTION set, which is not supported", family)
	}
	spared, err := number(families[i], "MIN_VERSIONS", 0)
	f := s.Family(family)
	return policy{now: now.UnixMilli(), ttl: f.TTL.Milliseconds(), versions: f.Versions, spared: spared}, err
}

// familyExpiry returns when the family's TTL ends a value that has newer ones above it.
func (p policy) familyExpiry(c *hfile.Cell, newer int) int64 {
	if p.ttl == 0 || newer < p.spared {
		return engine.Never
	}
	return after(c.Timestamp, p.ttl)
}

func after(timestamp, ttl int64) int64 { return min(timestamp, engine.Never-max(ttl, 0)) + ttl }

// ownExpiry returns when a cell's own TTL ends it. Each tag is a length (2), a type (1) and a value.
func ownExpiry(c *hfile.Cell) (expires int64, err error) {
	const visibilityTag, mobTag, ttlTag = 2, 5, 8
	expires = engine.Never
	for tags := (fields.Reader{Rest: c.Tags}); len(tags.Rest) > 0; {
		tag := tags.Sized(2)
		if len(tag) == 0 {
			return 0, fmt.Errorf("%w: a cell's tags do not parse", hfile.ErrCorrupt)
		}
		switch kind, value := tag[0], tag[1:]; {
		case kind == visibilityTag:
			return 0, errors.New("cells with visibility labels are not supported")
		case kind == mobTag:
			return 0, errors.New("cells stored as MOB are not supported")
		case kind == ttlTag && len(value) == 8:
			expires = after(c.Timestamp, int64(binary.BigEndian.Uint64(value)))
		}
	}
	return expires, nil
}
