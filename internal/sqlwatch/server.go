package sqlwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

const (
	// patience is long because giving up closes the connection, and a server in trouble may not grant another.
	patience       = 30 * time.Second
	connectTimeout = 5 * time.Second
	inspectEvery   = 5 * time.Second
	maxHolders     = 20
)

// An engine is one kind of server, on one connection that it opens when it must.
type engine interface {
	// inspect learns what seldom changes. Its error may be a missing grant.
	inspect(context.Context) (facts, error)
	// sessions returns all but the engine's own. They have their texts, and nothing that comes of those.
	sessions(context.Context) (map[int64]*seen, error)
	// findBlockers gives waiting sessions their blockers.
	findBlockers(context.Context, map[int64]*seen) error
	// stop cancels statements and ends idle sessions, but none that has moved on since it was seen.
	stop(context.Context, map[int64]*seen) (stopped []int64, err error)
	// interrupt looks once, and cancels what any of these sessions is running with the tags that it was seen with.
	interrupt(context.Context, map[int64]*seen) (caught []int64, err error)
	close()
}

type facts struct {
	user                  string
	allowed               int // connections
	warning, cannotCancel string
}

// seen is a session with what only this package needs of it.
type seen struct {
	Session
	text text   // dropped once it is parsed
	hash uint64 // of text
	name string // of the connection

	// These tell it from another with its ID, and from its other transactions and statements.
	connection, transaction string
	began                   int64

	client     bool  // it counts towards the limit of connections
	background bool  // it is of interest only when it blocks others
	leader     int64 // the session whose statement it helps with
	justRan    bool  // it is idle, and has been for less than loopPause
	recalled   bool  // its last statement had to be looked up
	wrote      bool  // its transaction has written an unknown amount
	blockers   []int64
	awaits     string // the lock, in the engine's terms

	statement   statement
	statementAt time.Time     // when the server last showed it
	touched     []string      // the tables that its transaction was seen to name
	writing     time.Duration // how long its transaction was seen to work on writes
	stoppedAt   time.Time
	streak      streak
}

// A Server is one database host. It keeps one connection, and is for one goroutine.
type Server struct {
	host    string
	dialect dialect
	engine  engine

	facts       facts
	inspectedAt time.Time
	last        map[int64]*seen
	sampledAt   time.Time
	// userShared says that the app signs in as we do. Anyone may cancel what their own user runs.
	userShared bool
}

