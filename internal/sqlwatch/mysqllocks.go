package sqlwatch

import (
	"context"
	"slices"
	"strings"
)

func (m *mysqlServer) findBlockers(ctx context.Context, sessions map[int64]*seen) (err error) {
	var forRows, forTables bool
	for id, s := range sessions {
		forRows = forRows || m.innodb.transactions[id].awaits != ""
		forTables = forTables || s.awaits != ""
	}
	switch {
	case m.innodb.carried:
		m.innodb.carryBlockers(sessions)
	case forRows && m.innodbLocks:
		err = m.findRowHolders(ctx, sessions)
	case forRows && m.schemaOn && m.schemaGranted:
		err = m.findRowHoldersInSchema(ctx, sessions)
	case forRows:
		m.inferRowHolders(sessions)
	}
	if err != nil || !forTables {
		return err
	}
	if m.schemaOn && m.schemaGranted {
		if err := m.findTableHolders(ctx, sessions); err != nil {
			return err
		}
	}
	var count int64
	err = m.each(ctx, "SHOW GLOBAL STATUS LIKE 'Com_lock_tables'", []any{new(string), &count}, func() {})
	inferTableHolders(sessions, count > 0)
	return err
}

// findRowHolders reads innodb_locks, which lists each lock once. innodb_lock_waits lists every pair in a queue.
// A lock's ID is its transaction's, a colon, and what is locked.
func (m *mysqlServer) findRowHolders(ctx context.Context, sessions map[int64]*seen) error {
	lockers := map[string][]int64{} // by transaction ID, which on MariaDB is 0 for all that only read
	for id, t := range m.innodb.transactions {
		if t.locksRows {
			lockers[t.id] = append(lockers[t.id], id)
		}
	}
	var lock string
	holders := map[string][]int64{}
	err := m.each(ctx, "SELECT lock_id FROM information_schema.innodb_locks", []any{&lock}, func() {
		transaction, locked, _ := strings.Cut(lock, ":")
		those := slices.DeleteFunc(slices.Clone(lockers[transaction]), func(id int64) bool {
			return m.innodb.transactions[id].awaits == lock
		})
		for _, id := range those {
			sessions[id].Guessed = len(those) > 1
		}
		holders[locked] = append(holders[locked], those...)
	})
	for id, t := range m.innodb.transactions {
		if _, locked, waits := strings.Cut(t.awaits, ":"); waits {
			sessions[id].blockers = holders[locked]
		}
	}
	return err
}

func (m *mysqlServer) findRowHoldersInSchema(ctx context.Context, sessions map[int64]*seen) error {
	owners, awaited := map[string]int64{}, map[string]bool{}
	for id, t := range m.innodb.transactions {
		owners[t.id], awaited[t.awaits] = id, true
	}
	var waiter, holder, lock string
	return m.each(ctx, `SELECT requesting_engine_transaction_id, blocking_engine_transaction_id, blocking_engine_lock_id
		FROM performance_schema.data_lock_waits`, []any{&waiter, &holder, &lock}, func() {
		// One of those ahead in the queue is enough, in case no holder is in the way.
		if s := sessions[owners[waiter]]; s != nil && (!awaited[lock] || len(s.blockers) == 0) {
			s.blockers = append(s.blockers, owners[holder])
		}
	})
}

// inferRowHolders blames the transactions that hold row locks and wait for none. If there is one, it is the holder.
func (m *mysqlServer) inferRowHolders(sessions map[int64]*seen) {
	var holders []int64
	for id, t := range m.innodb.transactions {
		if t.locksRows && t.awaits == "" {
			holders = append(holders, id)
		}
	}
	for _, id := range holders {
		sessions[id].Guessed = len(holders) > 1
	}
	for id, t := range m.innodb.transactions {
		if t.awaits != "" {
			sessions[id].blockers = holders
		}
	}
}

type metadataLock struct {
	session int64
	mode    string
	granted bool
}

