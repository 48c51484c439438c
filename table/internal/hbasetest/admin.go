// Package hbasetest does to HBase what its operators and other clients do, for tests.
package hbasetest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/dfs"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/table/internal/wire"
	"github.com/heatsink/heatsink/test/testenv"
)

// Admin fails its test on any error.
type Admin struct {
	t      testing.TB
	client *hbase.Client
	root   string
}

// NewAdmin connects to h until the test ends.
func NewAdmin(t testing.TB, h *testenv.HBase) *Admin {
	client := hbase.NewClient(hbase.Config{
		ZooKeeper: []string{strings.TrimPrefix(h.URL, "hbase://")}, ZNode: "/hbase",
		User: "test", Timeout: 2 * testenv.Patience,
	})
	t.Cleanup(client.Close)
	return &Admin{t: t, client: client, root: h.Root}
}

func (a *Admin) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// Create makes a table as a Java program would. Each family is its name and
// then settings, as in "cf COMPRESSION=GZ VERSIONS=3".
func (a *Admin) Create(table string, families ...string) {
	a.t.Helper()
	schema := &pb.TableSchema{TableName: hbase.TableName(table)}
	for _, f := range families {
		words := strings.Fields(f)
		family := &pb.ColumnFamilySchema{Name: []byte(words[0])}
		for _, setting := range words[1:] {
			name, value, _ := strings.Cut(setting, "=")
			family.Attributes = append(family.Attributes,
				&pb.BytesBytesPair{First: []byte(name), Second: []byte(value)})
		}
		schema.ColumnFamilies = append(schema.ColumnFamilies, family)
	}
	a.must(a.client.Procedure(a.t.Context(), "CreateTable", &pb.CreateTableRequest{TableSchema: schema}))
}

// CreateNamespace makes a namespace.
func (a *Admin) CreateNamespace(name string) {
	a.t.Helper()
	a.must(a.client.Procedure(a.t.Context(), "CreateNamespace",
		&pb.CreateNamespaceRequest{NamespaceDescriptor: &pb.NamespaceDescriptor{Name: []byte(name)}}))
}

func (a *Admin) describe(table string) *pb.TableSchema {
	a.t.Helper()
	var found pb.GetTableDescriptorsResponse
	a.must(a.client.Master(a.t.Context(), "GetTableDescriptors",
		&pb.GetTableDescriptorsRequest{TableNames: []*pb.TableName{hbase.TableName(table)}}, &found))
	return found.TableSchema[0]
}

// Settings returns the attributes of a table and its families, without Heatsink's own.
func (a *Admin) Settings(table string) (settings []string) {
	a.t.Helper()
	schema := a.describe(table)
	for _, f := range append(schema.ColumnFamilies, &pb.ColumnFamilySchema{Attributes: schema.Attributes}) {
		for _, p := range f.Attributes {
			if string(p.First) != "heatsink" {
				settings = append(settings, fmt.Sprintf("%s %s=%s", f.Name, p.First, p.Second))
			}
		}
	}
	slices.Sort(settings)
	return settings
}

// Staged reports whether a table has a directory for a bulk load.
func (a *Admin) Staged(table string) bool {
	a.t.Helper()
	me, err := user.Current()
	a.must(err)
	files, root, err := dfs.Connect(a.root, me.Username, testenv.Patience)
	a.must(err)
	defer files.Close()
	names, err := files.Names(root + "/staging")
	a.must(err)
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "__"+table+"__") })
}

// Set changes an attribute of a table.
func (a *Admin) Set(table, name, value string) {
	a.t.Helper()
	schema := a.describe(table)
	schema.Attributes = append(
		slices.DeleteFunc(schema.Attributes, func(p *pb.BytesBytesPair) bool { return string(p.First) == name }),
		&pb.BytesBytesPair{First: []byte(name), Second: []byte(value)})
	a.must(a.client.Procedure(a.t.Context(), "ModifyTable",
		&pb.ModifyTableRequest{TableName: schema.TableName, TableSchema: schema}))
}

// Disable takes a table offline.
func (a *Admin) Disable(table string) {
	a.t.Helper()
	a.must(a.client.Procedure(a.t.Context(), "DisableTable",
		&pb.DisableTableRequest{TableName: hbase.TableName(table)}))
}

// Clone makes a table out of links to a snapshot's files.
func (a *Admin) Clone(snapshot, table string) {
	a.t.Helper()
	a.must(a.client.Procedure(a.t.Context(), "RestoreSnapshot",
		&pb.RestoreSnapshotRequest{Snapshot: &pb.SnapshotDescription{Name: &snapshot, Table: &table}}))
}

// Regions returns a table's regions as they are now.
func (a *Admin) Regions(table string) (regions []hbase.Region) {
	a.t.Helper()
	a.client.Forget(table)
	a.must(a.client.Retry(a.t.Context(), table, func() (err error) {
		regions, err = a.client.Regions(a.t.Context(), table)
		return err
	}))
	return regions
}

