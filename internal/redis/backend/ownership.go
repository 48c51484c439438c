package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Standalone shards do not know which keys are theirs, so each keeps the placement
// in a signpost key for nodes to read. A node names each link, and then reads the
// signpost before it sends a client's command there. A mover writes the signpost, and
// then finds the links by name. See package mover.

// The fields of a signpost.
const (
	RevisionField = "revision"
	// NameField has the name that the shard was given, and ArrivalField a placement.Arrival's mark.
	NameField    = "shard"
	ArrivalField = "copied"
	stateField   = "placement"
)

const linkPrefix = "heatsink:"

// LinkName returns what the names of a node's connections start with.
func LinkName(node string) string { return linkPrefix + node + ":" }

// nodeIDLength tells a node's connections from those of others that mention Heatsink.
const nodeIDLength = 26

// NodeOfLink returns the node that gave a connection a name which starts this way, or "".
func NodeOfLink(name string) string {
	rest, ours := strings.CutPrefix(name, linkPrefix)
	if !ours || strings.IndexAny(rest, ": ") != nodeIDLength || rest[nodeIDLength] != ':' {
		return ""
	}
	return rest[:nodeIDLength]
}

// LinkName returns what the name of every link must start with. It is empty if keys cannot move.
func (b *Backend) LinkName() string { return b.linkName }

// label names a new connection. Unlike CLIENT SETNAME, HELLO is open to every user.
// If the server has none, the mover sees that its own links have no name.
func (b *Backend) label(ctx context.Context, c *conn, id Identity) error {
	if b.linkName == "" {
		return nil
	}
	if _, err := c.exchange(ctx, resp.Command("HELLO", strconv.Itoa(id.Protocol), "SETNAME", b.linkName)); err != nil {
		c.close()
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	return nil
}

// A Fleet is the node's standing among those that share its state.
type Fleet interface {
	// Introduce makes sure that a mover who reads the shard from now on knows of this node.
	Introduce(ctx context.Context, s *Shard) error
	// Sync has the backend adopt the latest placement in the shared state.
	Sync(ctx context.Context) error
	// Excuse reports whether the fleet's first move is sure to wait until this node has heard of it.
	Excuse(ctx context.Context) bool
}

// Join must be called before the backend carries a client's command, if at all.
func (b *Backend) Join(f Fleet) { b.fleet = f }

// ReadSignpost returns the revision in the shard's signpost, which is 0 if it has none,
// and adopts its placement if that is newer.
func (s *Shard) ReadSignpost(ctx context.Context) (placement.Revision, error) {
	if fleet := s.backend.fleet; fleet != nil {
		// A shard that refuses, being full for one, is still served. The next read asks again.
		if err := fleet.Introduce(ctx, s); err != nil && !errors.As(err, new(*RefusalError)) {
			return 0, err
		}
	}
	reply, err := s.signpostField(ctx, RevisionField)
	found, _ := reply.Int()
	if err != nil || placement.Revision(found) <= s.backend.Topology().Placement.Revision {
		return placement.Revision(found), err
	}
	state, err := s.Signpost(ctx)
	if err != nil || state == nil {
		return 0, err
	}
	s.backend.Adopt(state)
	return state.Revision, nil
}

// ErrSignpost marks a signpost that was read, and that cannot be followed.
var ErrSignpost = errors.New("its key " + placement.SignpostKey + " cannot be followed")

// Signpost returns the placement in the shard's signpost, or nil if it has none.
func (s *Shard) Signpost(ctx context.Context) (*placement.State, error) {
	reply, err := s.signpostField(ctx, stateField)
	if err != nil || reply.IsNull() {
		return nil, err
	}
	state, err := placement.Parse(reply.Bytes())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSignpost, err)
	}
	return state, nil
}

func (s *Shard) signpostField(ctx context.Context, field string) (resp.Raw, error) {
	return s.read(ctx, resp.Command("HGET", placement.SignpostKey, field))
}

// CheckName refuses a server that has the keys of another shard of the layout.
func (s *Shard) CheckName(ctx context.Context, layout *placement.Layout) error {
	reply, err := s.signpostField(ctx, NameField)
	if name := string(reply.Bytes()); name != "" && name != s.name && slices.Contains(layout.Shards(), name) {
		return fmt.Errorf("%w: %s holds the keys of shard %s, but is given as shard %s; each server must keep its name",
			ErrSignpost, s.Addr(), name, s.name)
	}
	return err
}

// HasArrived reports false if the shard has come back without the keys that a move gave it.
func (s *Shard) HasArrived(ctx context.Context, a *placement.Arrival) (bool, error) {
	mark, err := s.signpostField(ctx, ArrivalField)
	if err != nil || string(mark.Bytes()) == a.Mark {
		return err == nil, err
	}
	// Without a restart, it is a client's FLUSH that took the mark.
	about, err := s.read(ctx, resp.Command("INFO", "server"))
	return strings.Contains(string(about.Bytes()), "run_id:"+a.Runs[s.name]), err
}

// Emptied reports whether the keys that the move under t has given to the shard are known to be missing.
func (s *Shard) Emptied(t *Topology) bool {
	return t.Placement.Arrival != nil && s.emptied.Load() == int64(t.Placement.Switches)
}

// SetSignpost returns the command that makes a placement the shard's signpost.
func (s *Shard) SetSignpost(to *placement.State) []byte {
	return resp.Command("HSET", placement.SignpostKey, RevisionField, strconv.FormatInt(int64(to.Revision), 10),
		stateField, string(to.Encode()), NameField, s.name)
}

