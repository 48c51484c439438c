package sqlwatch

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// largeWriteRows makes a write large.
const largeWriteRows = 10_000

type innodbTransaction struct {
	id, awaits string
	locksRows  bool
}

// An innodbReading is what InnoDB's tables last showed.
//
// To fill any of them the server lists every pair in each queue for a row, and meanwhile grants no lock: 0.1 s for
// a queue of 500. So while a long queue lasts they are read seldom, and the last reading is carried on.
type innodbReading struct {
	at           time.Time
	transactions map[int64]innodbTransaction // by session
	sessions     map[int64]*seen
	waiters      int
	carried      bool // the last sample did not read them
}

// stands reports whether the reading must do for these sessions too.
func (r *innodbReading) stands(sessions map[int64]*seen) bool {
	const restPerPair = 80 * time.Microsecond
	busy := 0
	for _, s := range sessions {
		if s.State != Idle {
			busy++
		}
	}
	return busy > r.waiters/2 && time.Since(r.at) < time.Duration(r.waiters*r.waiters)*restPerPair
}

// addTransactions tells which sessions are in a transaction, and which of those wait for a row.
func (m *mysqlServer) addTransactions(ctx context.Context, sessions map[int64]*seen) error {
	if m.innodb.stands(sessions) {
		m.innodb.carry(sessions)
		return nil
	}
	var (
		id, age, modified int64
		started           string
		t                 innodbTransaction
	)
	m.innodb = innodbReading{at: time.Now(), transactions: map[int64]innodbTransaction{}, sessions: sessions}
	// Without PROCESS the list of sessions silently has only our own user's, but this fails.
	const query = `SELECT trx_mysql_thread_id, trx_id, COALESCE(trx_requested_lock_id, ''), trx_lock_structs > 0,
		trx_rows_modified, CONCAT(trx_started),
		COALESCE(TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')), 0)
		FROM information_schema.innodb_trx`
	err := m.each(ctx, query, []any{&id, &t.id, &t.awaits, &t.locksRows, &modified, &started, &age}, func() {
		s := sessions[id]
		if s == nil {
			return
		}
		m.innodb.transactions[id] = t
		s.transaction, s.LargeWrite = started+"/"+t.id, modified >= largeWriteRows
		if age < 1 && !t.locksRows {
			// One that only reads has no ID of its own, and another may yet begin in the same second.
			s.transaction += "/" + m.innodb.at.String()
		}
		s.TransactionAge = max(time.Duration(age-1)*time.Second, s.Age)
		switch {
		case s.State == Idle:
			s.State = IdleInTransaction
		case t.awaits != "":
			s.State, s.Wait = Waiting, WaitLock
			m.innodb.waiters++
		}
	})
	if mysqlError(err) == privilegeNeeded {
		return probe.MissingGrant("PROCESS ON *.*", m.account)
	}
	for _, s := range sessions {
		s.wrote = s.transaction == "" // a write outside InnoDB cannot be undone at all
	}
	return err
}

// unchanged returns a session as the reading has it, or nil if it has moved on since.
func (r *innodbReading) unchanged(s *seen) *seen {
	then := r.sessions[s.ID]
	if then == nil || then.began != s.began || s.Age < then.Age+time.Since(r.at)-2*time.Second {
		return nil
	}
	if wasIdle := then.Wait == WaitIdle; wasIdle != (s.Wait == WaitIdle) {
		return nil
	}
	return then
}

func (r *innodbReading) carry(sessions map[int64]*seen) {
	r.carried = true
	for _, s := range sessions {
		s.wrote = true
		if then := r.unchanged(s); then != nil && then.transaction != "" {
			s.transaction, s.TransactionAge = then.transaction, then.TransactionAge+time.Since(r.at)
			s.State, s.Wait, s.LargeWrite, s.Guessed = then.State, then.Wait, then.LargeWrite, then.Guessed
		}
	}
}

// carryBlockers takes a new statement to have joined the queue of others like it. A holder must not have moved on.
func (r *innodbReading) carryBlockers(sessions map[int64]*seen) {
	queues := map[string][]int64{} // by query
	for id, t := range r.transactions {
		if then := r.sessions[id]; t.awaits != "" {
			queues[then.QueryID] = then.blockers
		}
	}
	for _, s := range sessions {
		holders, queued := queues[s.QueryID]
		if then := r.unchanged(s); then != nil {
			holders, queued = then.blockers, r.transactions[s.ID].awaits != ""
		}
		if !queued || s.Wait == WaitIdle || s.awaits != "" {
			continue
		}
		s.State, s.Wait = Waiting, WaitLock
		for _, id := range holders {
			if holder := sessions[id]; holder != nil && r.unchanged(holder) != nil {
				s.blockers = append(s.blockers, id)
			}
		}
	}
}
