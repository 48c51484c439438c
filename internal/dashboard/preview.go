package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

// A preview is the traffic that an order would touch.
type preview struct {
	order
	Jobs []apiv1.JobLoad
	Keys []apiv1.KeyLoad
	// Load is the requests or checks a second that it meets now, and Excess those that it would change.
	Load, Excess float64
}

// Preview shows what a form's intervention would touch, and changes nothing.
func (d *Dashboard) Preview(ctx context.Context, form url.Values) ([]byte, error) {
	o, err := readOrder(form)
	if err != nil {
		return nil, err
	}
	p, v := &preview{order: o}, d.newView(ctx, true)
	switch {
	case o.Rule != nil:
		p.Jobs, err = d.node.Jobs.TryJobRule(ctx, *o.Rule)
	case o.Target == "" && o.Kind != apiv1.KindBypass:
		err = refuse("a %s needs something to act on", o.Kind)
	case o.Kind == apiv1.KindCap:
		err = p.addTenant(ctx, d.node)
	case o.Kind == apiv1.KindDeny:
		err = p.addApp(v.Stores())
	default:
		err = p.addKeys(v.Top())
	}
	if err != nil {
		return nil, err
	}
	return d.render("preview", p)
}

func (p *preview) addTenant(ctx context.Context, node Node) error {
	list, err := node.Tenants.Tenants(ctx, byRequests, 1000)
	if err == nil && list.Key == "" {
		return refuse("no tenant is recognised, because tenants.key is not set")
	}
	for _, t := range list.Tenants {
		if apiv1.UnescapeKey(t.Tenant) == apiv1.UnescapeKey(p.Target) {
			p.Load = t.Requests + cmp.Or(t.Cap, &apiv1.TenantCap{}).Refused
			p.Excess = max(0, p.Load-float64(p.Rate))
		}
	}
	return err
}

func (p *preview) addApp(stores reading[[]apiv1.Store]) error {
	name, only, _ := strings.Cut(p.Target, "/")
	for _, store := range stores.V {
		for _, app := range store.Apps {
			if app.Name == name && (only == "" || only == store.Name) {
				p.Load, p.Excess = p.Load+app.Admitted+app.Refused, p.Excess+app.Admitted
			}
		}
	}
	return stores.failure()
}

func (p *preview) addKeys(top reading[apiv1.Top]) error {
	if err := top.failure(); err != nil {
		return err
	}
	if len(top.V.Nodes) == 0 {
		return refuse("this node runs no Redis proxy")
	}
	if p.Kind == apiv1.KindBypass {
		p.Load, p.Excess = top.V.Total.Requests, top.V.Total.Saved
		return nil
	}
	target := apiv1.UnescapeKey(p.Target)
	matches := func(key string) bool { return key == target }
	if p.Kind == apiv1.KindExclude {
		patterns, err := glob.Compile(target)
		if err != nil {
			return refuse("%v", err)
		}
		matches = func(key string) bool { return patterns.Match([]byte(key)) }
	}
	for _, k := range top.V.Keys {
		if matches(apiv1.UnescapeKey(k.Key)) {
			p.Keys = append(p.Keys, k)
			p.Load, p.Excess = p.Load+k.Requests, p.Excess+k.Saved
		}
	}
	return nil
}

func (r reading[T]) failure() error {
	if r.Err != "" {
		return errors.New(r.Err)
	}
	return nil
}
