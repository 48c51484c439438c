// Package inventory finds the replicas of a store: from its primary, HAProxy,
// ProxySQL or Vitess.
package inventory

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Options name one place to ask. The zero value names none.
type Options struct {
	Primary  *Primary
	HAProxy  *HAProxy
	ProxySQL *ProxySQL
	Vitess   *Vitess
	// Port, if set, replaces the port of every host found.
	Port int
}

// Primary asks a primary which replicas are attached to it.
type Primary struct {
	// ForgetAfter is how long a replica that has detached stays on the list. One
	// that broke looks just like one that was retired.
	ForgetAfter time.Duration
}

// Finder follows one list of hosts. It is not safe for concurrent use.
type Finder struct {
	options  Options
	client   *http.Client
	attached func(context.Context) ([]string, error)

	hosts []string
	// until holds, for a primary, when each replica is forgotten, and for
	// ProxySQL, when a server that was out of service may count again.
	until map[string]time.Time
}

// NewFinder returns a Finder. Attached asks the primary for its replicas, and is
// needed only with [Options.Primary].
func NewFinder(o Options, client *http.Client, attached func(context.Context) ([]string, error)) *Finder {
	return &Finder{options: o, client: client, attached: attached, until: make(map[string]time.Time)}
}

// Recall counts hosts as attached to the primary at now, such as those that an earlier run found.
func (f *Finder) Recall(hosts []string, now time.Time) {
	for _, addr := range hosts {
		f.until[addr] = now.Add(f.options.Primary.ForgetAfter)
	}
}

// Find returns the hosts as sorted host:port addresses. With an error it still
// returns all that were known before, since a failure to ask must not hide a
// replica that lags.
func (f *Finder) Find(ctx context.Context, now time.Time) ([]string, error) {
	maps.DeleteFunc(f.until, func(_ string, until time.Time) bool { return !now.Before(until) })
	var (
		found []string
		err   error
	)
	switch o := f.options; {
	case o.Primary != nil:
		found, err = f.askPrimary(ctx, now)
	case o.HAProxy != nil:
		found, err = o.HAProxy.hosts(ctx, f.client)
	case o.ProxySQL != nil:
		found, err = o.ProxySQL.hosts(ctx, now, f.until)
	case o.Vitess != nil:
		found, err = o.Vitess.hosts(ctx, f.client)
	}
	for i, addr := range found {
		host, _, err := net.SplitHostPort(addr)
		if err == nil && f.options.Port != 0 {
			found[i] = net.JoinHostPort(host, strconv.Itoa(f.options.Port))
		}
	}
	if err != nil {
		found = append(found, f.hosts...)
	}
	slices.Sort(found)
	f.hosts = slices.Compact(found)
	return slices.Clone(f.hosts), err
}

func (f *Finder) askPrimary(ctx context.Context, now time.Time) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	attached, err := f.attached(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking the primary for its replicas: %w", err)
	}
	f.Recall(attached, now)
	return slices.Collect(maps.Keys(f.until)), nil
}

const (
	timeout  = 5 * time.Second
	maxReply = 32 << 20
)

// get is [probe.Get] within a time.
func get(ctx context.Context, client *http.Client, u *url.URL, timeout time.Duration) (int, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return probe.Get(ctx, client, u, maxReply)
}

// HTTPCheck is a page on each database host that says whether it is in service.
type HTTPCheck struct {
	Port int
	Path string
}

// Withdrawn reports whether the host at addr has taken itself out of service, by
// answering 404. Any other answer, or none, leaves it in: it may be the one that lags.
func (c HTTPCheck) Withdrawn(ctx context.Context, client *http.Client, addr string) bool {
	host, _, _ := net.SplitHostPort(addr)
	base := url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(c.Port)), Path: "/"}
	page, err := base.Parse(c.Path)
	if err != nil {
		return false
	}
	status, _, _ := get(ctx, client, page, time.Second)
	return status == http.StatusNotFound
}
