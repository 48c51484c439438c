package autopilot

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/refusal"
)

// ErrCannotApply is matched by each refusal to apply a suggestion.
const ErrCannotApply refusal.Kind = "the suggestion cannot be applied"

// Interventions is where remedies go: an [intervention.Registry].
type Interventions interface {
	Ledger
	Add(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error)
	Undo(ctx context.Context, actor, id string) (apiv1.Intervention, error)
}

// Options connect a Pilot to its node.
type Options struct {
	Store         *state.Store
	Interventions Interventions
	// Node is unique to this process.
	Node    string
	Logger  *slog.Logger
	Sources []Source
}

// A Pilot runs a Policy on one node. It is safe for concurrent use.
type Pilot struct {
	opts   Options
	book   book
	lease  fleet.Lease[string]
	config atomic.Pointer[Settings]
	now    atomic.Pointer[map[string]apiv1.IncidentNow] // by incident

	policy  *Policy // these two belong to Run
	samples int
}

// New returns a Pilot, which needs Configure before anything else.
func New(opts Options) *Pilot {
	newID := func() string { return strings.ToLower(rand.Text()[:8]) }
	return &Pilot{
		opts: opts, book: book{state.NewTable[entry](opts.Store, "incidents", 1)},
		lease:  fleet.NewLease(opts.Store, "live/autopilot", opts.Node),
		policy: NewPolicy(Settings{}, opts.Interventions, newID),
	}
}

// Configure replaces the settings.
func (p *Pilot) Configure(settings Settings) { p.config.Store(&settings) }

// Leads reports whether this node opens incidents and acts for the fleet.
func (p *Pilot) Leads() bool { return p.lease.Held() }

