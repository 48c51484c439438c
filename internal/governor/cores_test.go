package governor

import "testing"

// live returns how many looks a process spends on each number of cores.
func live(c *cores, looks int, with func(cores float64) look) map[int]int {
	spent := map[int]int{}
	for range looks {
		spent[c.inUse]++
		c.adapt(with(float64(c.inUse)))
	}
	return spent
}

func TestCoresFollowTheLoad(t *testing.T) {
	c := &cores{most: 12, inUse: 1}
	for _, step := range []struct {
		demand      float64
		looks, want int
	}{{0.6, 100, 1}, {1.3, 2, 2}, {1.3, 100, 2}, {30, 7, 12}, {0, 2, 12}, {11, 100, 12}, {0.3, 12, 1}} {
		live(c, step.looks, func(cores float64) look { return look{used: min(step.demand, cores)} })
		if c.inUse != step.want {
			t.Fatalf("%d cores after %+v", c.inUse, step)
		}
	}
}

func TestASecondCoreIsKeptOnlyIfItGetsMoreDone(t *testing.T) {
	for _, with := range []struct {
		two         look
		least, most int // looks on two cores, of 1,000
	}{
		{look{used: 1.06, work: 140}, 900, 1000},
		{look{used: 1.1, work: 105}, 1, 60},
		{look{used: 1.6, work: 100}, 990, 1000}, // It is busy with something else.
	} {
		spent := live(&cores{most: 2, inUse: 1}, 1000, func(cores float64) look {
			if cores == 1 {
				return look{used: 0.8, work: 100}
			}
			return with.two
		})
		if spent[2] < with.least || spent[2] > with.most {
			t.Errorf("with %+v, spent %v", with.two, spent)
		}
	}
}

func TestRequestsDoNotQueueBehindALongComputation(t *testing.T) {
	c := &cores{most: 8, inUse: 1}
	spent := live(c, 1000, func(cores float64) look {
		return look{used: min(1.05, cores), work: 100, late: cores == 1}
	})
	if spent[1] != 2 || spent[2] != 998 {
		t.Errorf("spent %v", spent)
	}
	live(c, 3, func(float64) look { return look{used: 0.05, work: 100} })
	if c.inUse != 1 {
		t.Errorf("%d cores once it has ended", c.inUse)
	}
}

func TestACrowdedHostAddsNoCores(t *testing.T) {
	spent := live(&cores{most: 32, inUse: 1}, 100, func(float64) look { return look{used: 0.5, work: 100, late: true} })
	if spent[1] != 100 {
		t.Errorf("spent %v", spent)
	}
}
