package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/pebbletable"
)

type tableCmd struct {
	Create    tableCreateCmd    `cmd:"" help:"Create a table, split into a region for each bucket."`
	Adopt     tableAdoptCmd     `cmd:"" help:"Take over an existing table by recording the salt that its keys have."`
	Salt      tableSaltCmd      `cmd:"" help:"Copy a table into a new, salted one, and check the copy."`
	List      tableListCmd      `cmd:"" help:"List the tables and their salts."`
	Drop      tableDropCmd      `cmd:"" help:"Delete a table and all its rows."`
	Put       tablePutCmd       `cmd:"" help:"Set cells of a row."`
	Get       tableGetCmd       `cmd:"" help:"Print a row."`
	Delete    tableDeleteCmd    `cmd:"" help:"Delete rows."`
	Increment tableIncrementCmd `cmd:"" help:"Add to a counter and print the sum."`
	Scan      tableScanCmd      `cmd:"" help:"Print rows in key order, from the table or a snapshot of it."`
	Load      tableLoadCmd      `cmd:"" help:"Bulk load a CSV or JSON Lines file."`
	Heat      tableHeatCmd      `cmd:"" help:"Show the requests that each region got, and the skew."`
}

// dbFlag is embedded by every command on tables or snapshots.
type dbFlag struct {
	DB string `name:"db" env:"HEATSINK_DB" default:"./heatsink-tables" placeholder:"DIR|URL" help:"A directory for the embedded store, or hbase://ZOOKEEPER_HOSTS; default ${default}."`
	jsonFlag

	mayCreate bool // Otherwise it must exist: a mistyped --db must not look like an empty one.
}

func (f dbFlag) open() (*table.DB, error) {
	switch {
	case strings.HasPrefix(f.DB, "hbase://"):
		db, err := hbasetable.Open(f.DB) // which only reads the URL
		if err != nil {
			return nil, usageError{err}
		}
		return db, nil
	case hosts.MatchString(f.DB), isHostName(f.DB):
		return nil, usagef("--db looks like an address; write hbase://%s for HBase, or ./%s for a directory",
			strings.Replace(f.DB, ":/", "/", 1), f.DB)
	case f.DB == "" || strings.Contains(f.DB, "://") || strings.HasPrefix(f.DB, "hbase:"):
		return nil, usagef("--db must be a directory or hbase://ZOOKEEPER_HOSTS")
	}
	if _, err := os.Stat(f.DB); errors.Is(err, os.ErrNotExist) && !f.mayCreate {
		return nil, fmt.Errorf(`there is no database at %s; "heatsink table create" makes one`, f.DB)
	}
	return pebbletable.Open(f.DB)
}

// hosts matches a list of hosts, a host with a port, or an IP address, where a path would begin.
// HBase's own tools write a colon before the path: zk1:2181:/hbase.
var hosts = regexp.MustCompile(`^([^/]*(:\d+:?|,[^/]+)|\d+(\.\d+){3}|localhost|\[[^/]*:[^/]*\])(/|$)`)

// dottedName has two dots or more, or a network's ending. One dot is common in a directory's name, as in tables.v2.
var dottedName = regexp.MustCompile(`^([\w-]+\.)+([\w-]+\.[A-Za-z]+|com|net|org|io|internal|local|lan)\.?$`)

// isHostName reports whether a path begins with a name such as zk1.example.com, which is not on the disk.
// A name that ends in .db or .pebble is meant as a directory.
func isHostName(path string) bool {
	name, _, _ := strings.Cut(path, "/")
	if !dottedName.MatchString(name) || strings.HasSuffix(name, ".db") || strings.HasSuffix(name, ".pebble") {
		return false
	}
	_, err := os.Stat(name)
	return errors.Is(err, os.ErrNotExist)
}

