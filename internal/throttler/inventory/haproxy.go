package inventory

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// HAProxy reads a pool from the statistics pages of one or more proxies. Each
// server's name must be its host name, or its host and port.
type HAProxy struct {
	URLs []*url.URL
	Pool string
	// DefaultPort goes with names that have none.
	DefaultPort int
}

func (h *HAProxy) hosts(ctx context.Context, client *http.Client) (all []string, failure error) {
	for _, base := range h.URLs {
		page := *base
		page.Path = "/" + strings.TrimPrefix(page.Path, "/") + ";csv;norefresh"
		if page.RawQuery != "" { // as in the default, /haproxy?stats
			page.Path, page.RawQuery = base.Path, page.RawQuery+";csv;norefresh"
		}
		_, body, err := get(ctx, client, &page, timeout)
		var hosts []string
		if err == nil {
			hosts, err = h.parse(body)
		}
		if err != nil {
			failure = fmt.Errorf("HAProxy at %s: %w", base.Host, err)
		}
		all = append(all, hosts...)
	}
	return all, failure
}

// parse returns the servers that are meant to be serving. One that is DOWN counts,
// since lag may be why; one that a person took out (MAINT, DRAIN, NOLB) does not.
func (h *HAProxy) parse(page []byte) ([]string, error) {
	rows, err := csv.NewReader(bytes.NewReader(bytes.TrimPrefix(page, []byte("# ")))).ReadAll()
	if err != nil || len(rows) == 0 {
		return nil, errors.New("its reply is not a whole page of statistics")
	}
	column := func(name string) int { return slices.Index(rows[0], name) }
	pool, name, status := column("pxname"), column("svname"), column("status")
	if min(pool, name, status) < 0 {
		return nil, errors.New("its reply is not a page of statistics")
	}

	var hosts []string
	var whole, steady, wavering bool
	for _, row := range rows[1:] {
		if row[pool] != h.Pool || row[name] == "FRONTEND" {
			continue
		}
		if row[name] == "BACKEND" { // the pool's last row
			whole = true
			continue
		}
		state, detail, _ := strings.Cut(row[status], " ")
		switch {
		case state == "UP" && strings.Contains(detail, "/"):
			wavering = true
		case state == "UP", state == "DOWN", row[status] == "no check":
			steady = steady || state != "DOWN"
			hosts = append(hosts, h.addr(row[name]))
		}
	}
	switch {
	case !whole:
		return nil, fmt.Errorf("it has no pool %q", h.Pool)
	case wavering && !steady:
		// Just after a reload, no server has been checked yet.
		return hosts, fmt.Errorf("no server of pool %q is steadily up yet", h.Pool)
	}
	return hosts, nil
}

func (h *HAProxy) addr(name string) string {
	if _, _, err := net.SplitHostPort(name); err == nil {
		return name
	}
	return net.JoinHostPort(name, strconv.Itoa(h.DefaultPort))
}
