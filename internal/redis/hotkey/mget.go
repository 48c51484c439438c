package hotkey

import (
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// oneValue is the cache's name for a key's part of an MGET. It is not GET's
// entry: a key of another type is null here and an error there, and a user may
// have one command and not the other.
const oneValue = "mget"

// maxSplice bounds what a batch copies from the cache. Further keys are read from
// Redis, where the proxy's own bound on replies applies.
const maxSplice = 1 << 20

// admitValues takes the cached keys out of an MGET, and leaves the rest to Redis.
// Each hit counts as behind the rest, so the MGET stays atomic.
func (s *Stage) admitValues(c *call.Call, n *notes) {
	note := &n.calls[c.Index]
	from, hits, hot := len(n.reads), 0, 0
	for _, at := range c.Keys {
		k := n.table.keys[string(c.Args[at])]
		if k == nil {
			continue
		}
		hot++
		if n.splicing > maxSplice {
			break
		}
		rd, _, _ := k.lookup(c, []byte(oneValue), true, n)
		if rd.reply != nil {
			hits++
			n.splicing += len(rd.reply)
		}
		if rd.view != nil {
			rd.at = at
			n.reads = append(n.reads, rd)
		}
	}
	note.reads, note.hit = span{int32(from), int32(len(n.reads))}, hits == len(c.Keys)
	if hits == 0 || n.table.Observe {
		if hot > 0 {
			s.mergeable(c, n)
		}
		return
	}

	holder, ahead := c, n.ahead(c.Shard)
	if note.hit && ahead != nil {
		holder = ahead
	}
	n.args = n.args[:0]
	next := 0
	for _, rd := range n.readsOf(c) {
		if rd.reply == nil {
			continue
		}
		if rd.held() {
			n.hold(rd.key, holder)
		}
		n.owe(&rd)
		n.args, next = append(n.args, c.Args[next:rd.at]...), rd.at+1
	}
	if note.hit {
		c.Answer(emptyArray)
		return
	}
	c.Rewrite(append(n.args, c.Args[next:]...)...)
	s.mergeable(c, n)
}

var emptyArray = resp.Raw("*0\r\n")

// splice puts the cached values back into the replies to MGET.
func (s *Stage) splice(b *call.Batch, n *notes) {
	for _, c := range b.Calls {
		reads := n.readsOf(c)
		if len(reads) == 0 || reads[0].at == 0 || c.Reply.Kind() != '*' {
			continue
		}
		count, values := c.Reply.Body()
		hits := 0
		for _, rd := range reads {
			if rd.reply != nil {
				hits++
			}
		}
		if hits == 0 {
			continue
		}
		start, next := len(n.spliced), 1
		out := resp.AppendArray(n.spliced, count+hits)
		for _, rd := range reads {
			if rd.reply == nil {
				continue
			}
			for ; next < rd.at; next++ {
				var v resp.Raw
				v, values = values.Cut()
				out = append(out, v...)
			}
			out, next = append(out, rd.reply...), next+1
		}
		out = append(out, values...)
		n.spliced = out
		c.SetReply(n.spliced[start:])
	}
}