// RaiseSignpost returns once the shard's signpost has the placement, or a later one.
func (s *Shard) RaiseSignpost(ctx context.Context, to *placement.State) error {
	l := s.Borrow(s.Own(2, 0))
	ask := func(requests ...[]byte) (resp.Raw, error) {
		return await(ctx, slices.Concat(requests...), len(requests), l.SendOrFail)
	}
	for {
		const key = placement.SignpostKey
		reply, err := ask(resp.Command("WATCH", key), resp.Command("HGET", key, RevisionField))
		if found, _ := reply.Int(); err == nil && placement.Revision(found) >= to.Revision {
			reply, err = ask(resp.Command("UNWATCH"))
		} else if err == nil {
			reply, err = ask(resp.Command("MULTI"), s.SetSignpost(to), resp.Command("EXEC"))
		}
		switch {
		case err != nil:
			l.Close()
			return err
		case !reply.IsNull():
			l.Return()
			return nil
		}
	}
}

// Ask sends commands of Heatsink's own to database 0, on a link that no client's
// commands hold up, and returns the last reply. An error reply is a *RefusalError.
func (s *Shard) Ask(ctx context.Context, wire []byte, commands int) (resp.Raw, error) {
	return await(ctx, wire, commands, func(r ...*Request) { s.Send(s.Own(2, 0), Chores, r...) })
}

// read is Ask for a command that changes nothing. CLIENT PAUSE WRITE does not hold it up.
func (s *Shard) read(ctx context.Context, wire []byte) (resp.Raw, error) {
	return await(ctx, wire, 1, func(r ...*Request) { s.Send(s.Own(2, 0), signposts, r...) })
}

// An unansweredError is a request of Heatsink's own that got no reply from Redis.
type unansweredError struct{ *Request }

func (e unansweredError) Error() string { return string(e.Reply.Bytes()) }

func await(ctx context.Context, wire []byte, commands int, send func(...*Request)) (last resp.Raw, err error) {
	done := make(Signal, 1)
	send(&Request{Wire: wire, Replies: commands, Owner: done, Wanted: ctx})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case r := <-done:
		if r.Outcome != Replied {
			return nil, unansweredError{r}
		}
		for rest := r.Reply; len(rest) > 0; {
			last, rest = rest.Cut()
			if last.IsError() {
				return nil, &RefusalError{last}
			}
		}
		return last, nil
	}
}

const noticeSignpost = "Redis will not let Heatsink's user read " + placement.SignpostKey +
	", so this node refuses a shard's keys whenever some may be moving"

// signpostDue rises whenever links must read the signpost: at first, and when keys have arrived.
func (s *Shard) signpostDue(t *Topology) int {
	switch {
	case t.Placement == nil:
		return 0
	case s.backend.alone && len(t.Shards) == 1 && t.Placement.Revision == 0:
		return 0 // No key can move, and no other node can come to think so.
	case t.Placement.Awaits(s.name):
		return 1 + t.Placement.Switches
	}
	return 1
}

// inspect reads all that a signpost has to say to a link.
func (s *Shard) inspect(ctx context.Context) error {
	found, err := s.ReadSignpost(ctx)
	p := s.backend.Topology().Placement
	if err == nil && found > 0 {
		err = s.CheckName(ctx, p.Layout)
	}
	if err != nil || !p.Awaits(s.name) {
		return err
	}
	arrived, err := s.HasArrived(ctx, p.Arrival)
	if err == nil && !arrived {
		s.emptied.Store(int64(p.Switches))
	}
	return err
}

// learnSignpost reads the signpost for a new link. If it cannot, it returns the reply
// for the commands that must not go ahead.
func (s *Shard) learnSignpost(ctx context.Context) resp.Raw {
	if why := s.backend.Doubted(); why != "" {
		return s.errorReply("may not be where the key lives: "+why, NotSent)
	}
	for tries := 1; ; tries++ {
		err := s.inspect(ctx)
		refusal, refused := errors.AsType[*RefusalError](err)
		silence, silent := errors.AsType[unansweredError](err)
		switch {
		case err == nil:
			return nil
		case refused && refusal.passing():
			return refusal.Reply
		case refused, silent && silence.Cause == Refused:
			return s.withoutSignpost(ctx)
		case silent && silence.Cause == Broken && tries < 3:
		case silent && silence.Outcome == NotSent:
			return silence.Reply
		case silent, ctx.Err() != nil:
			return s.errorReply("timed out", NotSent)
		default:
			return s.errorReply(fmt.Sprintf("is not used, since %v", err), NotSent)
		}
	}
}

// withoutSignpost is learnSignpost for a node whose own user is refused, though its clients'
// may not be. The shared state must then vouch that no keys are leaving or reaching the shard. A
// move that begins later finds the link, which has its name already.
func (s *Shard) withoutSignpost(ctx context.Context) resp.Raw {
	b := s.backend
	leaving := func() bool {
		p := b.Topology().Placement
		return p.Awaits(s.name) || p.BeforeSwitch() && slices.Contains(p.Change().Sources(), s.name)
	}
	neverMoved := func() bool { return b.Topology().Placement.Revision.Term() == 0 }
	// Where keys have never moved, the user need not have the right, and traffic need not depend on etcd.
	if neverMoved() && (b.fleet == nil || b.fleet.Excuse(ctx)) && neverMoved() {
		return nil
	}
	doubtful := leaving() || b.fleet != nil && b.fleet.Sync(ctx) != nil || leaving()
	b.Notice(noticeSignpost)
	if doubtful {
		const why = "will not let this node's own user read " + placement.SignpostKey + ", and keys may be moving"
		return s.errorReply(why, NotSent)
	}
	return nil
}