// conflicts reports whether one of two locks on an object must wait for the other.
func (l metadataLock) conflicts(other metadataLock) bool {
	excludes := func(mode, other string) bool {
		switch mode {
		case "EXCLUSIVE", "SHARED_NO_READ_WRITE":
			return true
		case "SHARED_NO_WRITE", "SHARED_READ_ONLY":
			return strings.HasPrefix(other, "SHARED_WRITE")
		case "SHARED_UPGRADABLE":
			return other == mode
		}
		return mode == "SHARED" && other == "INTENTION_EXCLUSIVE"
	}
	return l.session != other.session && (excludes(l.mode, other.mode) || excludes(other.mode, l.mode))
}

func (m *mysqlServer) findTableHolders(ctx context.Context, sessions map[int64]*seen) error {
	var (
		object string
		lock   metadataLock
		locks  = map[string][]metadataLock{}
	)
	err := m.each(ctx, `SELECT CONCAT_WS('/', object_type, object_schema, object_name), processlist_id, lock_type,
		lock_status = 'GRANTED' FROM performance_schema.metadata_locks
		JOIN performance_schema.threads ON thread_id = owner_thread_id WHERE processlist_id IS NOT NULL`,
		[]any{&object, &lock.session, &lock.mode, &lock.granted},
		func() { locks[object] = append(locks[object], lock) })
	for _, all := range locks {
		for _, wanted := range all {
			s := sessions[wanted.session]
			if wanted.granted || s == nil {
				continue
			}
			var holders, queued []int64
			for _, other := range all {
				if wanted.conflicts(other) && other.granted {
					holders = append(holders, other.session)
				} else if wanted.conflicts(other) {
					queued = append(queued, other.session)
				}
			}
			s.blockers = holders
			if len(holders) == 0 {
				s.blockers = queued
			}
		}
	}
	return err
}

// inferTableHolders finds the blockers of those who wait for a whole table, where the server does not name them.
// LOCK TABLES leaves no trace on its session, so where it is in use any session may be the holder.
func inferTableHolders(sessions map[int64]*seen, usesLockTables bool) {
	var others []*seen
	for _, s := range sessions {
		if s.statement.exclusive || s.awaits == "" && s.State != Idle && !s.background {
			others = append(others, s)
		}
	}
	for _, s := range sessions {
		if s.awaits == "" || s.awaits == "User lock" || len(s.blockers) > 0 {
			continue
		}
		holders, certain := tableHolders(s, others, usesLockTables)
		for _, holder := range holders {
			s.blockers = append(s.blockers, holder.ID)
			holder.Guessed = holder.Guessed || !certain
		}
	}
}

func tableHolders(waiter *seen, others []*seen, usesLockTables bool) (holders []*seen, certain bool) {
	those := func(fits func(*seen) bool) bool {
		holders = slices.DeleteFunc(slices.Clone(others), func(s *seen) bool { return s == waiter || !fits(s) })
		return len(holders) > 0
	}
	sharesTable := func(s *seen) bool {
		return slices.ContainsFunc(s.touched, func(table string) bool {
			return slices.Contains(waiter.statement.tables, table)
		})
	}
	older := func(s *seen) bool { return max(s.Age, s.TransactionAge) >= waiter.Age }
	active := func(s *seen) bool { return s.awaits == "" && s.State != Idle }

	if !waiter.statement.exclusive {
		// Only a statement that takes a whole table, or all of them, holds up an ordinary one.
		takes := func(s *seen) bool { return s.statement.exclusive && (sharesTable(s) || len(s.touched) == 0) }
		if those(func(s *seen) bool { return takes(s) && s.State != Idle }) {
			return holders, true
		}
		levelLock := waiter.awaits == "Waiting for table level lock"
		those(func(s *seen) bool { return takes(s) || levelLock && active(s) && sharesTable(s) && older(s) })
		return holders, false
	}
	// Whoever has named the table in this transaction holds it.
	if those(func(s *seen) bool { return active(s) && sharesTable(s) }) {
		return holders, true
	}
	// Otherwise it is one of the transactions that were open before.
	if those(func(s *seen) bool { return active(s) && older(s) && s.State == IdleInTransaction }) {
		return holders, len(holders) == 1 && !usesLockTables && !slices.ContainsFunc(others, func(s *seen) bool {
			return s != waiter && s != holders[0] && active(s) && older(s)
		})
	}
	those(func(s *seen) bool { return active(s) && older(s) })
	return holders, false
}
