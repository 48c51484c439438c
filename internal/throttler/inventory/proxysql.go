package inventory

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// ProxySQL reads a hostgroup from the first admin interface that answers.
type ProxySQL struct {
	URLs      []*url.URL
	Hostgroup int
	// Settle is how long a server must have been back in service to count again.
	Settle time.Duration
}

func (p *ProxySQL) hosts(ctx context.Context, now time.Time, benched map[string]time.Time) (hosts []string, err error) {
	for _, u := range p.URLs {
		var statuses map[string]string
		statuses, err = p.statuses(ctx, u)
		if err != nil {
			err = fmt.Errorf("ProxySQL at %s: %w", u.Host, err)
			continue
		}
		for addr, status := range statuses {
			switch _, resting := benched[addr]; {
			case status == "SHUNNED_REPLICATION_LAG":
				delete(benched, addr)
				hosts = append(hosts, addr)
			case status != "ONLINE":
				benched[addr] = now.Add(p.Settle)
			case !resting:
				hosts = append(hosts, addr)
			}
		}
		break
	}
	return hosts, err
}

func (p *ProxySQL) statuses(ctx context.Context, u *url.URL) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	db, err := probe.OpenMySQL(u)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	// The admin interface has no prepared statements.
	const query = "SELECT srv_host, srv_port, status FROM stats_mysql_connection_pool WHERE hostgroup = %d"
	var host, port, status string
	statuses := make(map[string]string)
	err = probe.Each(ctx, db, fmt.Sprintf(query, p.Hostgroup), []any{&host, &port, &status}, func() {
		statuses[net.JoinHostPort(host, port)] = status
	})
	return statuses, err
}
