package look

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/cost"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A watch is the look at one server.
type watch struct {
	url, addr, name string
	conn            *backend.Direct
	commands        *command.Table
	clustered       bool

	failure  error
	refusals map[string]string // by command, which is not sent again
	sources  map[string]bool
	notes    []string

	first, last reading
	lastLogged  int64
	calls       map[call]*tally
	sampler     sampler
	sizes       map[string]size          // by key
	tracked     map[string]time.Duration // by key, from HOTKEYS
	clients     []listedClient
}

// A reading is the server's counters at one moment.
type reading struct {
	at   time.Time
	info client.Info
}

// cpu is the server's in seconds, without that of its background threads if it tells them apart.
func (r reading) cpu() (seconds float64, known bool) {
	for _, suffix := range []string{"_main_thread", ""} {
		system, err1 := strconv.ParseFloat(r.info["used_cpu_sys"+suffix], 64)
		user, err2 := strconv.ParseFloat(r.info["used_cpu_user"+suffix], 64)
		if err1 == nil && err2 == nil {
			return system + user, true
		}
	}
	return 0, false
}

// gain is how far a counter has gone since the watch began.
func (w *watch) gain(field string) float64 {
	return float64(max(0, w.last.info.Number(field)-w.first.info.Number(field)))
}

func (w *watch) seconds() float64 { return max(w.last.at.Sub(w.first.at).Seconds(), 0.001) }

// work is how much CPU time the server has taken since the watch began.
func (w *watch) work() (seconds float64, known bool) {
	before, known1 := w.first.cpu()
	now, known2 := w.last.cpu()
	return max(0, now-before), known1 && known2
}

func (w *watch) connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
	defer cancel()
	w.conn, err = backend.DialDirect(ctx, w.url, w.addr)
	return err
}

var errSilent = fmt.Errorf("it did not answer within %s", patience)

// exchange returns a reply for each request, or nil. Ctrl-C does not cut it short, so that the look can end in order.
func (w *watch) exchange(ctx context.Context, requests ...[]byte) []resp.Raw {
	if w.failure != nil || len(requests) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), patience, errSilent)
	defer cancel()
	replies, err := w.conn.Exchange(ctx, requests...)
	if err != nil {
		w.failure = err
		return nil
	}
	return replies
}

// ask returns the reply to a command, or nil if there is none or it is an error.
func (w *watch) ask(ctx context.Context, args ...string) resp.Raw {
	if w.refusals[args[0]] != "" {
		return nil
	}
	replies := w.exchange(ctx, resp.Command(args...))
	if replies == nil || w.refused(args[0], replies[0]) {
		return nil
	}
	return replies[0]
}

func (w *watch) refused(name string, reply resp.Raw) bool {
	const busy = "a part of the time, in which a script kept the server busy; SCRIPT KILL ends one that has not written"
	switch {
	case !reply.IsError():
		return false
	case reply.IsErrorWith("BUSY"):
		w.note(busy)
	default:
		if w.refusals == nil {
			w.refusals = map[string]string{}
		}
		why, _, _ := strings.Cut(string(reply.Bytes()), ", with args")
		w.refusals[name] = why
	}
	return true
}

func (w *watch) note(unseen string) {
	if !slices.Contains(w.notes, unseen) {
		w.notes = append(w.notes, unseen)
	}
}

