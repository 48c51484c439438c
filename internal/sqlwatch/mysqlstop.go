package sqlwatch

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

func (m *mysqlServer) stop(ctx context.Context, sessions map[int64]*seen) (stopped []int64, err error) {
	if m.innodb.carried {
		m.innodb.at = time.Time{} // act only on a true reading, which the next sample will be
		return nil, nil
	}
	for id, s := range sessions {
		sent, failure := m.stopOne(ctx, s)
		if sent {
			stopped = append(stopped, id)
		}
		err = cmp.Or(err, failure)
	}
	return stopped, err
}

func (m *mysqlServer) stopOne(ctx context.Context, s *seen) (sent bool, err error) {
	kill := fmt.Sprint("KILL QUERY ID ", s.began)
	if idle := s.State == IdleInTransaction; idle || !m.mariaDB {
		// These kill by connection, so look again just before.
		current, err := m.list(ctx, fmt.Sprint("id = ", s.ID))
		now := current[s.ID]
		if err != nil || now == nil {
			return false, err
		}
		same := now.began == s.began && now.Age >= s.Age && idle == (now.State == Idle)
		if !same || !idle && now.text.hash() != s.hash {
			return false, nil
		}
		kill = fmt.Sprint("KILL QUERY ", s.ID)
		if idle {
			kill = fmt.Sprint("KILL CONNECTION ", s.ID)
		}
	}
	return m.kill(ctx, kill)
}

func (m *mysqlServer) interrupt(ctx context.Context, loops map[int64]*seen) (caught []int64, err error) {
	current, err := m.list(ctx, "id IN ("+ids(loops)+")")
	if err != nil {
		return nil, err
	}
	for id, s := range current {
		tag := loops[id].statement.jobTag
		if s.State != Running || !strings.Contains(s.text.head+s.text.tail, tag) {
			continue
		}
		// By its ID the statement would be gone. This may reach the loop's next, and does nothing between two.
		sent, err := m.kill(ctx, fmt.Sprint("KILL QUERY ", id))
		if sent {
			caught = append(caught, id)
		}
		return caught, err // What was seen of the others is old by now.
	}
	return nil, nil
}

func (m *mysqlServer) kill(ctx context.Context, statement string) (sent bool, err error) {
	_, err = m.db.ExecContext(ctx, probe.Mark+statement)
	switch mysqlError(err) {
	case noSuchSession, noSuchStatement:
		return false, nil
	case notOwner:
		if mayKill.MatchString(m.grants) {
			return false, probe.MissingGrant("SYSTEM_USER ON *.*", m.account)
		}
		return false, m.cannotKill()
	}
	return err == nil, err
}