// Open prepares to sample the server at u, without connecting. Its type is "postgres" or "mysql".
func Open(storeType string, u *url.URL) (s *Server, err error) {
	s = &Server{host: probe.Addr(storeType, u)}
	switch storeType {
	case probe.Postgres:
		s.dialect = dialect{postgres: true}
		s.engine, err = openPostgres(u)
	case probe.MySQL:
		s.dialect = dialect{escapes: true}
		s.engine, err = openMySQL(u)
	default:
		err = fmt.Errorf("a store of type %s has no SQL sessions", storeType)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close ends the connection.
func (s *Server) Close() { s.engine.close() }

// Sample looks at the server once.
func (s *Server) Sample(ctx context.Context) Sample {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.read(ctx); err != nil {
		s.inspectedAt = time.Time{}
		failed := Sample{Host: s.host, Error: oneLine(err)}
		if errors.Is(err, probe.ErrPrivilege) {
			failed.CannotCancel = failed.Error
		}
		return failed
	}
	sample := Sample{
		Host: s.host, At: s.sampledAt, Postgres: s.dialect.postgres, Connections: s.connections(),
		Warning: s.facts.warning, CannotCancel: s.facts.cannotCancel,
	}
	for _, session := range s.last {
		if session.recalled {
			sample.recalled++
		}
		if session.matters() {
			sample.Sessions = append(sample.Sessions, session.Session)
			s.userShared = s.userShared || session.User == s.facts.user && session.Protected == ""
		}
	}
	if s.userShared {
		sample.CannotCancel = ""
	}
	slices.SortFunc(sample.Sessions, func(a, b Session) int {
		return cmp.Or(cmp.Compare(b.Blocks, a.Blocks), cmp.Compare(b.Age, a.Age), cmp.Compare(a.ID, b.ID))
	})
	return sample
}

func oneLine(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the server does not answer"
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}

func (s *seen) matters() bool {
	return s.Blocks > 0 || s.Loop > 0 || s.State != Idle && !s.background && s.Protected != own
}

func (s *Server) read(ctx context.Context) (err error) {
	if time.Since(s.inspectedAt) > inspectEvery {
		s.facts, err = s.engine.inspect(ctx)
		if err != nil {
			return err
		}
		s.inspectedAt = time.Now()
	}
	sessions, err := s.engine.sessions(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	for _, session := range sessions {
		s.interpret(session, s.before(session), now)
	}
	for _, session := range sessions {
		if leader := sessions[session.leader]; leader != nil {
			session.Who, session.Protected = leader.Who, leader.Protected
		}
	}
	err = s.engine.findBlockers(ctx, sessions)
	link(sessions)
	for _, session := range sessions {
		session.followStatement(s.before(session), now.Sub(s.sampledAt))
		session.followLoop(s.before(session), now)
	}
	s.last, s.sampledAt = sessions, now
	return err
}

// before returns a session as the last sample showed it, which is blank if it is new.
func (s *Server) before(session *seen) *seen {
	if before := s.last[session.ID]; before != nil && before.connection == session.connection {
		return before
	}
	return new(seen)
}

// largeWriteTime makes a write large where the server does not count its rows.
const largeWriteTime = 500 * time.Millisecond

// interpret works out whose session it is, from its text and from how it was seen before.
func (s *Server) interpret(session, before *seen, now time.Time) {
	sameTransaction := session.transaction != "" && session.transaction == before.transaction
	sameStatement := session.began != 0 && session.began == before.began
	seenInTransaction := now.Sub(before.statementAt) < session.TransactionAge
	if session.text != (text{}) {
		session.hash, session.statement, session.statementAt = session.text.hash(), before.statement, now
		if session.hash != before.hash || session.text.failed {
			session.statement = s.dialect.parse(session.text)
		}
		session.text = text{}
	} else if session.State == Idle || sameTransaction || sameStatement || seenInTransaction {
		// MySQL forgets a statement at its end. One from before this transaction may have been another job's.
		session.statement, session.statementAt = before.statement, before.statementAt
	}

	named, who := readName(session.name), session.statement.Who
	who.Job = cmp.Or(who.Job, named.Job)
	if who.Job == named.Job {
		who.Tenant = cmp.Or(who.Tenant, named.Tenant)
	}
	who.App = cmp.Or(who.App, named.App, name(session.User))
	session.Who = who

	if named.App == own {
		session.Protected = own
	}
	session.Protected = cmp.Or(session.Protected, session.statement.protected,
		protectedName(named.App), protectedName(session.User))
	session.touched = session.statement.tables
	if sameTransaction {
		session.Protected = cmp.Or(session.Protected, before.Protected)
		session.writing = before.writing
		session.touched = union(before.touched, session.statement.tables)
	}
	if session.wrote && session.statement.writes && session.State == Running && session.Wait != WaitSleep {
		// Many short writes add up too, as each sample stands for the time since the last.
		session.writing += min(max(session.Age, session.TransactionAge), now.Sub(s.sampledAt))
		if session.transaction == "" { // Outside InnoDB, so earlier samples have left no sum.
			session.writing = session.Age
		}
	}
	session.LargeWrite = session.LargeWrite || session.writing >= largeWriteTime
}

// followStatement adds what earlier samples have shown of the same statement.
func (s *seen) followStatement(before *seen, elapsed time.Duration) {
	same := s.began == before.began && s.hash == before.hash && s.Age >= before.Age
	if same && s.State == before.State {
		s.stoppedAt = before.stoppedAt
	}
	switch {
	case s.State == Waiting && !same:
		s.Waited = s.Age
	case same && (s.State == Waiting || before.State == Waiting):
		s.Waited = before.Waited + elapsed
	case same:
		s.Waited = before.Waited
	}
}

func union(a, b []string) []string {
	const most = 64
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
	return all[:min(len(all), most)]
}

func (s *Server) connections() Connections {
	c := Connections{Used: 1, Allowed: s.facts.allowed} // ours
	counts := map[Who]int{}
	for _, session := range s.last {
		if session.client {
			who := session.Who
			c.Used++
			counts[Who{Job: who.Job, Tenant: who.Tenant, App: who.App}]++
		}
	}
	for who, count := range counts {
		c.Holders = append(c.Holders, Holder{who, count})
	}
	slices.SortFunc(c.Holders, func(a, b Holder) int { return cmp.Or(cmp.Compare(b.Count, a.Count), a.compare(b.Who)) })
	c.Holders = c.Holders[:min(len(c.Holders), maxHolders)]
	return c
}

// Stop cancels what the last sample showed some sessions to run, or ends those that were idle. It returns those that
// it has stopped, also with an error. That leaves out any that have moved on, or were told to stop a moment ago.
func (s *Server) Stop(ctx context.Context, sessions ...Session) (stopped []int64, err error) {
	const again = 10 * time.Second
	statements, loops := map[int64]*seen{}, map[int64]*seen{}
	for _, wanted := range sessions {
		switch session := s.last[wanted.ID]; {
		case session == nil || session.leader != 0 || time.Since(session.stoppedAt) < again:
		case wanted.Loop > 0:
			loops[wanted.ID] = session
		default:
			statements[wanted.ID] = session
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if len(statements) > 0 {
		stopped, err = s.engine.stop(ctx, statements)
	}
	for _, id := range stopped {
		statements[id].stoppedAt = time.Now()
	}
	interrupted, loopErr := s.interrupt(ctx, loops)
	return append(stopped, interrupted...), cmp.Or(err, loopErr)
}
