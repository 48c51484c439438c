package mover

import (
	"cmp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// MONITOR costs Redis about as much as the commands that it shows. So a lookout
// watches only this much of each second, which on a quiet shard is all of it.
const (
	watchLines = 20_000
	watchBytes = 8 << 20
	// maxWriters bounds the connections that are under suspicion.
	maxWriters = 10_000
)

// A lookout watches a source for what would not follow its keys: a program that is
// connected to it directly, and a script that uses a key which it does not declare.
type lookout struct {
	source   *conn
	change   placement.Change
	commands *command.Table
	// written, if set, hears of every write. The lookout then takes no breaks.
	written func(key []byte)
	// deleting means that the UNLINKs are the mover's, or else leave nothing to keep.
	deleting atomic.Bool

	watcher  *conn // nil if Redis forbids MONITOR
	opened   time.Time
	judged   time.Time
	mayList  bool
	outsider string // the address of a connection that is no node's, and last ran a write
	recent   bool   // and did so just now
	// twemproxy is the address of a connection that could be twemproxy's, and last used a key.
	twemproxy string

	mu      sync.Mutex
	link    *backend.Link
	lines   int
	bytes   int
	script  script            // the last one that began
	writers map[string]string // by address, a moving key that it has written
	nodes   map[string]bool   // the addresses of nodes' links
	found   error
}

// A script is a call of one, as MONITOR has shown it.
type script struct {
	addr string
	// runsOn is the shard that the same call goes to after the switch.
	runsOn string
}

func (m *Mover) newLookout(source *conn, change placement.Change, written func([]byte)) (*lookout, error) {
	l := &lookout{
		source: source, change: change, commands: m.backend.Commands(), written: written,
		writers: map[string]string{}, nodes: map[string]bool{},
	}
	return l, l.open()
}

func (l *lookout) open() error {
	link := l.source.shard.Open(l.source.shard.Own(2, 0))
	l.watcher, l.opened = newConn(l.source.ctx, l.source.shard, link), time.Now()
	l.mu.Lock()
	l.link, l.lines, l.bytes, l.script = link, 0, 0, script{}
	l.mu.Unlock()
	link.Listen(l)
	monitor := backend.Subscription{Command: "monitor"}
	r := link.Run(&backend.Request{Wire: resp.Command("MONITOR"), Subscription: monitor})
	if r.Outcome != backend.Replied {
		return cmp.Or(l.source.ctx.Err(), r.Reply.Err())
	}
	err := l.source.verdict("MONITOR", r.Reply)
	if isRefusal(err) {
		link.Close()
		l.watcher, err = nil, nil
	}
	if err != nil {
		return err
	}
	// From here on, a node's link is either on the list or seen to name itself.
	err = l.list()
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.writers)
	return err
}

// list finds out which connections are nodes'.
func (l *lookout) list() error {
	connections, err := l.source.connections()
	l.mayList, l.outsider, l.recent, l.twemproxy = connections != nil, "", false, ""
	l.mu.Lock()
	defer l.mu.Unlock()
	socketShared := false
	for _, c := range connections {
		if c.node() != "" {
			l.nodes[c.addr()] = true
			continue
		}
		last := l.commands.Lookup([][]byte{[]byte(c.field("cmd"))})
		wrote := last.Is(command.Write|command.Script) && !last.Is(command.Unknown) || last.Name == "exec"
		if wrote && !l.recent {
			idle, _ := strconv.Atoi(c.field("idle"))
			l.outsider, l.recent = c.addr(), idle <= 2
		}
		if l.change.From.Ring != nil && c.anonymous() && last.TakesKeys() {
			l.twemproxy = c.addr()
		}
		socketShared = socketShared || wrote && c.addr() == overSocket
	}
	l.nodes[overSocket] = !socketShared
	return err
}

// look refuses the move if the lookout has seen such a writer. It must be called often.
func (l *lookout) look() error {
	l.judged = time.Now()
	l.mu.Lock()
	found, link := l.found, l.link
	delete(l.nodes, overSocket) // Only a new list can tell who has used it since.
	_, _, suspected := l.stranger()
	l.mu.Unlock()
	if found != nil {
		return found
	}
	if suspected && l.mayList {
		if err := l.list(); err != nil {
			return err
		}
		l.mu.Lock()
		addr, key, seen := l.stranger()
		l.mu.Unlock()
		if seen {
			return refusef("a program at %s writes the key %.200q straight to shard %s, and would not follow it; "+
				"have it connect to Heatsink, or stop it", addr, key, l.source.name)
		}
	}
	if l.watcher == nil || l.written != nil || time.Since(l.opened) < time.Second {
		return nil
	}
	if !link.Failed() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.opened, l.lines, l.bytes = time.Now(), 0, 0
		return nil
	}
	return l.open()
}

