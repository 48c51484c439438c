package governor

import "testing"

// live runs a process that would use demand cores on a machine that can spare some, and
// returns how many looks it spent on each number of them.
func live(c *cores, looks int, demand, spare float64) map[int]int {
	spent := map[int]int{}
	for range looks {
		spent[c.inUse]++
		c.adapt(min(demand, spare, float64(c.inUse)))
	}
	return spent
}

func TestCoresFollowTheLoad(t *testing.T) {
	c := &cores{most: 12, inUse: 1}
	for _, step := range []struct {
		demand      float64
		looks, want int
	}{{0.7, 100, 1}, {1.5, 1, 2}, {1.5, 100, 2}, {30, 3, 12}, {0, 2, 12}, {9, 100, 12}, {0.3, 12, 1}} {
		live(c, step.looks, step.demand, 12)
		if c.inUse != step.want {
			t.Fatalf("%d cores after %+v", c.inUse, step)
		}
	}
}

func TestCoresThatOthersUseAreSeldomTried(t *testing.T) {
	c := &cores{most: 2, inUse: 1}
	if spent := live(c, 1000, 5, 1.05); spent[2] == 0 || spent[2] > 200 {
		t.Errorf("spent %v", spent)
	}
	if spent := live(c, 100, 5, 2); spent[1] > maxRest {
		t.Errorf("once they were free, spent %v", spent)
	}
}
