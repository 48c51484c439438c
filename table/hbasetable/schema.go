package hbasetable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/engine"
)

const (
	// recordKey is the table attribute that holds a record, and so travels with snapshots and clones.
	recordKey     = "heatsink"
	recordVersion = 1
)

// record is what Heatsink stores with a table, as JSON.
type record struct {
	Version int    `json:"version"`
	Salt    string `json:"salt"`
	// HomeFamily holds the columns that name none.
	HomeFamily string `json:"family"`
	// Named is whether a user named the families, so that "family:name" works even if there is only one.
	Named bool `json:"adopted,omitempty"`
	// Root is hbase.rootdir. The master does not tell it, and a snapshot scan must not ask a region server.
	Root string `json:"root,omitempty"`
}

// mark stores r in descriptor, with a salt and the cluster's root directory.
func (d *db) mark(ctx context.Context, descriptor *pb.TableSchema, r record, salt string) error {
	root, err := d.askRoot(ctx)
	if err != nil {
		return err
	}
	r.Version, r.Salt, r.Root = recordVersion, salt, root
	value, err := json.Marshal(r)
	old := func(a *pb.BytesBytesPair) bool { return string(a.First) == recordKey }
	descriptor.Attributes = append(slices.DeleteFunc(descriptor.Attributes, old),
		&pb.BytesBytesPair{First: []byte(recordKey), Second: value})
	return err
}

func attribute(attributes []*pb.BytesBytesPair, key string) string {
	for _, a := range attributes {
		if string(a.First) == key {
			return string(a.Second)
		}
	}
	return ""
}

// schema is a table's descriptor, and what Heatsink reads from it.
type schema struct {
	record
	engine.Schema
	descriptor *pb.TableSchema
}

func newSchema(descriptor *pb.TableSchema) (*schema, error) {
	s := &schema{descriptor: descriptor}
	for _, f := range descriptor.GetColumnFamilies() {
		family, err := readFamily(f)
		if err != nil {
			return nil, err
		}
		s.Families = append(s.Families, family)
	}
	if len(s.Families) == 0 {
		return nil, errors.New("it has no column family")
	}
	slices.SortFunc(s.Families, func(a, b engine.Family) int { return strings.Compare(a.Name, b.Name) })
	s.record = record{HomeFamily: s.Families[0].Name, Named: true}
	if stored := attribute(descriptor.Attributes, recordKey); stored != "" {
		s.record = record{}
		if err := json.Unmarshal([]byte(stored), &s.record); err != nil {
			return nil, fmt.Errorf("its %q attribute is corrupt: %w", recordKey, err)
		}
		if s.Version != recordVersion {
			return nil, fmt.Errorf("it has format version %d, and this Heatsink reads version %d",
				s.Version, recordVersion)
		}
	}
	s.Home, s.Prefixed = s.HomeFamily, s.Named || len(s.Families) > 1
	return s, nil
}

// forever is HBase's TTL for none. It also takes -1.
const forever = math.MaxInt32

func readFamily(f *pb.ColumnFamilySchema) (engine.Family, error) {
	ttl, ttlErr := number(f, "TTL", forever)
	versions, versionsErr := number(f, "VERSIONS", 1)
	family := engine.Family{Name: string(f.Name), Versions: versions}
	family.Compression = strings.ToLower(cmp.Or(attribute(f.Attributes, "COMPRESSION"), "none"))
	if ttl != forever && ttl > 0 {
		family.TTL = time.Duration(ttl) * time.Second
	}
	return family, errors.Join(ttlErr, versionsErr)
}

// number returns one of a family's settings.
func number(f *pb.ColumnFamilySchema, name string, unset int) (int, error) {
	n, err := strconv.ParseInt(cmp.Or(attribute(f.Attributes, name), strconv.Itoa(unset)), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("the %s of family %q: %w", name, f.Name, err)
	}
	return int(n), nil
}

func describeFamily(f engine.Family) *pb.ColumnFamilySchema {
	family := &pb.ColumnFamilySchema{Name: []byte(f.Name)}
	set := func(name, value string) {
		family.Attributes = append(family.Attributes, &pb.BytesBytesPair{First: []byte(name), Second: []byte(value)})
	}
	set("COMPRESSION", strings.ToUpper(f.Compression))
	set("VERSIONS", strconv.Itoa(f.Versions))
	if f.TTL > 0 {
		set("TTL", strconv.Itoa(int(f.TTL/time.Second)))
	}
	return family
}
