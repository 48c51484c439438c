package proxy

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A listing is one of the proxy's clients at one moment, as CLIENT LIST and CLIENT KILL see it.
type listing struct {
	*profile
	session   *session
	age, idle int64 // in seconds
	flags     string
}

func (s *session) listing(now time.Time) listing {
	l := listing{profile: s.profile.Load(), session: s}
	age := now.Sub(s.since)
	l.age, l.idle = int64(age.Seconds()), int64((age - time.Duration(s.activeAt.Load())).Seconds())
	if s.blocked.Load() != nil {
		l.flags = "b"
	}
	l.flags += l.modes.String()
	if l.flags == "" {
		l.flags = "N"
	}
	return l
}

func (l listing) String() string {
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 "+
		"multi=-1 cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s\n",
		l.session.id, l.session.conn.RemoteAddr(), l.session.conn.LocalAddr(), l.name, l.age, l.idle, l.flags, l.db,
		l.session.lastCommandName(), l.user, l.protocol, l.libName, l.libVersion)
}

func (s *session) lastCommandName() string {
	if c := s.lastCommand.Load(); c != nil && c.Name != "" {
		return c.Name
	}
	return "NULL"
}

// Who implements call.Client.
func (s *session) Who() (addr, name string) {
	return s.conn.RemoteAddr().String(), s.profile.Load().name
}

// A clientFilter is the options of CLIENT LIST or CLIENT KILL, in Redis and Valkey,
// by their names in lower case. Redis judges whether they are well formed.
type clientFilter map[string][]string

func parseClientFilter(args [][]byte) clientFilter {
	f := clientFilter{}
	for len(args) >= 2 {
		name, n := strings.ToLower(string(args[0])), 1
		if name == "id" || name == "not-id" { // These take several values, and add up.
			for n+1 < len(args) && isNumber(args[n+1]) {
				n++
			}
		} else {
			f[name] = nil
		}
		for _, value := range args[1 : 1+n] {
			f[name] = append(f[name], string(value))
		}
		args = args[1+n:]
	}
	return f
}

func isNumber(b []byte) bool {
	_, ok := resp.ParseInt(b)
	return ok
}

// selects reports whether the client passes every option. An option that is not
// known here selects nobody.
func (f clientFilter) selects(l listing, asker *session) bool {
	for name, values := range f {
		name, negated := strings.CutPrefix(name, "not-")
		has, known := l.has(name, values, asker)
		if !known || has == negated {
			return false
		}
	}
	return true
}

func (l listing) has(option string, values []string, asker *session) (has, known bool) {
	c, value := l.session, values[0]
	n, _ := strconv.ParseInt(value, 10, 64)
	switch option {
	case "id":
		has = slices.Contains(values, strconv.FormatInt(c.id, 10))
	case "addr":
		has = value == c.conn.RemoteAddr().String()
	case "laddr":
		has = value == c.conn.LocalAddr().String()
	case "ip":
		host, _, _ := net.SplitHostPort(c.conn.RemoteAddr().String())
		has = value == host
	case "type":
		kind := "normal"
		if l.modes&subscribed != 0 {
			kind = "pubsub"
		}
		has = strings.EqualFold(value, kind)
	case "skipme":
		has = c != asker || strings.EqualFold(value, "no")
	case "user":
		has = value == l.user
	case "name":
		has = value == l.name
	case "lib-name":
		has = value == l.libName
	case "lib-ver":
		has = value == l.libVersion
	case "db":
		has = n == int64(l.db)
	case "maxage":
		has = l.age >= n
	case "idle":
		has = l.idle >= n
	case "flags":
		has = strings.Trim(value, l.flags) == ""
	case "capa":
		has = strings.Trim(value, l.capabilities) == ""
	default:
		return false, false
	}
	return has, true
}

// modes are what a client has switched on, in the order of their letters in CLIENT LIST.
type modes uint8

const (
	subscribed modes = 1 << iota
	monitoring
	inMulti
	tracking
	noEvict
	noTouch
	importSource
)

func (m modes) String() string {
	var letters []byte
	for i, letter := range []byte("POxteTI") {
		if m&(1<<i) != 0 {
			letters = append(letters, letter)
		}
	}
	return string(letters)
}

func modeSetBy(command string) modes {
	switch command {
	case "client|no-evict":
		return noEvict
	case "client|no-touch":
		return noTouch
	}
	return importSource
}

// setMode lets other sessions see that a mode has begun or ended.
func (s *session) setMode(m modes, on bool) {
	if on != (s.profile.Load().modes&m != 0) {
		s.editProfile(func(p *profile) { p.modes ^= m })
	}
}