func (f dbFlag) withDB(use func(*table.DB) error) error {
	db, err := f.open()
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

// tableArg is embedded by every command on one table.
type tableArg struct {
	Name string `arg:"" help:"The table."`
	dbFlag

	notForIDs bool // the table is known not to be split for spreading IDs
}

// withTable opens the table with the salt that is stored with it or, only to be read, with a given one.
func (a *tableArg) withTable(ctx context.Context, given *table.Salt, use func(*table.Table) error) error {
	return a.withDB(func(db *table.DB) error {
		open := db.OpenReadOnly
		if given == nil {
			stored, err := db.Salt(ctx, a.Name)
			if err != nil {
				return err
			}
			open, given = db.Open, &stored
		}
		t, err := open(ctx, a.Name, *given)
		if err != nil {
			return err
		}
		a.notForIDs = isSalted(*given)
		return use(t)
	})
}

func isSalted(salt table.Salt) bool { return salt.String() != table.None().String() }

type saltFlag struct {
	Salt table.Salt `required:"" placeholder:"SALT" help:"hash:N, hash:N:prefix=BYTES, mod:N, random:N or none, with N from 1 to 256."`
}

// tableJSON describes a table. Salt is empty for one that is not adopted.
type tableJSON struct {
	Name string `json:"name"`
	Salt string `json:"salt"`
}

type tableCreateCmd struct {
	tableArg
	saltFlag
	Split     []string `sep:"none" placeholder:"KEY" xor:"split" help:"With --salt none, split at this key; repeat it for more."`
	IDRegions int      `name:"id-regions" placeholder:"N" xor:"split" help:"With --salt none, split into N regions for keys that are spreading IDs."`
	layoutFlag
	familyFlags
}

func (*tableCreateCmd) Help() string {
	return `hash suits most tables. With prefix=BYTES, keys that begin alike share a bucket. mod is for keys that
end in a number, and random for keys written once. The salt cannot be changed later.

--compression, --ttl and --versions hold for every family that does not set its own.
A column is written FAMILY:NAME; one that names no family is in the first.

Examples:

  heatsink table create events --salt hash:16 --db ./db
  heatsink table create users --salt hash:16 --compression gz --family info --family stats:ttl=30d --db ./db
  heatsink table create orders --salt none --id-regions 16 --db hbase://zk1,zk2,zk3`
}

func (c *tableCreateCmd) Run(ctx context.Context, con *console) error {
	splits, err := c.splits()
	if err != nil {
		return usageError{err}
	}
	if len(splits) > 0 && isSalted(c.Salt) {
		return usagef("a salted table is split by bucket; --split and --id-regions need --salt none")
	}
	families, err := c.families()
	if err != nil {
		return err
	}
	c.mayCreate = true
	err = c.withDB(func(db *table.DB) error {
		_, err := db.CreateWith(ctx, c.Name, c.Salt, table.CreateOptions{Families: families, Splits: splits})
		return err
	})
	return con.done(err, tableJSON{c.Name, c.Salt.String()}, "Created table %s with salt %s.", c.Name, c.Salt)
}

func (c *tableCreateCmd) splits() (keys [][]byte, err error) {
	for _, key := range c.Split {
		keys = append(keys, rowKey(key))
	}
	if c.IDRegions == 0 {
		return keys, nil
	}
	layout, err := c.ProvideLayout()
	if err != nil {
		return nil, err
	}
	ids, err := layout.Splits(c.IDRegions)
	for _, id := range ids {
		keys = append(keys, id.Key())
	}
	return keys, err
}

type tableAdoptCmd struct {
	tableArg
	saltFlag
}

func (*tableAdoptCmd) Help() string {
	return `It moves no rows, and refuses a salt that the keys contradict. Use none for keys with no salt, and
phoenix:N for those that Phoenix or HBaseWD salted.

Examples:

  heatsink table adopt legacy --salt none --db hbase://zk1`
}

func (c *tableAdoptCmd) Run(ctx context.Context, con *console) error {
	err := c.withDB(func(db *table.DB) error {
		_, err := db.Adopt(ctx, c.Name, c.Salt)
		return err
	})
	return con.done(err, tableJSON{c.Name, c.Salt.String()}, "Adopted table %s with salt %s.", c.Name, c.Salt)
}

type tableListCmd struct{ dbFlag }

func (*tableListCmd) Help() string { return "Examples:\n\n  heatsink table list --db ./db" }

func (c *tableListCmd) Run(ctx context.Context, con *console) error {
	return c.withDB(func(db *table.DB) error {
		names, err := db.Tables(ctx)
		if err != nil {
			return err
		}
		tables, rows := []tableJSON{}, [][]string{}
		for _, name := range names {
			stored, shown := "", "-"
			if salt, err := db.Salt(ctx, name); err != nil {
				con.notef("%v", err)
			} else {
				stored, shown = salt.String(), salt.String()
			}
			tables, rows = append(tables, tableJSON{name, stored}), append(rows, []string{name, shown})
		}
		if con.asJSON {
			return con.json(map[string]any{"tables": tables})
		}
		return con.table([]string{"TABLE", "SALT"}, rows)
	})
}

type tableDropCmd struct {
	tableArg
	Yes bool `required:"" help:"Confirm that its rows are to be lost."`
}

func (*tableDropCmd) Help() string {
	return "Its snapshots stay.\n\nExamples:\n\n  heatsink table drop events --yes --db ./db"
}

func (c *tableDropCmd) Run(ctx context.Context, con *console) error {
	if !c.Yes {
		return usagef("confirm with --yes")
	}
	err := c.withDB(func(db *table.DB) error { return db.Drop(ctx, c.Name) })
	return con.done(err, map[string]string{"name": c.Name}, "Dropped table %s.", c.Name)
}
