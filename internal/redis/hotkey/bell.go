package hotkey

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// Redis reports neither SWAPDB nor a change to its users. So every tracker also
// tracks a bell, a key that a node sets and deletes when it has passed such a
// command on, before its client hears.
const bellPrefix = "heatsink:bell"

// bell names a shard's bell. In a Cluster it must be in one of the shard's slots.
func (s *Stage) bell(sh *backend.Shard) string {
	t := s.backend.Topology()
	if !s.backend.IsCluster() || !slices.Contains(t.Shards, sh) {
		return bellPrefix
	}
	name := []byte(bellPrefix)
	for n := int64(0); t.Owner(shard.Slot(name)) != sh && n < 16*shard.Slots; n++ {
		name = strconv.AppendInt(append(name[:len(bellPrefix)], ':'), n, 36)
	}
	return string(name)
}

func unreported(c *call.Call) bool {
	ran := c.Outcome == backend.Unknown || c.Outcome == backend.Replied && !c.Reply.IsError()
	return ran && c.Cmd.Is(command.Sweeping) && (c.Cmd.Name == "swapdb" || strings.HasPrefix(c.Cmd.Name, "acl|"))
}

// ringBells tells the other nodes of the batch's changes that Redis will not.
func (s *Stage) ringBells(b *call.Batch) {
	for _, c := range b.Calls[:b.ReadsFrom] {
		if unreported(c) {
			s.ring(c.Shard)
		}
	}
}

// ringPatience keeps a Redis that has paused writes from holding up an ACL command.
const ringPatience = time.Second

const noticeBell = "Redis will not let Heatsink's user SET and DEL " + bellPrefix + "*, so other nodes' caches " +
	"follow a SWAPDB or an ACL change only within hot.max_stale"

func (s *Stage) ring(sh *backend.Shard) {
	link := sh.Open(sh.Own(2, 0))
	defer link.Close()
	defer time.AfterFunc(ringPatience, link.Close).Stop()
	bell := s.bell(sh)
	wire := slices.Concat(resp.Command("SET", bell, "", "PX", "1000"), resp.Command("DEL", bell))
	if link.Run(&backend.Request{Wire: wire, Replies: 2}).Reply.IsErrorWith("NOPERM") {
		s.backend.Notice(noticeBell)
	}
}
