package hbasetable

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"time"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/dfs"
	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// descriptionTTL is a field of SnapshotDescription that came after gohbase, in seconds.
const descriptionTTL = 8

func (d *db) CreateSnapshot(ctx context.Context, name, table string, ttl time.Duration) error {
	seconds := int64(ttl / time.Second)
	if ttl == 0 {
		seconds = -1 // never; 0 would take the cluster's default
	}
	description := hbase.With(&pb.SnapshotDescription{
		Name: &name, Table: new(canonical(table)),
		Type: pb.SnapshotDescription_FLUSH.Enum(), Version: new(int32(manifestVersion)),
	}, wire.Builder(nil).Uint(descriptionTTL, uint64(seconds)))

	// With a nonce, HBase 2.6 runs a procedure, which outlasts region moves, and returns its id.
	const nonceGroupField, nonceField, procedureField = 2, 3, 2
	request := hbase.With(&pb.SnapshotRequest{Snapshot: description},
		wire.Builder(nil).Uint(nonceGroupField, *nonce()).Uint(nonceField, *nonce()))
	var response pb.SnapshotResponse
	if err := d.client.Master(ctx, "Snapshot", request, &response); err != nil {
		return translate(err)
	}
	if id := hbase.Extra(&response).Uint(procedureField); id != 0 {
		return d.client.Await(ctx, id)
	}
	return hbase.Poll(ctx, func() (bool, error) {
		var state pb.IsSnapshotDoneResponse
		err := d.client.Master(ctx, "IsSnapshotDone", &pb.IsSnapshotDoneRequest{Snapshot: description}, &state)
		return state.GetDone(), err
	})
}

func (d *db) Snapshots(ctx context.Context) ([]engine.SnapshotInfo, error) {
	var response pb.GetCompletedSnapshotsResponse
	err := d.client.Master(ctx, "GetCompletedSnapshots", new(pb.GetCompletedSnapshotsRequest), &response)
	if err != nil {
		return nil, err
	}
	var infos []engine.SnapshotInfo
	for _, description := range response.Snapshots {
		infos = append(infos, snapshotInfo(description))
	}
	return infos, nil
}

func snapshotInfo(d *pb.SnapshotDescription) engine.SnapshotInfo {
	created := time.UnixMilli(d.GetCreationTime()).UTC()
	info := engine.SnapshotInfo{Name: d.GetName(), Table: d.GetTable(), Created: created}
	if seconds := hbase.Extra(d).Uint(descriptionTTL); seconds > 0 && seconds < uint64(math.MaxInt64/time.Second) {
		info.Expires = info.Created.Add(time.Duration(seconds) * time.Second)
	}
	return info
}

func (d *db) DeleteSnapshot(ctx context.Context, name string) error {
	return translate(d.client.Master(ctx, "DeleteSnapshot",
		&pb.DeleteSnapshotRequest{Snapshot: &pb.SnapshotDescription{Name: &name}}, new(pb.DeleteSnapshotResponse)))
}

func (d *db) OpenSnapshot(ctx context.Context, name string) (engine.Snapshot, error) {
	location, err := d.rootOf(ctx, name)
	if err != nil {
		return nil, err
	}
	files, root, err := dfs.Connect(location, d.config.User, d.config.Timeout)
	if err != nil {
		return nil, err
	}
	s := &snapshot{db: d, root: rootDir{files, root}}
	s.manifest, err = s.root.readManifest(name)
	if errors.Is(err, fs.ErrNotExist) {
		if _, statErr := files.Stat(path.Join(root, "hbase.version")); statErr != nil || d.root == "" {
			err = fmt.Errorf("its files are not in %s as this machine sees it; "+
				"give HBase's root directory with ?root= in the URL: %w", location, err)
		} else if _, statErr := files.Stat(path.Join(root, snapshotsDir, name)); statErr != nil {
			err = engine.ErrNotFound
		}
	}
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	return s, nil
}

// rootOf finds the root directory for a snapshot. It asks only the master,
// unless the table is gone or was never adopted.
func (d *db) rootOf(ctx context.Context, snapshot string) (string, error) {
	if d.root != "" {
		return d.root, nil
	}
	infos, err := d.Snapshots(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(infos, func(s engine.SnapshotInfo) bool { return s.Name == snapshot })
	if i < 0 {
		return "", engine.ErrNotFound
	}
	s, err := d.describe(ctx, infos[i].Table)
	if err == nil && s.Root != "" {
		return s.Root, nil
	}
	root, err := d.askRoot(ctx)
	if err == nil && root == "" {
		err = errors.New("HBase would not tell its root directory; give it with ?root= in the URL")
	}
	return root, err
}

// snapshot is an open snapshot. Reading it reaches no server but the file system's.
type snapshot struct {
	db   *db
	root rootDir
	*manifest
}

func (s *snapshot) Salt() string              { return s.schema.Salt }
func (s *snapshot) Info() engine.SnapshotInfo { return s.info }
func (s *snapshot) Close() error              { return s.root.fs.Close() }

func (s *snapshot) Schema() *engine.Schema { return &s.schema.Schema }

func (s *snapshot) Splits(context.Context) (splits [][]byte, err error) {
	for _, r := range s.regions[1:] {
		splits = append(splits, r.start)
	}
	return splits, nil
}

func (s *snapshot) CreateLike(ctx context.Context, name, salt string, splits [][]byte) error {
	return s.db.create(ctx, name, salt, splits, proto.CloneOf(s.schema.descriptor), s.schema.record)
}

// Usage counts each file once, however many references and links lead to it.
func (s *snapshot) Usage(ctx context.Context) (engine.Usage, error) {
	var u engine.Usage
	archived := map[string]int64{}
	for file := range s.files {
		if ctx.Err() != nil {
			return u, context.Cause(ctx)
		}
		place, size, err := s.root.find(file)
		if err != nil {
			return u, err
		}
		u.Files++
		u.Bytes += size
		if place == liveDir {
			u.Shared += size
		} else if !s.root.linked(file) {
			archived[file] = size
		}
	}
	if err := s.dropHeldElsewhere(ctx, archived); err != nil {
		return u, err
	}
	for _, size := range archived {
		u.Exclusive += size
	}
	return u, nil
}

// dropHeldElsewhere removes from files those that another snapshot has.
func (s *snapshot) dropHeldElsewhere(ctx context.Context, files map[string]int64) error {
	names, err := s.root.fs.Names(path.Join(s.root.path, snapshotsDir))
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(files) == 0 || ctx.Err() != nil {
			break
		}
		if name == s.info.Name || name[0] == '.' {
			continue
		}
		// One that was just deleted holds nothing, and a broken one is no reason to refuse.
		other, err := s.root.readManifest(name)
		if err == nil {
			for file := range other.files {
				delete(files, file)
			}
		}
	}
	return context.Cause(ctx)
}