// glance is look, unless there has just been one.
func (l *lookout) glance() error {
	if time.Since(l.judged) < calmPoll {
		return nil
	}
	return l.look()
}

// checkTwemproxy refuses to leave a ring while twemproxy may be there. Even if it is idle now, or only reads,
// it would look for keys in their old places.
func (l *lookout) checkTwemproxy(move *apiv1.Move) error {
	if l.change.From.Ring == nil || move.TrustWriters {
		return nil
	}
	if err := l.list(); err != nil || l.twemproxy == "" {
		return err
	}
	return refusef("a program at %s uses keys straight on shard %s, as twemproxy does, and would not follow them; "+
		"stop every twemproxy first, or add --trust-writers if it is something else", l.twemproxy, l.source.name)
}

// stranger returns a writer that is not known to be a node. It needs l.mu.
func (l *lookout) stranger() (addr, key string, found bool) {
	for addr, key := range l.writers {
		if !l.nodes[addr] {
			return addr, key, true
		}
	}
	return "", "", false
}

var _ backend.Listener = (*lookout)(nil)

// End implements backend.Listener.
func (*lookout) End() {}

// Push implements backend.Listener.
func (l *lookout) Push(frame resp.Raw) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines, l.bytes = l.lines+1, l.bytes+len(frame)
	if l.written == nil && (l.lines > watchLines || l.bytes > watchBytes) {
		l.link.Close()
		return
	}
	addr, args := parseMonitored(string(frame.Bytes()))
	if len(args) == 0 {
		return
	}
	cmd := l.commands.Lookup(args)
	if cmd.Name == "unlink" && l.deleting.Load() {
		return
	}
	if cmd.Name == "hello" && backend.NodeOfLink(string(args[len(args)-1])) != "" {
		l.nodes[addr] = true
	}
	var keys [][]byte
	if cmd.Accepts(len(args)) && !cmd.Is(command.Channel) {
		for _, i := range cmd.AppendKeys(nil, args) {
			keys = append(keys, args[i])
		}
	}
	if cmd.Is(command.Script) {
		l.script = script{addr, l.runsOn(keys)}
	}
	for _, key := range keys {
		l.see(addr, key, cmd.Is(command.Write))
	}
}

// see judges one use of a key. It needs l.mu.
func (l *lookout) see(addr string, key []byte, writes bool) {
	if placement.IsOwnKey(key) {
		return
	}
	if addr == "lua" {
		addr = l.script.addr
		if home := l.homeOf(key); addr != "" && home != l.script.runsOn && l.found == nil {
			l.found = refusef("a script on shard %s uses the key %.200q without declaring it; after the move the "+
				"script would run on shard %s, and the key would be on shard %s. Pass the key in KEYS",
				l.source.name, key, l.script.runsOn, home)
		}
	}
	if !writes || l.homeOf(key) == l.source.name {
		return
	}
	if l.written != nil {
		l.written(key)
	}
	if addr != "" && (!l.nodes[addr] || addr == overSocket) && len(l.writers) < maxWriters {
		l.writers[addr] = string(key)
	}
}

// homeOf returns where a key that is on the source will be after the switch.
func (l *lookout) homeOf(key []byte) string {
	return cmp.Or(l.change.Leaves(l.source.name, key), l.source.name)
}

func (l *lookout) runsOn(declared [][]byte) string {
	switch {
	case len(declared) > 0:
		return l.homeOf(declared[0])
	case l.change.From.Slots.Owner(0) == l.source.name: // Nodes send a script without keys to this slot's owner.
		return l.change.To.Slots.Owner(0)
	}
	return l.source.name
}

// parseMonitored reads a line such as: 1700000000.1 [0 127.0.0.1:5000] "set" "k" "v".
func parseMonitored(line string) (addr string, args [][]byte) {
	m, ok := resp.ParseMonitor(line)
	if strings.HasPrefix(m.Client, "unix:") {
		m.Client = overSocket
	}
	if !ok {
		return m.Client, nil
	}
	return m.Client, m.Args
}