// eachRegion makes a call to the server of every region, and returns the responses.
func (a *Admin) eachRegion(table, method string, fields wire.Builder) (responses []wire.Message) {
	a.t.Helper()
	a.must(a.client.Retry(a.t.Context(), table, func() error {
		responses = nil
		for _, r := range a.Regions(table) {
			request := slices.Clone(fields).Bytes(1, hbase.Encode(r.Specifier()))
			response, err := a.client.SendRaw(a.t.Context(), r.Server, hbase.AdminService, method, request)
			if err != nil {
				return err
			}
			responses = append(responses, response)
		}
		return nil
	}))
	return responses
}

// Flush writes a table's memory to files.
func (a *Admin) Flush(table string) {
	a.t.Helper()
	a.eachRegion(table, "FlushRegion", nil)
}

// Files returns the paths of the files that a table is serving.
func (a *Admin) Files(table string) (paths []string) {
	a.t.Helper()
	for _, response := range a.eachRegion(table, "GetStoreFile", nil) {
		for _, path := range response.All(1) {
			paths = append(paths, string(path))
		}
	}
	return paths
}

// Compact rewrites every file of a table.
func (a *Admin) Compact(table string) {
	a.t.Helper()
	old := a.Files(table)
	a.eachRegion(table, "CompactRegion", wire.Builder(nil).Uint(2, 1))
	testenv.Eventually(a.t, "a major compaction", func() error {
		for _, path := range a.Files(table) {
			if slices.Contains(old, path) {
				return errors.New("still serving " + path)
			}
		}
		return nil
	})
}

// Split splits the region that holds key there.
func (a *Admin) Split(table string, key []byte) {
	a.t.Helper()
	regions := a.Regions(table)
	r := regions[hbase.Locate(regions, key)]
	id, _, _ := strings.Cut(string(r.Name[bytes.LastIndexByte(r.Name, ',')+1:]), ".")
	number, err := strconv.ParseUint(id, 10, 64)
	a.must(err)
	info := &pb.RegionInfo{RegionId: &number, TableName: hbase.TableName(table), StartKey: r.Start, EndKey: r.End}
	a.must(a.client.Procedure(a.t.Context(), "SplitRegion",
		hbase.Raw(wire.Builder(nil).Bytes(1, hbase.Encode(info)).Bytes(2, key))))
	if now := len(a.Regions(table)); now != len(regions)+1 {
		a.t.Fatalf("%d regions became %d in a split", len(regions), now)
	}
}

// Merge joins a table's first two regions.
func (a *Admin) Merge(table string) {
	a.t.Helper()
	var request wire.Builder
	for _, r := range a.Regions(table)[:2] {
		encoded := r.Name[len(r.Name)-33 : len(r.Name)-1]
		request = request.Bytes(1,
			hbase.Encode(&pb.RegionSpecifier{Type: pb.RegionSpecifier_ENCODED_REGION_NAME.Enum(), Value: encoded}))
	}
	testenv.Eventually(a.t, "a merge", func() error { // which is refused while they have references
		return a.client.Procedure(a.t.Context(), "MergeTableRegions", hbase.Raw(request))
	})
}

// ClearSplitParents archives the regions that have split and are no longer referred to.
func (a *Admin) ClearSplitParents() {
	a.t.Helper()
	a.must(a.client.Master(a.t.Context(), "RunCatalogScan",
		new(pb.RunCatalogScanRequest), new(pb.RunCatalogScanResponse)))
}

// Reopen closes and opens a table's regions, which loses their scanners and counts.
func (a *Admin) Reopen(table string) {
	a.t.Helper()
	a.Set(table, "reopened", fmt.Sprint(time.Now().UnixNano()))
}

// Write applies one cell of any type at its own timestamp. If ttl is not 0, the cell gets a tag with it.
func (a *Admin) Write(table string, c hfile.Cell, ttl time.Duration) {
	a.t.Helper()
	mutation := &pb.MutationProto{
		Row: c.Row, MutateType: pb.MutationProto_DELETE.Enum(), AssociatedCellCount: new(int32(1)),
	}
	if c.Type == hfile.Put {
		mutation.MutateType = pb.MutationProto_PUT.Enum()
	}
	if ttl != 0 {
		mutation.Attribute = []*pb.NameBytesPair{
			{Name: new("_ttl"), Value: binary.BigEndian.AppendUint64(nil, uint64(ttl.Milliseconds()))},
		}
	}
	a.must(a.client.Retry(a.t.Context(), table, func() error {
		regions, err := a.client.Regions(a.t.Context(), table)
		if err != nil {
			return err
		}
		r := regions[hbase.Locate(regions, c.Row)]
		return a.client.Send(a.t.Context(), r.Server, &hbase.Call{
			Service: hbase.ClientService, Method: "Mutate", Cells: hbase.AppendCell(nil, &c),
			Request: &pb.MutateRequest{Region: r.Specifier(), Mutation: mutation}, Response: new(pb.MutateResponse),
		})
	}))
}
