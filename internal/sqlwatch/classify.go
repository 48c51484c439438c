package sqlwatch

import (
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Why no rule may touch a session.
const (
	replication = "replication"
	backup      = "backup"
	maintenance = "maintenance"
	own         = probe.Name
)

var (
	// These match a statement's words and symbols in lower case, with a space after each.
	backupStatement = regexp.MustCompile(`^(backup |flush |lock instance |clone )|` +
		`\b(pg_(start|stop)_backup|pg_backup_(start|stop)|pg_export_snapshot) \(|with consistent snapshot `)
	replicationStatement = regexp.MustCompile(`^(start_replication|binlog) |` +
		`\bpg_logical_slot_\w+ \(|\bpg_replication_slot_advance \(`)
	maintenanceStatement = regexp.MustCompile(`^(autovacuum|vacuum|reindex|cluster|repack|checkpoint|refresh|alter|` +
		`drop|rename|truncate|optimize|repair|check|checksum|purge|create (\w+ )?index|analyze) `)
	// MariaDB's ANALYZE also runs a query to explain it.
	explainStatement   = regexp.MustCompile(`^analyze (format|select|with|update|delete) `)
	exportStatement    = regexp.MustCompile(`^copy .* to stdout `)
	exclusiveStatement = regexp.MustCompile(`^(alter|drop|rename|truncate|optimize|repair|lock|flush|` +
		`create (\w+ )?(index|trigger)) `)
	writeStatement = regexp.MustCompile(`^(insert|update|delete|replace|merge|load|call|do|create) |^copy .* from |` +
		`^with .*[()] (insert|update|delete|merge) `)

	// Tools mark their statements with comments, and their connections with names.
	backupComment      = regexp.MustCompile(`^/\*!(40001 SQL_NO_CACHE|32311 LOCAL)|mysqlsh|mydumper`)
	maintenanceComment = regexp.MustCompile(`gh-ost|pt-online-schema-change|pt-table-checksum|checksum (chunk|table)`)
	backupName         = regexp.MustCompile(`(?i)^(pg_dump|pg_restore|pgbackrest|barman|wal-[ge]|mysqldump|mydumper)|` +
		`backup`)
	replicationName = regexp.MustCompile(`(?i)^(repl|replica|replication|replicator|rdsrepladmin)$|` +
		`^(debezium|pglogical|patroni|repmgr)`)
	maintenanceName = regexp.MustCompile(`^(pg_repack|pg_squeeze|vacuumdb|reindexdb|clusterdb|pg_amcheck|rdsadmin)`)
)

// classify tells what sort of statement it is.
func (st *statement) classify(words, comments []string) {
	line := strings.Join(words, " ") + " "
	// One text may hold several statements, as in SET lock_timeout = 0; ALTER TABLE.
	for part := range strings.SplitAfterSeq(line, "; ") {
		st.writes = st.writes || writeStatement.MatchString(part)
		st.exclusive = st.exclusive || exclusiveStatement.MatchString(part)
		switch {
		case backupStatement.MatchString(part), st.Job == "" && exportStatement.MatchString(part):
			st.protected = backup
		case replicationStatement.MatchString(part):
			st.protected = replication
		case maintenanceStatement.MatchString(part) && !explainStatement.MatchString(part):
			st.protected = maintenance
		}
	}
	// A tag holds users' text, which must not buy a statement protection.
	comments = slices.DeleteFunc(slices.Clone(comments), func(c string) bool { return readTags([]string{c}) != Who{} })
	switch {
	case slices.Contains(comments, strings.TrimSpace(probe.Mark)):
		st.protected = own
	case slices.ContainsFunc(comments, backupComment.MatchString):
		st.protected = backup
	case slices.ContainsFunc(comments, maintenanceComment.MatchString):
		st.protected = maintenance
	}
	st.tables = tablesIn(words)
}

// protectedName tells from the name of a connection or of its user why no rule may touch it.
func protectedName(name string) string {
	switch {
	case backupName.MatchString(name):
		return backup
	case replicationName.MatchString(name):
		return replication
	case maintenanceName.MatchString(name):
		return maintenance
	}
	return ""
}

// tablesIn returns the names that stand where a table's may, without their databases.
func tablesIn(words []string) (tables []string) {
	for i := 1; i < len(words); i++ {
		switch words[i-1] {
		case "from", "join", "into", "table", "tables", "exists", "truncate":
		case "update":
			if i > 1 {
				continue
			}
		case "on":
			if words[0] != "create" && words[0] != "drop" {
				continue
			}
		default:
			continue
		}
		table := words[i]
		if i+2 < len(words) && words[i+1] == "." {
			table = words[i+2]
		}
		table = strings.Trim(table[strings.LastIndex(table, ".")+1:], "`\"")
		if table != "(" && table != "" && !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return tables
}
