package keys

import (
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
)

// hotPolicy makes the hot-key stage's policy out of its three sources.
type hotPolicy struct {
	stage *hotkey.Stage
	log   *slog.Logger

	mu            sync.Mutex
	settings      config.Hot
	interventions []apiv1.Intervention
	fleetKeys     []string // sorted
	costlyKeys    []string // sorted
	inForce       hotkey.Policy
}

func hotKinds() []intervention.Kind {
	return []intervention.Kind{
		{Name: apiv1.KindPin, Check: func(req *apiv1.InterventionRequest) error {
			if req.Target == "" {
				return errors.New("a pin needs a key")
			}
			req.Target = apiv1.EscapeKey(apiv1.UnescapeKey(req.Target))
			return noParams(req)
		}},
		{Name: apiv1.KindExclude, Check: func(req *apiv1.InterventionRequest) error {
			return errors.Join(glob.Check(apiv1.UnescapeKey(req.Target)), noParams(req))
		}},
		{Name: apiv1.KindBypass, Check: func(req *apiv1.InterventionRequest) error {
			if req.Target != "" {
				return errors.New("a bypass covers every key and takes no target: for some keys, use exclude")
			}
			return noParams(req)
		}},
	}
}

func noParams(req *apiv1.InterventionRequest) error {
	if len(req.Params) > 0 {
		return errors.New(req.Kind + " takes no params")
	}
	return nil
}

// follow puts the node's interventions in force, now and from now on.
func (h *hotPolicy) follow(registry *intervention.Registry) {
	var names []string
	for _, kind := range hotKinds() {
		registry.Register(kind)
		names = append(names, kind.Name)
	}
	registry.Follow(func(active []apiv1.Intervention) { h.update(func() { h.interventions = active }) }, names...)
}

func (h *hotPolicy) setSettings(settings config.Hot) { h.update(func() { h.settings = settings }) }

func (h *hotPolicy) setFleetKeys(keys []string) { h.update(func() { h.fleetKeys = keys }) }

func (h *hotPolicy) setCostlyKeys(keys []string) { h.update(func() { h.costlyKeys = keys }) }

func (h *hotPolicy) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()

	s := h.settings
	policy := hotkey.Policy{
		Observe: s.Mode == apiv1.ModeObserve, Threshold: float64(s.Threshold),
		MaxStale: s.MaxStale, CacheBytes: int64(s.CacheSize), LeaseWait: s.LeaseWait,
		Allow: globs(s.Allow), Exclude: globs(s.Exclude), Strict: globs(s.Strict), Lease: globs(s.Lease),
		Stale: globs(s.Stale), HotElsewhere: h.fleetKeys, Costly: h.costlyKeys,
	}
	for _, iv := range h.interventions {
		switch target := apiv1.UnescapeKey(iv.Target); iv.Kind {
		case apiv1.KindPin:
			policy.Pinned = append(policy.Pinned, target)
		case apiv1.KindExclude:
			policy.Exclude = append(policy.Exclude, glob.Readings(target)...)
		case apiv1.KindBypass:
			policy.Bypass = true
		}
	}
	// Patterns were checked when they were given, but perhaps by a later version.
	// If this one cannot tell which keys to leave alone, it leaves all alone.
	if err := h.stage.SetPolicy(policy); err != nil {
		h.log.Error("bypassing all keys", "error", err)
		policy = hotkey.Policy{Bypass: true, Threshold: policy.Threshold}
		_ = h.stage.SetPolicy(policy) // it has no pattern to refuse
	}
	h.inForce = policy
}

// inSum reports whether the fleet's traffic makes a key hot.
func (h *hotPolicy) inSum(key string) bool { return h.lists(&h.fleetKeys, key) }

// isCostly reports whether the time that its reads take makes a key hot.
func (h *hotPolicy) isCostly(key string) bool { return h.lists(&h.costlyKeys, key) }

func (h *hotPolicy) lists(sorted *[]string, key string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, found := slices.BinarySearch(*sorted, key)
	return found
}

// mode returns what is done about hot keys, and the rate that makes one.
func (h *hotPolicy) mode() (mode string, threshold float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.inForce.Bypass:
		mode = apiv1.ModeBypass
	case h.inForce.Observe:
		mode = apiv1.ModeObserve
	default:
		mode = apiv1.ModeProtect
	}
	return mode, h.inForce.Threshold
}

func globs(patterns []config.Pattern) []string {
	var texts []string
	for _, p := range patterns {
		texts = append(texts, string(p))
	}
	return texts
}
