package autopilot

import "testing"

func TestAnotherSignalsTroubleHidesNoRunawayJob(t *testing.T) {
	for name, other := range map[string]Signal{
		"unreadable": {Store: "main", Name: "cpu", Error: "Prometheus does not answer"},
		"over":       {Store: "main", Name: "disk", Value: 95, Threshold: 90},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			w.signals = []Signal{other}
			w.run(300)
			runaway(w)
			w.run(200)
			w.want("opened", helped)
			w.wantCulprit(1, "ImportJob jobs of tenant acme", true)
		})
	}
}

func TestAnActionIsNotJudgedByAnUnrelatedSignal(t *testing.T) {
	w := newWorld(t, 1, defaults())
	runaway(w)
	w.run(5)
	w.signals = []Signal{{Store: "main", Name: "cpu", Error: "Prometheus does not answer"}}
	w.run(200)
	w.want(helped, "opened")
}

func TestSignalsThatRiseTogetherAreOneIncidentAndAllJudgeIt(t *testing.T) {
	for _, delay := range []int{0, 5} {
		w := newWorld(t, 1, defaults())
		runaway(w)
		w.run(delay)
		w.signals = []Signal{{Store: "main", Name: "cpu", Value: 95, Threshold: 90}}
		w.run(60)
		w.want("opened named suggested acted")
		w.signals[0].Value = 10
		w.run(sustained)
		w.want(helped)
	}
}

func TestAStoresSignalMayBeCalledCost(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.signals = []Signal{{Store: "main", Name: CostSignal, Value: 95, Threshold: 90}}
	w.run(60)
	w.want("opened")
	if got := w.policy.Now(w.incidents[0]).Text; got != "Its cost is 95, against a threshold of 90." {
		t.Errorf("now: %s", got)
	}
}