func (w *watch) unseen() []string {
	missed := map[string]string{
		"INFO":    "each command's time, and the server's CPU",
		"SLOWLOG": "the keys and clients of slow commands",
		"MONITOR": "the keys and clients of commands that are too quick for the slow log",
		"CLIENT":  "the clients' names",
		"HOTKEYS": "the server's own measure of each key",
		"TYPE":    "the keys' sizes",
	}
	var notes []string
	if w.failure != nil {
		notes = append(notes, "all or a part of the time: "+w.failure.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(w.refusals)) {
		// Most servers have no HOTKEYS, and the samples stand in for it.
		if why := w.refusals[name]; name != "HOTKEYS" || !strings.Contains(why, "unknown command") {
			notes = append(notes, fmt.Sprintf("%s: %s was refused (%s)", missed[name], name, why))
		}
	}
	return append(notes, w.notes...)
}

// read takes some sections of INFO, one at a time as servers before Redis 7 need.
func (w *watch) read(ctx context.Context, sections ...string) reading {
	r := reading{info: client.Info{}}
	var requests [][]byte
	for _, section := range sections {
		requests = append(requests, resp.Command("INFO", section))
	}
	if w.refusals["INFO"] == "" {
		for _, reply := range w.exchange(ctx, requests...) {
			if !w.refused("INFO", reply) {
				r.info.Add(reply)
			}
		}
	}
	r.at = time.Now()
	return r
}

// step is the most time from one sample and reading of the slow log to the next.
const step = time.Second

func (w *watch) run(ctx context.Context, end time.Time) {
	if w.conn == nil {
		w.failure = w.connect(ctx)
		if w.failure != nil {
			return
		}
	}
	defer w.conn.Close()
	w.commands, w.sources, w.calls, w.lastLogged = command.NewTable(), map[string]bool{}, map[call]*tally{}, -1
	for _, e := range cost.ParseSlowlog(w.ask(ctx, "SLOWLOG", "GET", "1")) {
		w.lastLogged = e.ID
	}
	w.first = w.read(ctx, "cpu", "stats", "commandstats", "cluster")
	w.clustered = w.first.info["cluster_enabled"] == "1"

	var tracking *hotkeys
	pause := min(step, time.Until(end)/10)
	for round := 0; w.failure == nil && time.Until(end) > pause; round++ {
		// The first pause shows how busy the server is, and so how much may be asked of it.
		if clock.Sleep(ctx, pause) != nil {
			break
		}
		w.last = w.read(ctx, "cpu", "stats", "clients")
		if round == 0 {
			tracking = w.startHotkeys(ctx, end)
		}
		w.readSlowlog(ctx)
		w.sample(ctx, pause)
	}
	if w.failure == nil {
		_ = clock.Sleep(ctx, time.Until(end)) // Ctrl-C ends it early.
	}
	w.readSlowlog(ctx)
	w.last = w.read(ctx, "cpu", "stats", "commandstats", "clients")
	w.endHotkeys(ctx, tracking)
	w.readSizes(ctx)
	w.readClients(ctx)
	if len(cost.StatsOf(w.last.info)) > 0 && len(w.first.info) > 0 {
		w.sources["INFO"] = true
	}
	if w.sampler.skipped != "" && w.sampler.watched == 0 {
		w.note("the keys and clients of commands that are too quick for the slow log: " + w.sampler.skipped)
	}
}

func (w *watch) readSlowlog(ctx context.Context) {
	newest := w.ask(ctx, "SLOWLOG", "GET", "1")
	if newest == nil {
		return
	}
	w.sources["SLOWLOG"] = true
	const most = 128
	fresh, _ := newest.At(0).At(0).Int()
	if newest.At(0) == nil || fresh <= w.lastLogged {
		return
	}
	// A few more may come meanwhile.
	entries := cost.ParseSlowlog(w.ask(ctx, "SLOWLOG", "GET", strconv.FormatInt(min(fresh-w.lastLogged+8, most), 10)))
	for _, e := range slices.Backward(entries) {
		if e.ID <= w.lastLogged {
			continue
		}
		w.lastLogged = e.ID
		for _, t := range w.talliesOf(e.Args, e.Addr) {
			t.logged++
			t.loggedTime += e.Took.Seconds() * t.part
			t.name = e.Name
		}
	}
}

// A listedClient is a line of CLIENT LIST.
type listedClient struct {
	addr, name, command string
	idle                bool
}

func (w *watch) readClients(ctx context.Context) {
	const perClient, always = 5e-6, 200 // seconds, and clients
	work, _ := w.work()
	if n := w.last.info.Number("connected_clients"); n > always && float64(n)*perClient > work/100 {
		w.note("the clients' names: listing so many clients would have been too much work for the server")
		return
	}
	for line := range strings.Lines(string(w.ask(ctx, "CLIENT", "LIST").Bytes())) {
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		idle, _ := strconv.Atoi(fields["idle"])
		w.clients = append(w.clients, listedClient{
			addr: fields["addr"], name: fields["name"], command: cost.Family(fields["cmd"]), idle: idle > 1,
		})
	}
}
