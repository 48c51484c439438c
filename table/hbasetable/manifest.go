package hbasetable

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/table/internal/wire"
)

const (
	snapshotsDir    = ".hbase-snapshot"
	manifestVersion = 2
)

// manifest lists a snapshot's files.
type manifest struct {
	info    engine.SnapshotInfo
	schema  *schema
	regions []snapshotRegion // in order, covering every key
	files   map[string]bool  // the path of each, those of split regions too
}

type snapshotRegion struct {
	start, end []byte
	families   []snapshotFamily // sorted by name
}

type snapshotFamily struct {
	name  string
	files []storeFile
}

// storeFile is the part of an HFile that belongs to a region.
type storeFile struct {
	path     string // NAMESPACE/TABLE/REGION/FAMILY/FILE, with links and references followed
	size     int64  // 0 if the manifest does not say
	from, to []byte // the half that a reference takes
	loadedAs int64  // the sequence number of every cell of a bulk-loaded file; otherwise -1
}

func (r rootDir) readManifest(name string) (*manifest, error) {
	dir := path.Join(r.path, snapshotsDir, name)
	data, err := r.fs.ReadFile(path.Join(dir, ".snapshotinfo"))
	if err != nil {
		return nil, err
	}
	var description pb.SnapshotDescription
	if err := proto.Unmarshal(data, &description); err != nil {
		return nil, fmt.Errorf("its description is corrupt: %w", err)
	}
	if v := description.GetVersion(); v != manifestVersion {
		return nil, fmt.Errorf("snapshot manifest version %d is not supported; version %d is", v, manifestVersion)
	}
	data, err = r.fs.ReadFile(path.Join(dir, "data.manifest"))
	if err != nil {
		return nil, err
	}
	m, err := parseManifest(data)
	if err != nil {
		return nil, fmt.Errorf("its manifest cannot be used: %w", err)
	}
	m.info = snapshotInfo(&description)
	return m, nil
}

// parseManifest reads {1 table, 2 regions {2 region, 3 families {1 name, 2 files {1 name, 2 reference, 3 size}}}}.
func parseManifest(data []byte) (*manifest, error) {
	top, err := wire.Parse(data)
	if err != nil {
		return nil, err
	}
	descriptor := new(pb.TableSchema)
	if err := proto.Unmarshal(top.Bytes(1), descriptor); err != nil {
		return nil, err
	}
	m := &manifest{files: map[string]bool{}}
	m.schema, err = newSchema(descriptor)
	if err != nil {
		return nil, err
	}
	for _, b := range top.All(2) {
		if err := m.addRegion(b); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(m.regions, func(a, b snapshotRegion) int { return bytes.Compare(a.start, b.start) })
	if !hbase.Tiles(m.regions, func(r snapshotRegion) (start, end []byte) { return r.start, r.end }) {
		return nil, errors.New("its regions have a gap or an overlap, so it is truncated or corrupt")
	}
	return m, nil
}

func (m *manifest) addRegion(data []byte) error {
	fields, err := wire.Parse(data)
	if err != nil {
		return err
	}
	var info pb.RegionInfo
	if err := proto.Unmarshal(fields.Bytes(2), &info); err != nil {
		return err
	}
	if hbase.NameOf(info.TableName) != hbase.NameOf(m.schema.descriptor.TableName) {
		return errors.New("it has a region of another table")
	}
	// The name of a region's directory is not stored.
	name := fmt.Appendf(nil, "%s,%s,%d", hbase.NameOf(info.TableName), info.StartKey, info.GetRegionId())
	dir := fmt.Sprintf("%x", md5.Sum(name))
	region := snapshotRegion{start: info.StartKey, end: info.EndKey}
	for _, b := range fields.All(3) {
		family, err := wire.Parse(b)
		if err != nil {
			return err
		}
		f := snapshotFamily{name: string(family.Bytes(1))}
		for _, b := range family.All(2) {
			file, err := parseStoreFile(b, info.TableName, dir, f.name)
			if err != nil {
				return err
			}
			f.files, m.files[file.path] = append(f.files, file), true
		}
		region.families = append(region.families, f)
	}
	slices.SortFunc(region.families, func(a, b snapshotFamily) int { return strings.Compare(a.name, b.name) })
	// The holder of a table's MOB files is listed like a region, but has no keys of its own.
	isMOB := info.GetRegionId() == 0 && string(info.StartKey) == ".mob"
	if hbase.Serves(&info) && !isMOB {
		m.regions = append(m.regions, region)
	}
	return nil
}

// storeFileName matches [[NAMESPACE=]TABLE=REGION-]FILE[.PARENT]. The first
// part makes it a link to another region's file, and the last a reference to
// half of a file of the region that this one was split or merged from.
var (
	storeFileName = regexp.MustCompile(`^(?:(?:(\w+)=)?(\w[\w.-]*)=([0-9a-f]+)-)?(\w+)(?:\.([0-9a-f]+))?$`)
	bulkSequence  = regexp.MustCompile(`_SeqId_(\d+)_$`)
)

func parseStoreFile(data []byte, table *pb.TableName, region, family string) (storeFile, error) {
	fields, err := wire.Parse(data)
	if err != nil {
		return storeFile{}, err
	}
	name := storeFileName.FindStringSubmatch(string(fields.Bytes(1)))
	if name == nil {
		return storeFile{}, fmt.Errorf("%.100q is not the name of a store file", fields.Bytes(1))
	}
	namespace, qualifier := string(table.Namespace), string(table.Qualifier)
	linkNamespace, linkTable, linkRegion, file, parent := name[1], name[2], name[3], name[4], name[5]
	if linkTable != "" {
		namespace, qualifier, region = cmp.Or(linkNamespace, "default"), linkTable, linkRegion
	} else if parent != "" {
		region = parent
	}
	f := storeFile{size: int64(fields.Uint(3)), loadedAs: -1}
	f.path = strings.Join([]string{namespace, qualifier, region, family, file}, "/")
	if f.path != path.Clean("/" + f.path)[1:] || strings.Count(f.path, "/") != 4 {
		return storeFile{}, fmt.Errorf("%.200q is not the path of a store file", f.path)
	}
	if n := bulkSequence.FindStringSubmatch(file); n != nil {
		f.loadedAs, err = strconv.ParseInt(n[1], 10, 64)
		if err != nil {
			return storeFile{}, err
		}
	}
	if encoded := fields.Bytes(2); encoded != nil {
		var reference pb.Reference
		if err := proto.Unmarshal(encoded, &reference); err != nil {
			return storeFile{}, err
		}
		if reference.GetRange() == pb.Reference_TOP {
			f.from, err = hfile.KeyRow(reference.Splitkey)
		} else {
			f.to, err = hfile.KeyRow(reference.Splitkey)
		}
	}
	return f, err
}
