package backend

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// An endpoint is how to reach one server.
type endpoint struct {
	addr        string // HOST:PORT, or the path of a Unix socket
	credentials string // as in Identity
	tls         *tls.Config
	// open has the local address of each socket to it, or to an endpoint made from it.
	open *sync.Map
}

func parseURL(raw string, base *tls.Config) (*endpoint, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return nil, errors.New("not a valid URL; percent-encode any special characters in the password")
	case u.Scheme == "unix" && u.Host == "" && strings.HasPrefix(u.Path, "/"):
	case u.Scheme != "redis" && u.Scheme != "rediss":
		return nil, errors.New("the URL must start with redis://, rediss:// or unix:///")
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	case u.Path != "" && u.Path != "/" && u.Path != "/0":
		return nil, errors.New("the URL must not name a database; clients choose theirs, as they do with Redis")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL takes no options; percent-encode any ? or # in the password")
	}
	e := &endpoint{addr: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")), open: new(sync.Map)}
	if u.Scheme == "unix" {
		e.addr = u.Path
	}
	switch password, given := u.User.Password(); {
	case u.User.Username() != "":
		e.credentials = string(resp.Command("AUTH", u.User.Username(), password))
	case given && password != "":
		e.credentials = string(resp.Command("AUTH", password))
	}
	if u.Scheme == "rediss" {
		e.tls = cmp.Or(base, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
		e.tls.ServerName = cmp.Or(e.tls.ServerName, u.Hostname())
	}
	return e, nil
}

func (e *endpoint) network() string {
	if strings.HasPrefix(e.addr, "/") {
		return "unix"
	}
	return "tcp"
}

func parseURLs(what string, urls []string, base *tls.Config) ([]*endpoint, error) {
	endpoints := make([]*endpoint, len(urls))
	for i, raw := range urls {
		e, err := parseURL(raw, base)
		if err != nil {
			return nil, fmt.Errorf("%s %d: %w", what, i+1, err)
		}
		endpoints[i] = e
	}
	return endpoints, nil
}

// at returns an endpoint like e for an address that a server has named. Servers
// announce IP addresses, which certificates seldom list, so an IP address is
// verified against the configured name.
func (e *endpoint) at(addr string) *endpoint {
	next := *e
	next.addr = addr
	host, _, _ := net.SplitHostPort(addr)
	if e.tls != nil && (net.ParseIP(host) == nil || net.ParseIP(e.tls.ServerName) != nil) {
		next.tls = e.tls.Clone()
		next.tls.ServerName = host
	}
	return &next
}
