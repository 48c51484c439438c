package autopilot

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
)

// A Remedy is any intervention request, with the words to suggest it in. Autopilot adds its length and its incident.
type Remedy struct {
	Request apiv1.InterventionRequest
	// Text is the start of a sentence, such as "Cap tenant acme at 200 requests a second". Effect may follow it.
	Text, Effect string
	// The command that makes the same request. Its flags are as [human.Flags] writes them.
	Command string
	Args    []string
	flags   string

	// lasting leaves out the expiry, which would let all that is held go at once.
	lasting bool

	// The API describes these two kinds in fields of their own.
	rule *apiv1.JobRule
	cap  *apiv1.SuggestedCap
}

func capOn(c apiv1.Culprit, rate float64) *Remedy {
	capped := &apiv1.SuggestedCap{Tenant: c.Tenant, Rate: rate}
	return &Remedy{
		Request: requestOf(apiv1.Suggestion{Cap: capped}), cap: capped,
		Text:    fmt.Sprintf("Cap %s at %s requests a second", c.Text, figure(rate)),
		Command: "heatsink tenant cap", Args: []string{c.Tenant}, flags: human.Flags("rate", figure(rate)+"/s"),
	}
}

// jobRemedy puts a rule in force. The flags for a limit's rate and concurrency are the caller's to add.
func jobRemedy(rule jobs.Rule, text, effect string) *Remedy {
	return &Remedy{
		Request: jobrule.Request(rule), rule: new(jobrule.ToWire(rule)), Text: text, Effect: effect,
		Command: "heatsink jobs rule " + string(rule.Action),
		flags:   human.Flags("class", rule.Class, "tenant", rule.Tenant, "queue", rule.Queue, "adapt", rule.Adapt),
	}
}

const restParked = "The rest are parked, and run later."

// limitOn takes a rate or a concurrency.
func limitOn(c apiv1.Culprit, rate float64, concurrency int) *Remedy {
	rule := jobs.Rule{
		Action: jobs.Limit, Class: apiv1.ExactClass(c.Class), Tenant: c.Tenant, Rate: rate, Concurrency: concurrency,
	}
	limit, flag := figure(rate)+" a second", human.Flags("rate", figure(rate)+"/s")
	if concurrency > 0 {
		limit, flag = fmt.Sprint(concurrency, " at a time"), human.Flags("concurrency", strconv.Itoa(concurrency))
	}
	r := jobRemedy(rule, fmt.Sprintf("Limit %s to %s", c.Text, limit), restParked)
	r.flags += flag
	return r
}

// requestOf returns a suggestion's request. One in the first stored format has only its cap or its rule.
func requestOf(s apiv1.Suggestion) apiv1.InterventionRequest {
	switch {
	case s.Cap != nil:
		params := map[string]string{"rate": strconv.FormatFloat(s.Cap.Rate, 'f', -1, 64) + "/s"}
		return apiv1.InterventionRequest{Kind: apiv1.KindCap, Target: s.Cap.Tenant, Params: params}
	case s.JobRule != nil:
		return jobrule.Request(jobrule.FromWire(*s.JobRule))
	}
	return *cmp.Or(s.Request, &apiv1.InterventionRequest{})
}
