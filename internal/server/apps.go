package server

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
)

// newApps takes the reports of programs that use the Go packages.
func newApps(_ context.Context, n *node) (feature, error) {
	n.apps = fleet.NewApps(n.state, n.id)
	huma.Register(n.api, huma.Operation{
		OperationID: "report", Method: http.MethodPost, Path: "/v1/reports", MaxBodyBytes: 4 << 20,
		Summary: "Report a program's hot keys and savings, for /v1/top",
	}, func(_ context.Context, in *body[apiv1.AppReport]) (*struct{}, error) {
		if err := n.apps.Add(time.Now(), in.Body); err != nil {
			return nil, huma.Error429TooManyRequests(err.Error())
		}
		return &struct{}{}, nil
	})
	return feature{run: func(ctx context.Context) error {
		for tick := time.Tick(fleet.Interval); ; {
			select {
			case <-ctx.Done():
				return nil
			case <-tick:
			}
			// The state logs a loss of etcd, and the next reports take these ones' place.
			if err := n.apps.Share(ctx, time.Now()); err != nil {
				n.log.Debug("cannot pass on programs' reports", "error", err)
			}
		}
	}}, nil
}

// withApps adds the programs' load to the proxy's.
func (n *node) withApps(top apiv1.Top, in *topInput) apiv1.Top {
	var err error
	if top.Apps, err = n.apps.Top(time.Now(), in.Sort, in.Limit); err != nil {
		n.log.Warn("some nodes' reports of programs cannot be read", "error", err)
	}
	return top
}

// topWithoutProxy is the load of a node that runs no proxy.
func topWithoutProxy() apiv1.Top {
	return apiv1.Top{At: time.Now().UTC(), Shards: []apiv1.ShardLoad{}, Keys: []apiv1.KeyLoad{}, Nodes: []apiv1.Node{}}
}
