package web

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/config"
)

// Access is what a route asks of its callers.
type Access uint8

// The kinds of access.
const (
	needsToken Access = 1 << iota // if the node has one, as it must off loopback
	// ChangesOpenly needs no token, but no page on another site may cause it, whatever its method.
	ChangesOpenly

	Open    Access = 0
	Reads          = needsToken
	Changes        = needsToken | ChangesOpenly
)

// guard decides who may use the HTTP API.
type guard struct {
	addr    config.Addr
	origins http.CrossOriginProtection
	rules   atomic.Pointer[guardRules]
}

type guardRules struct {
	tokens tokens
	hosts  []string // in lower case
}

// Reload reads the tokens and the hosts.
func (g *guard) Reload(cfg *config.Config) (apply func(), err error) {
	// The address is the one in use: a new one in cfg waits for a restart.
	if !cfg.HasToken() && !g.addr.Loopback() {
		return nil, fmt.Errorf("%s is not loopback, so the API needs a token", g.addr)
	}
	machine, _ := os.Hostname()
	rules := &guardRules{tokens: tokensOf(cfg)}
	for _, host := range append([]string{"localhost", machine, string(g.addr)}, cfg.HTTPHosts...) {
		rules.hosts = append(rules.hosts, hostOf(host))
	}
	return func() { g.rules.Store(rules) }, nil
}

// Protect returns h behind the checks that a calls for. An open route gets none, and so costs nothing.
func (g *guard) Protect(a Access, h http.Handler) http.Handler {
	if a == Open {
		return h
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rules := g.rules.Load()
		holder, err := rules.tokens.identify(r)
		if a&needsToken != 0 && err != nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="heatsink"`)
			WriteProblem(w, http.StatusUnauthorized, err.Error())
			return
		}
		if a&ChangesOpenly != 0 && holder.Viewer {
			const why = "the token %s is a viewer's, which can change nothing"
			WriteProblem(w, http.StatusForbidden, fmt.Sprintf(why, holder.Name))
			return
		}
		// With no token, only the Host keeps a page whose name was pointed at loopback from reading key names.
		if (a&ChangesOpenly != 0 || len(rules.tokens) == 0) && !rules.expects(r.Host) {
			const why = "the Host %.100q is not expected: if it names this server, add it to http_hosts"
			WriteProblem(w, http.StatusForbidden, fmt.Sprintf(why, hostOf(r.Host)))
			return
		}
		if a&ChangesOpenly != 0 && g.crossOrigin(r) {
			WriteProblem(w, http.StatusForbidden, "a page from another origin may not change state")
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		h.ServeHTTP(w, rules.tokens.sign(r, holder))
	})
}

// expects accepts any IP address, since only a name can be pointed at this server by someone else.
func (rules *guardRules) expects(hostPort string) bool {
	host := hostOf(hostPort)
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || slices.Contains(rules.hosts, host)
}

func (g *guard) crossOrigin(r *http.Request) bool {
	asPost := *r // the standard check lets every GET through, and some of Freno's change state
	asPost.Method = http.MethodPost
	return g.origins.Check(&asPost) != nil
}

func hostOf(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}