// Run takes a sample each second, until ctx ends.
func (p *Pilot) Run(ctx context.Context) {
	for range clock.Ticks(ctx, time.Second) {
		p.step(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	p.lease.Resign(ctx)
}

func (p *Pilot) step(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, fleet.LeaseLife)
	defer cancel()
	sample := Sample{At: time.Now().UTC(), Matched: map[string]int64{}, Leads: p.lease.Held(), Wary: p.policy.Wary()}
	for _, source := range p.opts.Sources {
		source.Measure(ctx, &sample)
	}
	p.opts.Logger.Debug("autopilot's sample", "sample", sample)
	p.samples++
	// A node that has only just started waits longer for a dead leader's place, so that one with baselines gets it.
	patience := fleet.LeaseLife
	if p.samples <= warmUp {
		patience *= 2
	}
	leads := p.lease.Renew(ctx, patience)

	records, unread := p.book.table.List(openKeys)
	stored, open := map[string]state.Record[entry]{}, make([]apiv1.Incident, len(records))
	for i, r := range records {
		stored[r.Value.Incident.ID], open[i] = r, r.Value.Incident
	}
	p.policy.Settings = *p.config.Load()
	decisions := p.policy.Step(sample, open)
	now := make(map[string]apiv1.IncidentNow, len(decisions))
	for _, d := range decisions {
		now[d.Incident.ID] = p.policy.Now(d.Incident)
	}
	p.now.Store(&now)
	if !leads {
		return
	}
	if unread != nil { // It might open them a second time.
		p.opts.Logger.Error("autopilot is idle", "error", unread)
		return
	}
	p.setPaces(ctx, sample.Limits)
	for _, d := range decisions {
		// What fails is decided again in a second.
		err := p.carryOut(ctx, stored[d.Incident.ID], d)
		overtaken := errors.Is(err, state.ErrConflict) || errors.Is(err, fleet.ErrNotLeader)
		if err != nil && !overtaken && !errors.Is(err, context.Canceled) {
			p.opts.Logger.Warn("autopilot will try again", "incident", d.Incident.ID, "error", err)
		}
	}
}

func (p *Pilot) setPaces(ctx context.Context, limits []Limit) {
	for _, source := range p.opts.Sources {
		pacer, ok := source.(Pacer)
		for _, l := range limits {
			pace := p.policy.Paces()[l.ID]
			if !ok || pace == l.Pace {
				continue
			}
			if err := pacer.SetPace(ctx, l.ID, pace); err != nil && ctx.Err() == nil {
				p.opts.Logger.Warn("an adaptive limit keeps its pace", "id", l.ID, "error", err)
			}
		}
	}
}

func (p *Pilot) carryOut(ctx context.Context, old state.Record[entry], d Decision) error {
	in := d.Incident
	if !d.Apply && len(d.Undo) == 0 && reflect.DeepEqual(in, old.Value.Incident) {
		return nil
	}
	// Even with nothing to change, this shows that the node still leads and that nobody has acted meanwhile.
	if err := p.lease.Commit(ctx, p.book.put(old, entry{in})...); err != nil {
		return err
	}
	p.log(in, len(old.Value.Incident.Timeline))
	for _, id := range d.Undo {
		if _, err := p.opts.Interventions.Undo(ctx, apiv1.AutopilotActor, id); err != nil {
			return err
		}
	}
	if !d.Apply {
		return nil
	}
	_, err := p.apply(ctx, apiv1.AutopilotActor, in, d.Lasting)
	if errors.Is(err, ErrCannotApply) || errors.Is(err, intervention.ErrInvalid) {
		why := err.Error()
		_, err = p.amend(ctx, in.ID, func(in *apiv1.Incident) { decline(in, time.Now().UTC(), why) })
	}
	return err
}

// log prints an incident's steps from the given one on.
func (p *Pilot) log(in apiv1.Incident, from int) {
	for _, step := range in.Timeline[from:] {
		attrs := []any{"incident", in.ID, "step", step.What, "text", step.Text}
		if step.What == apiv1.StepSuggested && in.Suggestion != nil {
			attrs = append(attrs, "command", in.Suggestion.Command)
		}
		p.opts.Logger.Warn("incident", attrs...)
	}
}

// amend changes the latest version of an incident.
func (p *Pilot) amend(ctx context.Context, id string, change func(*apiv1.Incident)) (in apiv1.Incident, _ error) {
	var before int
	err := p.opts.Store.Update(ctx, func() ([]state.Op, error) {
		old, err := p.book.get(id)
		if err != nil {
			return nil, err
		}
		in, before = old.Value.Incident, len(old.Value.Incident.Timeline)
		change(&in)
		return p.book.put(old, entry{in}), nil
	})
	if err == nil {
		p.log(in, before)
	}
	return in, err
}

// apply acts first and records second. If the node dies in between, the policy finds the intervention.
func (p *Pilot) apply(ctx context.Context, actor string, in apiv1.Incident, lasting bool) (apiv1.Incident, error) {
	req := requestOf(*in.Suggestion)
	req.Incident, req.Reason, req.ForSeconds = in.ID, reason(in.ID), in.Suggestion.ForSeconds
	if lasting {
		req.ForSeconds = 0
	}
	iv, err := p.opts.Interventions.Add(ctx, actor, req)
	if errors.Is(err, intervention.ErrOverrules) {
		return in, ErrCannotApply.Of(err)
	}
	if err != nil {
		return in, err
	}
	return p.amend(ctx, in.ID, func(in *apiv1.Incident) {
		if in.Action == nil || in.Action.Intervention != iv.ID {
			link(in, iv)
		}
	})
}

// Apply creates the intervention that an incident suggests, in a person's name.
func (p *Pilot) Apply(ctx context.Context, actor, id string) (apiv1.Incident, error) {
	if err := p.opts.Store.Sync(ctx); err != nil {
		return apiv1.Incident{}, err
	}
	in, err := p.Incident(id)
	switch {
	case err != nil:
		return in, err
	case in.State == apiv1.IncidentEnded:
		return in, ErrCannotApply.Errorf("incident %s has ended", id)
	case in.Suggestion == nil:
		return in, ErrCannotApply.Errorf("incident %s has no suggestion", id)
	}
	follows := func(iv apiv1.Intervention) bool { return madeFor(in, iv) && !iv.CreatedAt.Before(in.Suggestion.At) }
	if iv, ok := find(p.opts.Interventions.Active(), follows); ok {
		return in, ErrCannotApply.Errorf("intervention %s is in force for this incident already", iv.ID)
	}
	return p.apply(ctx, actor, in, false)
}

// Incident returns one incident.
func (p *Pilot) Incident(id string) (apiv1.Incident, error) {
	record, err := p.book.get(id)
	return p.withNow(record.Value.Incident), err
}

func (p *Pilot) withNow(in apiv1.Incident) apiv1.Incident {
	if all := p.now.Load(); all != nil && in.State != apiv1.IncidentEnded {
		if now, known := (*all)[in.ID]; known {
			in.Now = &now
		}
	}
	return in
}

// NamedIn returns the ID of an open incident that a reason names, or "".
func (p *Pilot) NamedIn(text string) string {
	for _, in := range p.Current() {
		if strings.Contains(text, reason(in.ID)) {
			return in.ID
		}
	}
	return ""
}

// Incidents returns all that the fleet remembers.
func (p *Pilot) Incidents() apiv1.Incidents {
	list := apiv1.Incidents{Autopilot: p.config.Load().Mode, Incidents: p.book.list()}
	for i, in := range list.Incidents {
		list.Incidents[i] = p.withNow(in)
	}
	if err := p.opts.Store.Trouble(); err != nil {
		list.Stale = "this node can neither open incidents nor hear of them: " + err.Error()
	}
	return list
}

// Current returns the incidents that have not ended.
func (p *Pilot) Current() []apiv1.Incident { return p.book.under(openKeys) }
