// Package hbasetable keeps tables in HBase 2. Use it when the data or its load
// outgrows one machine.
//
// Calls find their regions by themselves, and follow moves and splits. Those
// that are safe to repeat are repeated after a failure; increments and
// conditional puts never are once they may have arrived.
//
// Snapshots are read, and bulk loads written, as files in HBase's root
// directory, on HDFS or a local disk. Reading them bypasses HBase's access control.
//
// Only simple authentication is supported, not Kerberos.
package hbasetable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
)

// Open returns the cluster at a URL, and connects when it is first used:
//
//	hbase://zk1,zk2:2181[/znode][?root=DIR&user=NAME&timeout=1m]
//
// The hosts are ZooKeeper's, and the znode is /hbase by default. root is
// hbase.rootdir, which is found without it; with it, snapshots can be read
// while HBase is down. user defaults to $HADOOP_USER_NAME or the login name.
// timeout bounds each request, and how long one that fails is tried again.
func Open(rawURL string) (*table.DB, error) {
	d, err := parseURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("HBase URL: %w", err)
	}
	d.client = hbase.NewClient(d.config)
	return table.NewDB(d), nil
}

type db struct {
	config hbase.Config
	root   string // from the URL, if it has one
	client *hbase.Client
}

func parseURL(rawURL string) (*db, error) {
	rest, ok := strings.CutPrefix(rawURL, "hbase://")
	rest, rawQuery, _ := strings.Cut(rest, "?")
	hosts, znode, _ := strings.Cut(rest, "/")
	d := &db{config: hbase.Config{
		ZooKeeper: strings.Split(hosts, ","), ZNode: "/" + cmp.Or(znode, "hbase"), Timeout: time.Minute,
	}}
	for i, host := range d.config.ZooKeeper {
		d.config.ZooKeeper[i] = strings.TrimSpace(host)
	}
	if !ok || slices.Contains(d.config.ZooKeeper, "") || strings.Contains(hosts, "@") {
		return nil, errors.New("it must be hbase:// and ZooKeeper's hosts, such as hbase://zk1,zk2:2181")
	}
	query, errs := url.ParseQuery(rawQuery)
	for name := range query {
		switch value := query.Get(name); name {
		case "root":
			d.root = value
		case "user":
			d.config.User = value
		case "timeout":
			var err error
			d.config.Timeout, err = time.ParseDuration(value)
			if err != nil || d.config.Timeout <= 0 {
				errs = errors.Join(errs, fmt.Errorf("timeout %q is not a duration such as 30s", value))
			}
		default:
			errs = errors.Join(errs, fmt.Errorf("option %q is not one of root, user and timeout", name))
		}
	}
	d.config.User = cmp.Or(d.config.User, os.Getenv("HADOOP_USER_NAME"), loginName())
	return d, errs
}

func loginName() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return "heatsink"
}

func (d *db) Close() error {
	d.client.Close()
	return nil
}

// nonce lets the master tell a repeated request from a new one.
func nonce() *uint64 { return new(rand.Uint64() | 1) }

func (d *db) Create(ctx context.Context, name, salt string, splits [][]byte, schema engine.Schema) error {
	descriptor := new(pb.TableSchema)
	for _, f := range schema.Families {
		descriptor.ColumnFamilies = append(descriptor.ColumnFamilies, describeFamily(f))
	}
	return d.create(ctx, name, salt, splits, descriptor, record{HomeFamily: schema.Home, Named: schema.Prefixed})
}

// create gives schema a name and a record, and makes its table.
func (d *db) create(ctx context.Context, name, salt string, splits [][]byte, schema *pb.TableSchema, r record) error {
	schema.TableName = hbase.TableName(name)
	if err := d.mark(ctx, schema, r, salt); err != nil {
		return err
	}
	d.client.Forget(canonical(name))
	return translate(d.client.Procedure(ctx, "CreateTable",
		&pb.CreateTableRequest{TableSchema: schema, SplitKeys: splits, NonceGroup: nonce(), Nonce: nonce()}))
}

func (d *db) Open(ctx context.Context, name string) (engine.Table, error) {
	s, err := d.describe(ctx, name)
	if err != nil {
		return nil, err
	}
	return &handle{db: d, client: d.client, name: canonical(name), schema: s}, nil
}

// canonical leaves out the default namespace, as hbase:meta does.
func canonical(name string) string { return hbase.NameOf(hbase.TableName(name)) }

func (d *db) describe(ctx context.Context, name string) (*schema, error) {
	var response pb.GetTableDescriptorsResponse
	request := &pb.GetTableDescriptorsRequest{TableNames: []*pb.TableName{hbase.TableName(name)}}
	if err := d.client.Master(ctx, "GetTableDescriptors", request, &response); err != nil {
		return nil, translate(err)
	}
	if len(response.TableSchema) == 0 {
		return nil, engine.ErrNotFound
	}
	return newSchema(response.TableSchema[0])
}

func (d *db) Tables(ctx context.Context) ([]string, error) {
	var response pb.GetTableNamesResponse
	if err := d.client.Master(ctx, "GetTableNames", new(pb.GetTableNamesRequest), &response); err != nil {
		return nil, err
	}
	var names []string
	for _, name := range response.TableNames {
		names = append(names, hbase.NameOf(name))
	}
	return names, nil
}

func (d *db) Drop(ctx context.Context, name string) error {
	s, err := d.describe(ctx, name)
	if err != nil {
		return err
	}
	if s.Salt == "" {
		return errors.New("it has not been adopted, and Heatsink drops only its own tables")
	}
	defer d.client.Forget(canonical(name))
	err = d.client.Procedure(ctx, "DisableTable",
		&pb.DisableTableRequest{TableName: hbase.TableName(name), NonceGroup: nonce(), Nonce: nonce()})
	if err != nil && !hbase.Threw(err, "TableNotEnabledException") {
		return translate(err)
	}
	return translate(d.client.Procedure(ctx, "DeleteTable",
		&pb.DeleteTableRequest{TableName: hbase.TableName(name), NonceGroup: nonce(), Nonce: nonce()}))
}

// translate maps HBase's exceptions to the errors that every engine gives.
func translate(err error) error {
	switch {
	case hbase.Threw(err, "TableNotFoundException"), hbase.Threw(err, "SnapshotDoesNotExistException"):
		return engine.ErrNotFound
	case hbase.Threw(err, "TableExistsException"), hbase.Threw(err, "SnapshotExistsException"):
		return engine.ErrExists
	case hbase.Threw(err, "NamespaceNotFoundException"):
		return fmt.Errorf("its namespace does not exist; create it in HBase first: %w", err)
	}
	return err
}
