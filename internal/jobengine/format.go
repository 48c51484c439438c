package jobengine

import (
	"bytes"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// The held-job format, version 1. Under NAMESPACE:heatsink:v1: there are
//
//	bin:NAME     a list of entries, the oldest at the tail
//	quarantined  the set of NAMEs in that state; likewise parked and outbound
//	gate:GATE    a sorted set of parked NAMEs that wait for one thing
//	due          a sorted set of GATEs, by when to look at each next
//	aside:QUEUE  the oldest jobs of a queue, while it is being swept
//	sweeping     the set of those QUEUEs
//	taken:NODE   a hash of copies of the jobs that a node is handing out; see keep.lua
//	takers       a hash of those NODEs, each with a stamp that changes while it lives
//	seen         a sorted set of facts about the traffic, by when each was last true
//	replays      a hash of the replays under way, and stop:ID who has asked one to stop
//	rules        a hash of the rules in force; with ended and edition, see Ledger
//
// The keys of fair queues are in fair.go.
//
// A NAME is STATE/ACTION/RULE/LANE/SYSTEM/QUEUE/CLASS/TENANT, each percent-encoded. For jobs
// that have either, /PRIORITY/DUE follows.
// An entry is the time it was held in Unix milliseconds, a space, the job's ID
// unless the payload has it, a newline, and the payload as it came.
//
// Jobs in a bin look alike to every rule, so they are counted, filtered and judged
// without being read. The other keys under the prefix hold no jobs.
const formatPrefix = "heatsink:v1:"

// keys names the engine's own things in Redis.
type keys struct{ own string }

// Prefix returns what a namespace puts before each key.
func Prefix(namespace string) string {
	if namespace == "" {
		return ""
	}
	return strings.TrimSuffix(namespace, ":") + ":"
}

func (k keys) aside(queue string) string { return k.own + "aside:" + queue }
func (k keys) paced(queue string) string { return k.own + "paced:" + queue }

// A State says where a job is.
type State = string

// The states of held jobs.
const (
	Quarantined State = "quarantined" // waits for a person
	Parked      State = "parked"      // returns by itself
	Outbound    State = "outbound"    // waits to be taken to a shell, or to a ClientSystem
)

// The states of jobs that their system has.
const (
	Queued    State = "queued"
	Scheduled State = "scheduled"
	Retrying  State = "retrying"
	Dead      State = "dead"
	Running   State = "running"
	// Prefetched jobs are with a worker, which has not acknowledged them.
	Prefetched State = "prefetched"
)

// A bin is held jobs of one kind.
type bin struct {
	state  State
	action jobs.Action // empty, like rule, for jobs that are only going back
	rule   string
	lane   string // the tenant, under a limit for each
	system string
	job    jobs.Job // with no ID
}

func (b bin) name() string {
	j := b.job
	name := joinName(b.state, string(b.action), b.rule, b.lane, b.system, j.Queue, j.Class, j.Tenant)
	if j.Priority != "" || j.Due != 0 {
		name += "/" + joinName(j.Priority, strconv.FormatInt(j.Due, 10))
	}
	return name
}

func parseBin(name []byte) (bin, bool) {
	f := splitName(string(name))
	if len(f) != 8 && len(f) != 10 {
		return bin{}, false
	}
	j := jobs.Job{Queue: f[5], Class: f[6], Tenant: f[7]}
	if len(f) == 10 {
		j.Priority = f[8]
		j.Due, _ = strconv.ParseInt(f[9], 10, 64)
	}
	return bin{f[0], jobs.Action(f[1]), f[2], f[3], f[4], j}, true
}

// gate names what a parked bin waits for. Bins under one limit share it.
func (b bin) gate() string {
	switch {
	case b.state != Parked:
		return ""
	case b.action == jobs.Limit && b.job.Due == 0:
		return joinName(b.rule, b.lane)
	}
	return b.name()
}

func joinName(fields ...string) string {
	for i, f := range fields {
		fields[i] = url.PathEscape(f)
	}
	return strings.Join(fields, "/")
}

// splitName returns nil for what joinName cannot have made.
func splitName(name string) []string {
	fields := strings.Split(name, "/")
	for i, f := range fields {
		var err error
		fields[i], err = url.PathUnescape(f)
		if err != nil {
			return nil
		}
	}
	return fields
}

// An entry is a held job.
type entry struct {
	since   time.Time
	id      string
	payload []byte
}

func (n entry) header() []byte {
	h := strconv.AppendInt(make([]byte, 0, 16), n.since.UnixMilli(), 10)
	return append(append(append(h, ' '), url.PathEscape(n.id)...), '\n')
}

func parseEntry(raw []byte) entry {
	header, payload, ok := bytes.Cut(raw, []byte("\n"))
	if !ok {
		payload = raw
	}
	since, id, _ := strings.Cut(string(header), " ")
	ms, _ := strconv.ParseInt(since, 10, 64)
	id, _ = url.PathUnescape(id)
	return entry{time.UnixMilli(ms), id, payload}
}
