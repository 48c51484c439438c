// Package look finds out, in a few seconds and from outside, what takes a Redis server's time.
//
// It writes no key and changes no setting. Command statistics say how long each command ran. The slow log, HOTKEYS and
// short samples of MONITOR say for which keys and clients. It does without any that the server refuses.
package look

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Report is what was seen. Each list has the costliest first. A cost is an estimated share of one server's time.
type Report struct {
	Seconds  float64   `json:"seconds"`
	Servers  []Server  `json:"servers"`
	Keys     []Key     `json:"keys"`
	Commands []Command `json:"commands"`
	Clients  []Client  `json:"clients"`
	// Unseen says what could not be seen, and why.
	Unseen []string `json:"unseen"`
}

// A Server is one that was looked at.
type Server struct {
	Addr string `json:"addr"`
	// CPU is a share of one core. It and Requests are nil if the server does not say.
	CPU      *float64 `json:"cpu"`
	Requests *float64 `json:"requests_per_second"`
	// Sources are the commands that the figures come from.
	Sources []string `json:"sources"`
}

// A Key is one key's cost.
type Key struct {
	Key       string  `json:"key"` // with \xNN escapes
	Truncated bool    `json:"truncated,omitempty"`
	Server    string  `json:"server"`
	Cost      float64 `json:"cost"`
	Requests  float64 `json:"requests_per_second,omitempty"`
	Command   string  `json:"command,omitempty"` // its costliest
	Elements  int64   `json:"elements,omitempty"`
	Bytes     int64   `json:"bytes,omitempty"` // of a string
	Remedy    string  `json:"remedy"`
}

// A Command is one command's cost.
type Command struct {
	Command string  `json:"command"`
	Server  string  `json:"server"`
	Cost    float64 `json:"cost"`
	Calls   float64 `json:"calls_per_second"`
	Remedy  string  `json:"remedy"`
}

// A Client is one connection's cost.
type Client struct {
	Addr    string  `json:"addr"`
	Name    string  `json:"name,omitempty"`
	Server  string  `json:"server"`
	Cost    float64 `json:"cost"`
	Command string  `json:"command"` // its costliest
	Remedy  string  `json:"remedy"`
}

const (
	listed = 10
	// patience is how long a server may take over one question. It may be in the middle of a slow command.
	patience = 5 * time.Second
)

// At looks at the server of a URL, or at every node of its Cluster, for about so long. If ctx ends sooner, it reports
// what it has seen. Addr is the server's, for the report.
func At(ctx context.Context, url, addr string, length time.Duration) (Report, error) {
	began := time.Now()
	first := &watch{url: url, name: addr}
	if err := first.connect(ctx); err != nil {
		return Report{}, err
	}
	watches := []*watch{first}
	for _, other := range otherNodes(first.ask(ctx, "CLUSTER", "NODES")) {
		watches = append(watches, &watch{url: url, addr: other, name: other})
	}
	first.refusals = nil // A standalone server refuses that.

	// The last questions come within the time too.
	end := began.Add(length - min(length/20, time.Second/2))
	var all sync.WaitGroup
	for _, w := range watches {
		all.Go(func() { w.run(ctx, end) })
	}
	all.Wait()
	if !slices.ContainsFunc(watches, func(w *watch) bool { return len(w.sources) > 0 }) {
		return Report{}, fmt.Errorf("nothing could be seen: %s", strings.Join(first.unseen(), "; "))
	}
	if first.clustered && len(watches) == 1 {
		first.notes = append(first.notes, "the Cluster's other nodes, if it has any: CLUSTER NODES named none")
	}
	return reportOn(watches, time.Since(began)), nil
}

// otherNodes returns the addresses in a reply to CLUSTER NODES, but for that of the node which gave it.
func otherNodes(reply resp.Raw) (addrs []string) {
	for line := range strings.Lines(string(reply.Bytes())) {
		fields := strings.Fields(line)
		if len(fields) < 3 || strings.Contains(fields[2], "myself") || strings.Contains(fields[2], "noaddr") {
			continue
		}
		addr, _, _ := strings.Cut(fields[1], "@")
		if colon := strings.LastIndexByte(addr, ':'); strings.Count(addr, ":") > 1 { // IPv6, without its brackets
			addr = "[" + addr[:colon] + "]" + addr[colon:]
		}
		addrs = append(addrs, addr)
	}
	return addrs
}

func reportOn(watches []*watch, took time.Duration) Report {
	r := Report{
		Seconds: took.Round(time.Second / 10).Seconds(),
		Keys:    []Key{}, Commands: []Command{}, Clients: []Client{}, Unseen: []string{},
	}
	where := map[string][]string{}
	for _, w := range watches {
		if len(w.sources) > 0 {
			w.weigh(&r)
		}
		for _, note := range w.unseen() {
			if where[note] == nil {
				r.Unseen = append(r.Unseen, note)
			}
			where[note] = append(where[note], w.name)
		}
	}
	for i, note := range r.Unseen {
		if len(where[note]) < len(watches) {
			r.Unseen[i] = "on " + strings.Join(where[note], ", ") + ", " + note
		}
	}
	r.Keys = costliest(r.Keys, func(k Key) (float64, string) { return k.Cost, k.Key })
	r.Commands = costliest(r.Commands, func(c Command) (float64, string) { return c.Cost, c.Command })
	r.Clients = costliest(r.Clients, func(c Client) (float64, string) { return c.Cost, c.Addr })
	return r
}

func costliest[T any](rows []T, of func(T) (cost float64, name string)) []T {
	slices.SortFunc(rows, func(a, b T) int {
		costA, nameA := of(a)
		costB, nameB := of(b)
		return cmp.Or(cmp.Compare(costB, costA), strings.Compare(nameA, nameB))
	})
	return rows[:min(len(rows), listed)]
}
