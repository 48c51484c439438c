package keys

import (
	"errors"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/redis/block"
)

// followBlocks puts the node's blocks in force, now and from now on.
func (p *redisProxy) followBlocks() {
	p.env.Interventions.Register(intervention.Kind{Name: apiv1.KindBlock, Check: p.checkBlock})
	p.env.Interventions.Follow(func(active []apiv1.Intervention) {
		rules := map[string]block.Rule{}
		for _, iv := range active {
			if rule, err := block.Parse(iv.Target); err != nil {
				p.env.Log.Error("a block is not in force on this node", "id", iv.ID, "error", err)
			} else {
				rules[iv.ID] = rule
			}
		}
		p.blocks.Set(rules)
	}, apiv1.KindBlock)
}

func (p *redisProxy) checkBlock(req *apiv1.InterventionRequest) error {
	rule, err := block.Parse(req.Target)
	if err != nil {
		return err
	}
	req.Target = rule.String()
	return errors.Join(rule.Check(p.Backend.Commands()), noParams(req))
}

func (p *redisProxy) blockNotices() (notices []string) {
	for _, rule := range p.blocks.Unmatched() {
		notices = append(notices, "the block of "+rule.String()+" has matched no request yet")
	}
	return notices
}
