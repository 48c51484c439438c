package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// maxSQLRows bounds each table. --json has the rest.
const maxSQLRows = 20

func printSQLTop(con *console, top apiv1.SQLTop) {
	for i, store := range top.Stores {
		if i > 0 {
			con.linef("")
		}
		rows := slices.DeleteFunc(slices.Clone(top.Rows), func(r apiv1.SQLRow) bool { return r.Store != store.Name })
		printSQLStore(con, store, rows, top.Seconds)
	}
}

// sparseSection is a section without its empty columns, and with a bound on its rows.
func sparseSection(con *console, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	shown := append([][]string{header}, rows[:min(len(rows), maxSQLRows)]...)
	for column := range slices.Backward(slices.Clone(header)) {
		if !slices.ContainsFunc(shown[1:], func(row []string) bool { return row[column] != "" }) {
			shown = withoutColumn(shown, column)
			continue
		}
		for _, row := range shown {
			row[column] = cmp.Or(row[column], "-")
		}
	}
	con.section(nil, shown)
	if len(rows) > maxSQLRows {
		con.linef("And %d more, which --json lists.", len(rows)-maxSQLRows)
	}
}

func printSQLStore(con *console, store apiv1.SQLStore, rows []apiv1.SQLRow, seconds float64) {
	name, sampled := cmp.Or(store.Name, store.Hosts[0].Host), store.Hosts[0]
	if i := slices.IndexFunc(store.Hosts, func(h apiv1.SQLHost) bool { return h.Error == "" }); i < 0 {
		con.linef("%s: the load is not known.", name)
	} else {
		sampled = store.Hosts[i]
		con.linef("%s: a load of %.1f busy sessions over %gs. %s has %d of %d connections in use.",
			name, store.Load, seconds, sampled.Host, sampled.Connections, sampled.MaxConnections)
	}
	for _, h := range store.Hosts {
		if problem := cmp.Or(h.Error, h.Warning); problem != "" {
			con.linef("! %s: %s", h.Host, problem)
		}
	}
	printSQLLoad(con, rows)
	printSessions(con, "LOCKS", store.Locks, len(store.Hosts) > 1)
	printSessions(con, "TRANSACTIONS", store.Transactions, len(store.Hosts) > 1)
	var rules [][]string
	for _, r := range store.Rules {
		rules = append(rules, []string{r.ID, r.Target, strconv.FormatInt(r.Cancelled, 10), r.Error})
	}
	sparseSection(con, []string{"RULE", "TARGET", "CANCELLED", "ERROR"}, rules)
	for _, advice := range store.Advice {
		con.heading(advice.Text, advice.Commands...)
	}
	if len(store.Advice) == 0 && sampled.Error == "" {
		con.heading("Nobody stands out.")
	}
}

func printSQLLoad(con *console, rows []apiv1.SQLRow) {
	var table [][]string
	for _, r := range rows {
		waiting := ""
		if r.Waiting > 0 {
			waiting = fmt.Sprintf("%.2f", r.Waiting)
		}
		table = append(table, []string{
			fmt.Sprintf("%.2f", r.Load), human.Waits(r), waiting, human.Seconds(r.OldestSeconds),
			r.Job, r.Tenant, r.App, r.ID, human.Brief(r.Query),
		})
	}
	sparseSection(con, []string{"LOAD", "ON", "BLOCKED", "OLDEST", "JOB", "TENANT", "APP", "ID", "QUERY"}, table)
}

func printSessions(con *console, title string, sessions []apiv1.SQLSession, withHosts bool) {
	var table [][]string
	for _, s := range sessions {
		id, open := strconv.FormatInt(s.Session, 10), ""
		if s.Depth > 0 {
			id = strings.Repeat("  ", min(s.Depth, 10)-1) + "└ " + id
		}
		if s.Alike > 0 {
			id += fmt.Sprintf(" and %d more", s.Alike)
		}
		if s.Guessed {
			id += " (probably)"
		}
		if s.TransactionSeconds > 0 {
			open = human.Seconds(s.TransactionSeconds)
		}
		if !withHosts {
			s.Host = ""
		}
		table = append(table,
			[]string{id, s.Host, human.SQLWho(s.SQLWho), human.SQLState(s), open, human.Brief(s.Query)})
	}
	sparseSection(con, []string{title, "HOST", "WHO", "STATE", "OPEN", "QUERY"}, table)
}
