package autopilot

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobrule"
)

// A Remedy is any intervention request, with the words to suggest it in. Autopilot adds its length and its incident.
type Remedy struct {
	Request apiv1.InterventionRequest
	// Text is the start of a sentence, such as "Cap tenant acme at 200 requests a second". Effect may follow it.
	Text, Effect string
	// The command that makes the same request. Arguments and flags that are empty are left out.
	Command, Arg, SecondArg string
	Flags                   []Flag

	// lasting leaves out the expiry, which would let all that is held go at once.
	lasting bool

	// The API describes these two kinds in fields of their own.
	rule *apiv1.JobRule
	cap  *apiv1.SuggestedCap
}

// Flag is one flag of a command, without its dashes.
type Flag struct{ Name, Value string }

func capOn(c apiv1.Culprit, rate float64) *Remedy {
	capped := &apiv1.SuggestedCap{Tenant: c.Tenant, Rate: rate}
	return &Remedy{
		Request: requestOf(apiv1.Suggestion{Cap: capped}), cap: capped,
		Text:    fmt.Sprintf("Cap %s at %s requests a second", c.Text, figure(rate)),
		Command: "heatsink tenant cap", Arg: c.Tenant, Flags: []Flag{{"rate", figure(rate) + "/s"}},
	}
}

// limitOn takes a rate or a concurrency.
func limitOn(c apiv1.Culprit, rate float64, concurrency int) *Remedy {
	rule := &apiv1.JobRule{
		Action: "limit", Class: exactly(c.Class), Tenant: c.Tenant, Rate: rate, Concurrency: concurrency,
	}
	limit, flag := figure(rate)+" a second", Flag{"rate", figure(rate) + "/s"}
	if concurrency > 0 {
		limit, flag = fmt.Sprint(concurrency, " at a time"), Flag{"concurrency", strconv.Itoa(concurrency)}
	}
	return &Remedy{
		Request: requestOf(apiv1.Suggestion{JobRule: rule}), rule: rule,
		Text: fmt.Sprintf("Limit %s to %s", c.Text, limit), Effect: "The rest are parked, and run later.",
		Command: "heatsink jobs rule limit", Flags: []Flag{{"class", rule.Class}, {"tenant", rule.Tenant}, flag},
	}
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
