package jobengine

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/jobs"
)

// A CallStage is a [call.Stage] that looks at one call at a time.
type CallStage struct {
	// Each is shown every call that is about to be sent.
	Each func(*call.Call)
}

type afterwards []func(context.Context)

// Later has do run once the call's batch is done, before the client is answered.
func (s *CallStage) Later(c *call.Call, do func(context.Context)) {
	todo := call.Notes[afterwards](c.Batch, s)
	*todo = append(*todo, do)
}

// CountFailure counts a job as failed, once Redis has answered the call that shows it.
func (s *CallStage) CountFailure(e *Engine, c *call.Call, j jobs.Job) {
	s.Later(c, func(context.Context) {
		if c.Outcome == backend.Replied {
			e.traffic.record(j, counts{failures: 1})
		}
	})
}

// Admit implements call.Stage.
func (s *CallStage) Admit(_ context.Context, b *call.Batch) {
	for _, c := range b.Calls {
		if c.Fate() == call.Pass {
			s.Each(c)
		}
		if c.Fate() == call.TakenOver && !c.InTx {
			return // The rest come again in the next batch.
		}
	}
}

// Done implements call.Stage.
func (*CallStage) Done(*call.Call) {}

// Settle implements call.Stage.
func (s *CallStage) Settle(ctx context.Context, b *call.Batch) {
	todo := call.Notes[afterwards](b, s)
	for _, do := range *todo {
		do(ctx)
	}
	*todo = nil
}
