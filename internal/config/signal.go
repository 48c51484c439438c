package config

import (
	"regexp"
	"strings"
	"time"
)

// Signal is a figure besides lag that a store is judged by.
type Signal struct {
	// Measure is a built-in figure. Otherwise there is a query, for Prometheus if
	// that is set.
	Measure    string `yaml:"measure"`
	Query      string `yaml:"query"`
	Prometheus URL    `yaml:"prometheus"`
	// IsLag says that the query returns seconds of replication lag.
	IsLag    bool          `yaml:"is_lag"`
	On       string        `yaml:"on"`
	Max      float64       `yaml:"max"`
	Interval time.Duration `yaml:"interval"`
}

// onPrimary is the value of on that names no group.
const onPrimary = "primary"

func (s *Signal) setDefaults() { s.On = onPrimary }

const minInterval = 20 * time.Millisecond

func (s *Signal) check(p *problems) {
	switch {
	case p.failed("measure") || p.failed("query"):
	case (s.Measure == "") == (strings.TrimSpace(s.Query) == ""):
		p.add("", "needs either a measure or a query")
	case s.Measure != "":
		p.oneOf("measure", s.Measure, "running", "undo_backlog")
		for _, key := range []string{"prometheus", "is_lag"} {
			if p.given(key) {
				p.add(key, "goes with a query")
			}
		}
	}
	if p.given("prometheus") && p.given("on") {
		p.add("on", "has no effect on a query for Prometheus")
	}
	p.checkHTTP("prometheus", s.Prometheus)
	if !p.given("max") {
		p.add("max", "is needed: the highest value at which writes may go on")
	}
	if p.given("interval") && s.Interval < minInterval {
		p.add("interval", "must be at least %v", minInterval)
	}
}

// checkIn checks what depends on the rest of the store.
func (s *Signal) checkIn(store *Store, name string, p *problems) {
	p.checkName("", name)
	if name == "lag" || strings.HasPrefix(name, "lag.") {
		p.add("", "that name is taken by replication lag")
	}
	_, isGroup := store.AllGroups()[s.On]
	switch storeType := store.StoreType(); {
	case !s.Prometheus.IsZero():
	case s.On == onPrimary && store.Primary.IsZero():
		p.add("on", "the store has no primary to read this from; give it one, or set `on: replicas`")
	case s.On != onPrimary && !isGroup:
		p.add("on", "must be primary, or a group that has replicas")
	case s.Measure == "undo_backlog" && storeType != "mysql", s.Measure != "" && storeType == "redis":
		p.add("measure", "a store of type %s has no such measure", storeType)
	}
}

// Heartbeat is a table to read lag from, in place of the replicas' positions.
type Heartbeat struct {
	Table     string `yaml:"table"`
	UTC       bool   `yaml:"utc"`
	ServerIDs []int  `yaml:"server_ids"`
}

var tableName = regexp.MustCompile(`^[A-Za-z_][\w$]*(\.[A-Za-z_][\w$]*)?$`)

func (h *Heartbeat) check(p *problems) {
	if !tableName.MatchString(h.Table) {
		p.add("table", "must be a table's name, such as percona.heartbeat")
	}
}
