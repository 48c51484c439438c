package freno

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler"
)

const (
	defaultSkip = time.Hour
	maxMinutes  = 10 * 365 * 24 * 60
)

func (h *handler) actor(r *http.Request) string {
	return cmp.Or(h.TokenName(r), apiv1.FrenoActor+"@"+CallerAddress("", r.RemoteAddr))
}

// minutes reads a path parameter, which is zero if the route has none.
func minutes(r *http.Request, name string) (time.Duration, error) {
	text := r.PathValue(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number of minutes", text)
	}
	return time.Duration(min(max(n, -1), maxMinutes)) * time.Minute, nil
}

func denyTarget(r *http.Request) string {
	if store := r.URL.Query().Get("store_name"); store != "" {
		return r.PathValue("app") + "/" + store
	}
	return r.PathValue("app")
}

func (h *handler) find(kind, target string) (apiv1.Intervention, bool) {
	for _, iv := range h.Interventions.Active(kind) {
		if iv.Target == target {
			return iv, true
		}
	}
	return apiv1.Intervention{}, false
}

// set creates an intervention for the path's minutes, or else for usual. If its time has passed already, it removes it.
func (h *handler) set(r *http.Request, req apiv1.InterventionRequest, usual time.Duration) error {
	ttl, err := minutes(r, "ttlMinutes")
	if err != nil {
		return err
	}
	if ttl < 0 {
		return h.remove(r, req.Kind, req.Target)
	}
	req.ForSeconds = cmp.Or(ttl, usual).Seconds()
	_, err = h.Interventions.Overwrite(r.Context(), h.actor(r), req)
	return err
}

func (h *handler) remove(r *http.Request, kind, target string) error {
	// Another node may have created it a moment ago.
	if err := h.Sync(r.Context()); err != nil {
		return err
	}
	iv, ok := h.find(kind, target)
	if !ok {
		return nil
	}
	_, err := h.Interventions.Undo(r.Context(), h.actor(r), iv.ID)
	if _, still := h.find(kind, target); !still {
		return nil
	}
	return err
}

func (h *handler) throttleApp(r *http.Request) any {
	req := apiv1.InterventionRequest{Kind: apiv1.KindDeny, Target: denyTarget(r)}
	if ratio := r.PathValue("ratio"); ratio != "" {
		req.Params = map[string]string{"ratio": ratio}
	} else if old, ok := h.find(req.Kind, req.Target); ok {
		req.Params = old.Params
	}
	return h.set(r, req, 0)
}

func (h *handler) unthrottleApp(r *http.Request) any {
	return h.remove(r, apiv1.KindDeny, denyTarget(r))
}

func (h *handler) throttledApps(*http.Request) any {
	type rule struct {
		ExpireAt time.Time
		Ratio    float64
	}
	rules := make(map[string]rule)
	for _, iv := range h.Interventions.Active(apiv1.KindDeny) {
		rules[iv.Target] = rule{iv.ExpiresAt, throttler.DenyRatio(iv)}
	}
	return rules
}

func (h *handler) skipHost(r *http.Request) any {
	return h.set(r, apiv1.InterventionRequest{Kind: apiv1.KindSkipHost, Target: r.PathValue("hostName")}, defaultSkip)
}

func (h *handler) recoverHost(r *http.Request) any {
	return h.remove(r, apiv1.KindSkipHost, r.PathValue("hostName"))
}

func (h *handler) skippedHosts(*http.Request) any {
	hosts := make(map[string]time.Time)
	for _, iv := range h.Interventions.Active(apiv1.KindSkipHost) {
		hosts[iv.Target] = iv.ExpiresAt
	}
	return hosts
}
