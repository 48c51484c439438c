package dashboard

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

// The most that the API lists.
const allKeys, allTenants = 200, 1000

// A preview is the traffic that an order would touch.
type preview struct {
	order
	Jobs  []apiv1.JobLoad
	Keys  []apiv1.KeyLoad
	Trial apiv1.SQLTrial
	// Load is the requests or checks a second that it meets now, and Excess those that it would change.
	Load, Excess float64
	// Idle says why it would have no effect now, and Replaces what it would take the place of.
	Idle, Replaces string
}

// Preview shows what a form's intervention would touch, and changes nothing.
func (d *Dashboard) Preview(ctx context.Context, form url.Values) ([]byte, error) {
	o, err := readOrder(form)
	if err != nil {
		return nil, err
	}
	p, err := d.preview(ctx, o)
	if err != nil {
		return nil, err
	}
	return d.render("preview", p)
}

func (d *Dashboard) preview(ctx context.Context, o order) (p *preview, err error) {
	p = &preview{order: o}
	active := d.node.Interventions.Active()
	p.addReplaced(active)
	switch {
	case o.Rule != nil:
		p.Jobs, err = d.node.Jobs.TryJobRule(ctx, *o.Rule)
		p.idleIf(len(p.Jobs) == 0, "No job matches: none is queued or held, or was enqueued in the last minute.")
	case o.Cancel != nil:
		err = p.addSessions(ctx, d.node)
	case o.Kind == apiv1.KindCap:
		err = p.addTenant(ctx, d.node)
	case o.Kind == apiv1.KindDeny:
		err = p.addApp(ctx, d.node)
	default:
		err = p.addKeys(ctx, d.node, active)
	}
	return p, err
}

func (p *preview) idleIf(idle bool, why string) {
	if idle && p.Idle == "" {
		p.Idle = why
	}
}

func (p *preview) addReplaced(active []apiv1.Intervention) {
	same := func(iv apiv1.Intervention) bool { return iv.Kind == p.Kind && iv.Target == p.Target }
	i := slices.IndexFunc(active, same)
	if i < 0 {
		return
	}
	next := apiv1.Intervention{Replaces: slices.Concat(active[i:i+1], active[i].Replaces)}
	if p.ForSeconds > 0 {
		next.ExpiresAt = time.Now().Add(time.Duration(p.ForSeconds * float64(time.Second)))
	}
	p.Replaces = human.Replaces(next)
}

func (p *preview) addTenant(ctx context.Context, node Node) error {
	list, err := node.Tenants.Tenants(ctx, byRequests, allTenants)
	if err == nil && list.Key == "" {
		return refuse("no tenant is recognised, because tenants.key is not set")
	}
	for _, t := range list.Tenants {
		if t.Tenant == p.Target {
			p.Load, p.Excess = t.Sent(), max(0, t.Sent()-float64(p.Rate))
		}
	}
	p.idleIf(p.Load == 0, "Nothing matches: no tenant named "+p.Target+" is among those that send requests now.")
	return err
}

func (p *preview) addApp(ctx context.Context, node Node) error {
	stores, err := node.Stores.Stores(ctx)
	_, only, _ := strings.Cut(p.Target, "/")
	if err == nil && only != "" && !slices.ContainsFunc(stores, func(s apiv1.Store) bool { return s.Name == only }) {
		return refuse("there is no store named %.100q", only)
	}
	p.addChecks(stores)
	return err
}

func (p *preview) addChecks(stores []apiv1.Store) {
	name, only, _ := strings.Cut(p.Target, "/")
	for _, store := range stores {
		for _, app := range store.Apps {
			if app.Name == name && (only == "" || only == store.Name) {
				p.Load, p.Excess = p.Load+app.Admitted+app.Refused, p.Excess+app.Admitted
			}
		}
	}
	p.idleIf(p.Load == 0, "Nothing matches: "+p.Target+" has not checked in the last ten seconds.")
}

func (p *preview) addKeys(ctx context.Context, node Node, active []apiv1.Intervention) error {
	top, err := node.Keys.Top(ctx, byRequests, allKeys)
	switch {
	case err != nil:
		return err
	case len(top.Nodes) == 0:
		return refuse("this node runs no Redis proxy")
	case p.Kind == apiv1.KindBypass:
		p.Load, p.Excess = top.Total.Requests, top.Total.Saved
		return nil
	case p.Kind == apiv1.KindPin:
		p.Idle = human.PinOverruled(p.Target, active)
		acts := func(n apiv1.Node) bool { return n.Mode != apiv1.ModeObserve }
		p.idleIf(!slices.ContainsFunc(top.Nodes, acts), "Nothing is cached while hot.mode is observe.")
	default:
		if err := glob.Check(apiv1.UnescapeKey(p.Target)); err != nil {
			return refuse("%v", err)
		}
	}
	for _, k := range top.Keys {
		if k.Key == p.Target || p.Kind == apiv1.KindExclude && human.Excludes(p.Target, k.Key) {
			p.Keys = append(p.Keys, k)
			p.Load, p.Excess = p.Load+k.Requests, p.Excess+k.Saved
		}
	}
	p.idleIf(len(p.Keys) == 0, "Nothing matches "+p.Target+" among the busiest keys now.")
	return nil
}

func (p *preview) addSessions(ctx context.Context, node Node) (err error) {
	p.Trial, err = node.Queries.TryCancelRule(ctx, *p.Cancel)
	p.idleIf(len(p.Trial.Sessions)+len(p.Trial.Warnings) == 0, "No session matches now.")
	return err
}
