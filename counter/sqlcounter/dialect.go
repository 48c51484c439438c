package sqlcounter

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Dialect names the kind of database.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql" // and MariaDB
	SQLite   Dialect = "sqlite"
)

// The tables' names carry the version of their layout.
const (
	cells   = "heatsink_cells_v1"
	writers = "heatsink_writers_v1"

	cellKey  = "name, item, dimension, bucket, val"
	inSeries = "name = ? AND item = ? AND dimension = ?"
)

// phrases are the pieces of SQL that each dialect has its own way to write.
type phrases struct {
	bytes, blob, tableOptions string
	begin                     string
	// forUpdate ends a SELECT that locks its rows. SQLite has locked the whole database.
	forUpdate string
	// leash is a condition that holds, and sets leashSeconds for PostgreSQL's current transaction.
	leash string
}

var dialects = map[Dialect]phrases{
	Postgres: {
		bytes: "BYTEA", blob: "BYTEA", forUpdate: " FOR UPDATE",
		// Under a stricter default, writers to one row would fail each other.
		begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
		leash: fmt.Sprintf(" AND set_config('idle_in_transaction_session_timeout', '%ds', true) IS NOT NULL",
			leashSeconds),
	},
	MySQL: {
		bytes: "VARBINARY(512)", blob: "BLOB", tableOptions: " ENGINE=InnoDB ROW_FORMAT=DYNAMIC",
		begin: "START TRANSACTION", forUpdate: " FOR UPDATE",
	},
	SQLite: {bytes: "BLOB", blob: "BLOB", begin: "BEGIN IMMEDIATE"},
}

// schema keeps all text as bytes, which no collation or character set can confuse.
func (p phrases) schema() []string {
	return []string{
		fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
	name %[2]s NOT NULL, item %[2]s NOT NULL, dimension %[2]s NOT NULL, bucket BIGINT NOT NULL, val %[2]s NOT NULL,
	n BIGINT NOT NULL, total BIGINT NOT NULL, visitors %[3]s,
	PRIMARY KEY (%[4]s))%[5]s`, cells, p.bytes, p.blob, cellKey, p.tableOptions),
		fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
	name %s NOT NULL PRIMARY KEY, owner BIGINT NOT NULL, seq BIGINT NOT NULL,
	next_offset BIGINT NOT NULL, expires BIGINT NOT NULL)%s`,
			writers, p.bytes, p.tableOptions),
	}
}

// bind turns each ? into the dialect's placeholder.
func (d Dialect) bind(query string) string {
	if d != Postgres {
		return query
	}
	var b strings.Builder
	for i, piece := range strings.Split(query, "?") {
		if i > 0 {
			b.WriteString("$" + strconv.Itoa(i))
		}
		b.WriteString(piece)
	}
	return b.String()
}

// onConflict begins the assignments of an upsert, in which incoming(column) is the value that was to be inserted.
func (d Dialect) onConflict(key string) string {
	if d == MySQL {
		return " ON DUPLICATE KEY UPDATE "
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET "
}

func (d Dialect) incoming(column string) string {
	if d == MySQL {
		return "VALUES(" + column + ")"
	}
	return "excluded." + column
}

// add assigns a column the sum of its stored and incoming values, wrapped as an
// int64. An overflow error would fail this flush on every try, and with it every other key.
func (d Dialect) add(column string) string {
	return fmt.Sprintf(`%[1]s = CASE
	WHEN %[3]s > 0 THEN
		CASE WHEN %[2]s > %[4]d - %[3]s THEN (%[2]s - %[4]d - 1) + (%[3]s - %[4]d - 1) ELSE %[2]s + %[3]s END
	WHEN %[2]s < -%[4]d - 1 - %[3]s THEN (%[2]s + %[4]d + 1) + (%[3]s + %[4]d + 1) ELSE %[2]s + %[3]s END`,
		column, cells+"."+column, d.incoming(column), int64(math.MaxInt64))
}

// leashSeconds is how long the database waits for the next statement of a transaction.
// A writer that vanished would otherwise keep a hot row locked for hours.
const leashSeconds = 10

// mysqlLeash sets the limit for a whole session, which is all that MySQL offers.
func mysqlLeash(seconds int64) string { return fmt.Sprint("SET SESSION wait_timeout = ", seconds) }

// list repeats item n times.
func list(item, separator string, n int) string {
	return strings.Repeat(item+separator, n-1) + item
}
