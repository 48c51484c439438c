package hbasetable

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/heatsink/heatsink/table/internal/dfs"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// staging is a directory that a region server has made for the files of a bulk
// load: ROOT/staging/ and a name that cannot be guessed.
type staging struct {
	location string // as HBase writes it; also the load's token
	fs       dfs.FS
	path     string
	made     time.Time // by the file system's clock, which is the cluster's
}

// withStaging calls f with a new staging directory, and then has HBase delete it.
// First it clears those of loads that were killed.
func (h *handle) withStaging(ctx context.Context, f func(staging) error) error {
	var location string
	err := h.at(ctx, nil, func(r hbase.Region) (err error) {
		location, err = h.db.stage(ctx, h.name, r)
		return err
	})
	if err != nil {
		return err
	}
	fs, dir, err := dfs.Connect(location, h.db.config.User, h.db.config.Timeout)
	if err != nil {
		_ = h.db.unstage(ctx, location)
		return err
	}
	defer fs.Close()
	// A load that cannot claim its directory is as good as any, but nothing clears it if it is killed.
	claim, err := fs.Claim(dir)
	if err == nil {
		defer claim.Close()
	}
	defer func() { _ = h.db.unstage(ctx, location) }()
	info, err := fs.Stat(dir)
	if err != nil {
		return fmt.Errorf("a bulk load needs HBase's own file system, and this machine cannot reach it: %w", err)
	}
	parent := strings.TrimSuffix(location, path.Base(dir))
	fs.Sweep(path.Dir(dir), func(name string) error { return h.db.unstage(ctx, parent+name) })
	return f(staging{location: location, fs: fs, path: dir, made: info.ModTime()})
}

// stage has a region's server make a staging directory.
func (d *db) stage(ctx context.Context, table string, r hbase.Region) (location string, err error) {
	request := wire.Builder(nil).Bytes(1, hbase.Encode(hbase.TableName(table))).Bytes(2, hbase.Encode(r.Specifier()))
	response, err := d.client.SendRaw(ctx, r.Server, hbase.ClientService, "PrepareBulkLoad", request)
	return string(response.Bytes(1)), err
}

// unstage deletes a staging directory. Any region will do for that, and hbase:meta's never splits.
// A failure leaves some files for the next load to clear, and does not change what was loaded.
func (d *db) unstage(ctx context.Context, location string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(d.config.Timeout, 30*time.Second))
	defer cancel()
	return d.client.AtMeta(ctx, func(meta hbase.Region) error {
		request := wire.Builder(nil).Bytes(1, []byte(location)).Bytes(2, hbase.Encode(meta.Specifier()))
		_, err := d.client.SendRaw(ctx, meta.Server, hbase.ClientService, "CleanupBulkLoad", request)
		return err
	})
}

// askRoot learns hbase.rootdir from where a staging directory is made, since no
// call returns it. It gives nothing if HBase refuses.
func (d *db) askRoot(ctx context.Context) (string, error) {
	var location string
	err := d.client.AtMeta(ctx, func(meta hbase.Region) (err error) {
		location, err = d.stage(ctx, "hbase:meta", meta)
		return err
	})
	if _, refused := errors.AsType[*hbase.JavaError](err); refused {
		return "", nil
	} else if err != nil {
		return "", err
	}
	_ = d.unstage(ctx, location)
	return location[:max(strings.LastIndex(location, "/staging/"), 0)], nil
}
