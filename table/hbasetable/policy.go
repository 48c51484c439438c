package hbasetable

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/hfile"
)

// policy is what a family's settings hide. Times are in milliseconds.
type policy struct {
	now    int64
	oldest int64 // a column's newest value is hidden if it is older
}

// readPolicy refuses settings under which the files alone would give a wrong answer.
func readPolicy(table *pb.TableSchema, family string, now time.Time) (policy, error) {
	p := policy{now: now.UnixMilli(), oldest: math.MinInt64}
	i := slices.IndexFunc(table.ColumnFamilies, func(f *pb.ColumnFamilySchema) bool { return string(f.Name) == family })
	if i < 0 {
		return p, fmt.Errorf("its manifest has files of family %q, which its table lacks", family)
	}
	setting := func(name string) string { return attribute(table.ColumnFamilies[i].Attributes, name) }
	for _, name := range []string{"IS_MOB", "NEW_VERSION_BEHAVIOR"} {
		if strings.EqualFold(setting(name), "true") {
			return p, fmt.Errorf("family %q has %s set, which is not supported", family, name)
		}
	}
	if setting("ENCRYPTION") != "" {
		return p, fmt.Errorf("family %q has ENCRYPTION set, which is not supported", family)
	}
	const forever = math.MaxInt32
	ttl, ttlErr := strconv.ParseInt(cmp.Or(setting("TTL"), strconv.Itoa(forever)), 10, 32)
	kept, keptErr := strconv.Atoi(cmp.Or(setting("MIN_VERSIONS"), "0"))
	if err := errors.Join(ttlErr, keptErr); err != nil {
		return p, fmt.Errorf("the TTL or MIN_VERSIONS of family %q: %w", family, err)
	}
	if ttl != forever && ttl != -1 && kept == 0 {
		p.oldest = p.now - 1000*ttl
	}
	return p, nil
}

// tagsExpired reports whether a cell has a TTL of its own that has passed.
func (p policy) tagsExpired(c *hfile.Cell) (bool, error) {
	if len(c.Tags) == 0 {
		return false, nil
	}
	return p.readTags(c)
}

// readTags goes through tags, each a length (2), a type (1) and a value.
func (p policy) readTags(c *hfile.Cell) (expired bool, err error) {
	const visibilityTag, mobTag, ttlTag = 2, 5, 8
	for tags := c.Tags; len(tags) > 0; {
		if len(tags) < 3 || binary.BigEndian.Uint16(tags) == 0 || int(binary.BigEndian.Uint16(tags)) > len(tags)-2 {
			return false, fmt.Errorf("%w: a cell's tags do not parse", hfile.ErrCorrupt)
		}
		end := 2 + int(binary.BigEndian.Uint16(tags))
		switch kind, value := tags[2], tags[3:end]; {
		case kind == visibilityTag:
			return false, errors.New("cells with visibility labels are not supported")
		case kind == mobTag:
			return false, errors.New("cells stored as MOB are not supported")
		case kind == ttlTag && len(value) == 8:
			expired = c.Timestamp+int64(binary.BigEndian.Uint64(value)) < p.now
		}
		tags = tags[end:]
	}
	return expired, nil
}
