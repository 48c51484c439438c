package jobengine

import (
	"context"

	"github.com/heatsink/heatsink/internal/redis/call"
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
