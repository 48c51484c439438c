package backend

import "github.com/heatsink/heatsink/internal/redis/resp"

// A Subscription describes a request that changes what a link listens to.
type Subscription struct {
	// Command is its name in lower case, such as "psubscribe" or "monitor".
	Command string
	// Channels is how many it names. Unsubscribing from none means from all.
	Channels int
}

// listening follows what a link is subscribed to, which is the only way to tell
// a RESP2 message from a reply, and to know when confirmations end. It belongs
// to the link's reader.
type listening struct {
	channels, patterns, shardChannels int
	monitor                           bool
}

func (l *listening) subscribed() bool { return l.channels+l.patterns+l.shardChannels > 0 }
func (l *listening) any() bool        { return l.subscribed() || l.monitor }

// isPush reports whether Redis sent frame of its own accord. awaited is the
// subscription command at the head of the queue, if there is one.
func (l *listening) isPush(frame resp.Raw, protocol int, awaited string) bool {
	switch {
	case frame[0] == '+':
		return l.monitor && frame[1]-'0' < 10
	case frame[0] == '*' && protocol == 2 && l.subscribed():
	case frame[0] != '>':
		return false
	}
	switch kind := string(frame.At(0).Bytes()); kind {
	case "pong":
		return false
	case awaited:
		return awaited == ""
	case "sunsubscribe": // Redis Cluster ends a subscription whose slot has moved.
		l.confirm(frame, kind)
	}
	return true
}

// confirm notes a confirmation, and returns how many subscriptions of its kind remain.
func (l *listening) confirm(frame resp.Raw, command string) int {
	n, _ := frame.At(2).Int()
	switch command {
	case "subscribe", "unsubscribe":
		l.channels = int(n) - l.patterns
		return l.channels
	case "psubscribe", "punsubscribe":
		l.patterns = int(n) - l.channels
		return l.patterns
	}
	l.shardChannels = int(n)
	return l.shardChannels
}

// ends notes the seen-th reply to s, and reports whether it is the last.
func (l *listening) ends(s Subscription, frame resp.Raw, seen int) bool {
	if frame.IsError() {
		return true
	}
	if s.Command == "monitor" {
		l.monitor = true
		return true
	}
	remaining := l.confirm(frame, s.Command)
	return seen == s.Channels || s.Channels == 0 && remaining == 0
}
