package cost

import (
	"bytes"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Stat is what Redis has spent on one command, for all of its clients.
type Stat struct {
	Calls int64
	Time  time.Duration
}

// Mean is the time of one call.
func (s Stat) Mean() time.Duration { return s.Time / time.Duration(max(s.Calls, 1)) }

// Stats are by command, in lower case. Subcommands count towards their command.
type Stats map[string]Stat

// StatsOf reads the section commandstats.
func StatsOf(info client.Info) Stats {
	stats := Stats{}
	for field := range info {
		name, ok := strings.CutPrefix(field, "cmdstat_")
		if !ok {
			continue
		}
		name = Family(strings.ToLower(name))
		parts, sum := info.Parts(field), stats[name]
		sum.Calls += parts.Number("calls")
		sum.Time += time.Duration(parts.Number("usec")) * time.Microsecond
		stats[name] = sum
	}
	return stats
}

// Family returns a command's name without its subcommand.
func Family(command string) string {
	family, _, _ := strings.Cut(command, "|")
	return family
}

// Since returns what was spent after an earlier reading. EXEC is left out, since its time is that of other commands.
func (s Stats) Since(earlier Stats) Stats {
	spent := Stats{}
	for name, now := range s {
		was := earlier[name]
		if now.Calls < was.Calls || now.Time < was.Time { // The counters were reset.
			was = Stat{}
		}
		if now.Calls > was.Calls && name != "exec" {
			spent[name] = Stat{now.Calls - was.Calls, now.Time - was.Time}
		}
	}
	return spent
}

// A SlowEntry is one command in Redis's slow log. Redis cuts its arguments short, in number and in length.
type SlowEntry struct {
	ID         int64
	At         time.Time // to the second, by the server's clock
	Took       time.Duration
	Args       [][]byte // at least one
	Addr, Name string   // of the client
}

// SlowArgLimit is the length to which the slow log cuts an argument.
const SlowArgLimit = 128

// slowArgs is the most arguments of an entry. If there were more, the last one only says how many.
const slowArgs = 32

// ParseSlowlog reads a reply to SLOWLOG GET, which has the newest first.
func ParseSlowlog(reply resp.Raw) (entries []SlowEntry) {
	for raw := range reply.Values() {
		id, _ := raw.At(0).Int()
		at, _ := raw.At(1).Int()
		micros, _ := raw.At(2).Int()
		args, _ := client.List(raw.At(3), nil)
		if len(args) == slowArgs && bytes.HasSuffix(args[slowArgs-1], []byte(" more arguments)")) {
			args = args[:slowArgs-1]
		}
		if len(args) > 0 {
			entries = append(entries, SlowEntry{
				ID: id, At: time.Unix(at, 0), Took: time.Duration(micros) * time.Microsecond, Args: args,
				Addr: string(raw.At(4).Bytes()), Name: string(raw.At(5).Bytes()),
			})
		}
	}
	return entries
}
