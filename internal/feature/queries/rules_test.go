package queries

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

func TestARuleThatIsUndoneWhileAnotherActsCancelsNothing(t *testing.T) {
	var (
		inForce []apiv1.Intervention
		sample  sqlwatch.Sample
	)
	for id, job := range []string{"SlowJob", "UndoneJob", "KeptJob"} {
		req := apiv1.CancelRule{Store: "main", Job: job}.Request()
		inForce = append(inForce, apiv1.Intervention{ID: job, Kind: req.Kind, Target: req.Target, Params: req.Params})
		sample.Sessions = append(sample.Sessions,
			sqlwatch.Session{ID: int64(id), Who: sqlwatch.Who{Job: job}, State: sqlwatch.Running, Age: time.Minute})
	}
	r := newRules(feature.Env{})
	r.set(inForce)

	var cancelled []string
	stop := func(_ context.Context, sessions ...sqlwatch.Session) (stopped []int64, _ error) {
		r.set([]apiv1.Intervention{inForce[0], inForce[2]}) // A starved server is slow to answer.
		for _, s := range sessions {
			cancelled, stopped = append(cancelled, s.Job), append(stopped, s.ID)
		}
		return stopped, nil
	}
	r.enforce(t.Context(), []string{"main"}, sample, stop)
	if want := []string{"SlowJob", "KeptJob"}; !slices.Equal(cancelled, want) {
		t.Errorf("cancelled the statements of %v, want %v", cancelled, want)
	}
}
