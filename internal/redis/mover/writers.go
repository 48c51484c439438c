package mover

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// How long a check watches: always, and where there is a sign of scripts or outsiders.
const (
	shortWatch = 200 * time.Millisecond
	longWatch  = 1200 * time.Millisecond
)

// checkWriters watches the sources for a moment.
func (m *Mover) checkWriters(ctx context.Context, sources []*conn, change placement.Change, move *apiv1.Move) error {
	var lookouts []*lookout
	watch := shortWatch
	for _, source := range sources {
		l, err := m.newLookout(source, change, nil)
		if err != nil {
			return err
		}
		about, err := source.info("commandstats")
		if err != nil {
			return err
		}
		if err := cmp.Or(l.checkTwemproxy(move), l.checkBlind(move)); err != nil {
			return err
		}
		if l.watcher != nil && (l.outsider != "" || about.Calls("eval", "evalsha", "fcall") > 0) {
			watch = longWatch
		}
		lookouts = append(lookouts, l)
	}
	for end := time.Now().Add(watch); time.Now().Before(end); {
		if err := clock.Sleep(ctx, shortWatch/4); err != nil {
			return err
		}
		for _, l := range lookouts {
			if err := l.look(); err != nil {
				return err
			}
		}
	}
	return nil
}

const trustAdvice = "; if only Heatsink writes the keys, and every script declares its keys, add --trust-writers"

// checkBlind deals with a source that will not show its writers.
func (l *lookout) checkBlind(move *apiv1.Move) error {
	warn := func(text string) { move.Warnings = append(move.Warnings, "shard "+l.source.name+" forbids "+text) }
	switch {
	case move.TrustWriters:
	case l.watcher == nil && l.recent:
		return refusef("a program at %s writes straight to shard %s, which forbids MONITOR and so will not show "+
			"to which keys"+trustAdvice, l.outsider, l.source.name)
	case l.watcher == nil && l.source.forbids("CLIENT", "TRACKING", "OFF"):
		return errUnwatched(l.source.name)
	case l.watcher == nil:
		warn("MONITOR, so scripts that build key names, and programs that bypass Heatsink, could not be looked for")
	case !l.mayList:
		warn("CLIENT LIST, so programs that bypass Heatsink could not be looked for")
	}
	return nil
}

func errUnwatched(shard string) error {
	return refusef("shard %s forbids both CLIENT TRACKING and MONITOR, so a write that Heatsink does not see "+
		"would be lost"+trustAdvice, shard)
}

// A connection is a line of CLIENT LIST.
type connection string

func (c connection) field(name string) string {
	_, rest, _ := strings.Cut(" "+string(c), " "+name+"=")
	value, _, _ := strings.Cut(rest, " ")
	return value
}

// overSocket stands for every client of a server's Unix socket, which MONITOR does not tell apart.
const overSocket = "the server's Unix socket"

func (c connection) addr() string {
	if strings.Contains(c.field("flags"), "U") {
		return overSocket
	}
	return c.field("addr")
}

// anonymous reports whether it has said nothing of itself. twemproxy never does.
func (c connection) anonymous() bool {
	return c.field("name")+c.field("lib-name") == "" && c.field("resp") != "3"
}

// node returns the node whose link it is, or "".
func (c connection) node() string { return backend.NodeOfLink(c.field("name")) }

// connections returns nil if Redis will not list them.
func (c *conn) connections() (all []connection, _ error) {
	list, err := c.do("CLIENT", "LIST")
	if isRefusal(err) {
		return nil, nil
	}
	for line := range strings.Lines(string(list.Bytes())) {
		all = append(all, connection(line))
	}
	return all, err
}
