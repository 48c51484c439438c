package sqlwatch

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// However sessions wait for each other, in queues or in circles, each busy one counts once.
func TestEverySessionIsChargedOnce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		sessions, n := map[int64]*seen{}, rapid.Int64Range(1, 12).Draw(t, "sessions")
		for id := int64(1); id <= n; id++ {
			s := &seen{blockers: rapid.SliceOfN(rapid.Int64Range(0, n+1), 0, 3).Draw(t, "blockers")}
			s.ID, s.Job = id, fmt.Sprint(id%3)
			s.State = rapid.SampledFrom([]State{Running, Waiting, Waiting, IdleInTransaction, Idle}).Draw(t, "state")
			sessions[id] = s
		}
		link(sessions)
		var sample Sample
		var busy, inTrees, listed int
		for _, s := range sessions {
			sample.Sessions = append(sample.Sessions, s.Session)
			if s.State == Running || s.State == Waiting || s.Blocks > 0 {
				busy++
			}
			if s.Root != 0 || s.Blocks > 0 {
				inTrees++
			}
		}
		for _, s := range lockTrees(sample) {
			listed += 1 + s.Alike
		}
		if load := Total(Fold(LoadOf(sample), 2)); load != float64(busy) || listed != inTrees {
			t.Fatalf("a load of %v from %d busy sessions; %d of %d are in the trees", load, busy, listed, inTrees)
		}
	})
}

func TestAStackAddsUpAndShowsItsGaps(t *testing.T) {
	t.Parallel()
	end := time.Now()
	var rows []Row
	for i := range 20 {
		rows = append(rows, Row{Who: Who{Job: "A", Tenant: fmt.Sprint(i)}, Load: float64(20 - i)})
	}
	load := Stack([]Second{{At: end.Add(-11 * time.Second), Rows: rows}, {At: end}}, ByTenant, end, 5*time.Second, 3)
	total := 0.0
	for _, series := range load.Series {
		total += series.Load[0]
	}
	if fmt.Sprint(load.Known) != "[true false true]" || len(load.Series) != 8 || math.Abs(total-210) > 0.01 {
		t.Errorf("got %+v", load)
	}
}

func TestRulesMatchJobs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rule, job string
		want      bool
	}{
		{"Report*", "ReportJob", true},
		{"Report", "ReportJob", false},
		{"*", "", false},
		{"Reports::Monthly::Job", "Reports:*::Job", true}, // shortened for a connection's name
		{"Reports:*::Job", "Reports:*::Job", true},
		{"ReportJob", "*", false},
	} {
		if got, _ := (Rule{Job: c.rule}).Judge(Session{Who: Who{Job: c.job}, State: Running}); got != c.want {
			t.Errorf("a rule for %q matches %q: %v", c.rule, c.job, got)
		}
	}
}

// Cancelling it would leave a part of the table changed.
func TestALongWriteOutsideInnoDBIsLarge(t *testing.T) {
	t.Parallel()
	const pause = 250 * time.Millisecond
	server, before := &Server{dialect: myDialect, sampledAt: time.Now()}, new(seen)
	for age := pause; age <= time.Second; age += pause {
		s := &seen{text: text{head: "UPDATE logs SET a = 1"}, wrote: true, began: 7}
		s.State, s.Wait, s.Age = Running, WaitCPU, age
		now := server.sampledAt.Add(pause)
		server.interpret(s, before, now)
		server.sampledAt, before = now, s
		if s.LargeWrite != (age >= largeWriteTime) {
			t.Errorf("after %s, large is %v", age, s.LargeWrite)
		}
	}
}

func TestAdviceNamesTheHostOfTheSessionToEnd(t *testing.T) {
	t.Parallel()
	root := Session{ID: 12, State: IdleInTransaction, Age: time.Minute, Blocks: 3}
	advice := advise(nil, Second{Hosts: []Sample{{Host: "db1", Primary: true}, {Host: "db2", Sessions: []Session{root}}}})
	if len(advice) != 1 || !strings.HasPrefix(advice[0].Text, "Session 12 on db2 ") {
		t.Errorf("got %+v", advice)
	}
}

func TestAFullServerWhoseCountDipsIsStillFull(t *testing.T) {
	t.Parallel()
	w, start := NewWatcher(new(Server)), time.Now()
	for i, c := range []struct{ used, want int }{{58, 58}, {20, 58}, {21, 58}, {19, 21}} {
		now := start.Add(time.Duration(i) * 400 * time.Millisecond)
		w.keep(Sample{Connections: Connections{Used: c.used}}, now, time.Second)
		if got := Gather("main", "", now, w).Hosts[0].Connections.Used; got != c.want {
			t.Errorf("sample %d: got %d, want %d", i, got, c.want)
		}
	}
}

func TestAdviceNamesLoopsThatAreLittleLoad(t *testing.T) {
	t.Parallel()
	loop := Session{Who: Who{Job: "Sync", Tenant: "42"}, State: Idle, Loop: time.Minute}
	advice := advise(nil, Second{Store: "main", Hosts: []Sample{{Sessions: []Session{loop, loop}}}})
	const want = "heatsink sql rule cancel --store main --job Sync --tenant 42 --loops --for 10m"
	if len(advice) != 1 || advice[0].Commands[1] != want {
		t.Errorf("got %+v", advice)
	}
}
