// Package probe reads lag and load from MySQL, MariaDB, PostgreSQL, Redis and
// Prometheus.
//
// A probe returns a true figure or an error that names the cause. Nothing that
// is missing, NULL or hidden by a privilege comes back as zero. Every call ends
// with its context.
package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The types of store.
const (
	MySQL    = "mysql"
	Postgres = "postgres"
	Redis    = "redis"
)

// Server is one database host. It connects when first used, and again after a
// failure. It is not safe for concurrent use.
type Server interface {
	// Head returns how far the server has written its replication stream.
	Head(ctx context.Context) (Head, error)
	// Links returns a replica's progress on each stream that it follows. A link
	// that is down, or having none, is an error.
	Links(ctx context.Context) ([]Link, error)
	// Replicas returns the addresses of the replicas that are attached now.
	Replicas(ctx context.Context) ([]string, error)
	// Query returns the number that an SQL query selects, or a field of Redis's INFO.
	Query(ctx context.Context, query string) (float64, error)
	// Running returns the number of sessions that are at work.
	Running(ctx context.Context) (float64, error)
	// HeartbeatAge returns the age in seconds of a heartbeat.
	HeartbeatAge(ctx context.Context, h Heartbeat) (float64, error)
	Close()
}

// ErrNotReplica is matched by the error of Links on a server that follows no other.
var ErrNotReplica = errors.New("it is not a replica")

// ErrPrivilege is matched by an error that gives the GRANT to run.
var ErrPrivilege = errors.New("a privilege is missing")

// MissingGrant says which GRANT to run.
func MissingGrant(grant, account string) error {
	return fmt.Errorf("%w; run GRANT %s TO %s", ErrPrivilege, grant, account)
}

// Heatsink's sessions say whose they are, so that none of its rules cancels them.
const (
	Name = "heatsink"          // of a connection to PostgreSQL
	Mark = "/*" + Name + "*/ " // in front of a statement
)

// Head is a position in a replication stream, and a time by which it had been written.
type Head struct {
	Stream   string
	Position uint64
	At       time.Time

	// ID tells servers apart whose streams have one name, as clones do, or two
	// that were both given server_id 1. It is empty if the name is enough.
	ID string
	// Past has the streams or IDs of the servers that this one took over from.
	Past []string
	// Writable means that the server takes writes from clients.
	Writable bool
}

// Succeeds reports whether h's server has the history of old's, and went on from there.
func (h Head) Succeeds(old Head) bool {
	return slices.ContainsFunc(h.Past, func(name string) bool {
		return name != "" && (name == old.Stream || name == old.ID)
	})
}

// onAurora adds to err the signal that reads lag on Aurora, whose readers share the writer's storage.
func onAurora(err error, query string) error {
	return fmt.Errorf("%w; on Aurora, give the store only a primary and "+
		"`signals: {reader_lag: {is_lag: true, max: 1, query: %q}}`", err, query)
}

// Link is a replica's progress on one stream.
type Link struct {
	Stream            string
	Source            string // the address that it reads from
	Received, Applied uint64
	// Estimate is the server's own idea of its lag in seconds, or negative if it
	// has none. It is coarse, and serves only until we have watched long enough.
	Estimate float64
}

// Heartbeat is a table in which something keeps writing the time to the column
// ts, as pt-heartbeat does.
type Heartbeat struct {
	Table string
	// UTC says that ts has no zone and is in UTC, not in the server's time.
	UTC bool
	// ServerIDs are the rows to judge, each by itself. Without any, the newest counts.
	ServerIDs []int
}

// Open prepares to probe the server at u, without connecting. Timeout bounds the
// steps that a driver or a server takes outside any call's context.
func Open(storeType string, u *url.URL, timeout time.Duration) (Server, error) {
	switch storeType {
	case MySQL:
		return openMySQL(u, timeout)
	case Postgres:
		return openPostgres(u)
	case Redis:
		return openRedis(u, timeout)
	}
	return nil, fmt.Errorf("unknown type of store %q", storeType)
}

// Addr returns the host and port of u, with the usual port if it has none.
func Addr(storeType string, u *url.URL) string {
	if u.Port() != "" {
		return u.Host
	}
	port := map[string]string{MySQL: "3306", Postgres: "5432", Redis: "6379"}[storeType]
	return net.JoinHostPort(u.Hostname(), port)
}

// Unreachable reports whether err means that no connection could be made.
func Unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func parseNumber(text string) (float64, error) {
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return 0, fmt.Errorf("the query returned %.40q, which is not a number", text)
	}
	return value, nil
}

// Get returns the status and body of a GET. Its errors leave out the URL, which may hold a secret.
func Get(ctx context.Context, client *http.Client, u *url.URL, maxBytes int64) (int, []byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	var resp *http.Response
	if err == nil {
		resp, err = client.Do(req)
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		return 0, nil, e.Err
	} else if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxBytes))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %s", resp.Status)
	}
	return resp.StatusCode, body, err
}
