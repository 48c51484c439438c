package throttler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// rules are the interventions that the throttler enforces.
type rules struct {
	denied  map[[2]string]float64 // the ratio, by app and store; no store means all
	skipped map[string]bool
}

// SetInterventions replaces the denies and skipped hosts.
func (t *Throttler) SetInterventions(active []apiv1.Intervention) {
	r := &rules{denied: make(map[[2]string]float64), skipped: make(map[string]bool)}
	for _, iv := range active {
		switch iv.Kind {
		case apiv1.KindDeny:
			app, store, _ := strings.Cut(iv.Target, "/")
			r.denied[[2]string{app, store}] = DenyRatio(iv)
		case apiv1.KindSkipHost:
			r.skipped[strings.ToLower(iv.Target)] = true
		}
	}
	t.rules.Store(r)
}

// DenyRatio returns the share of checks that a deny refuses.
func DenyRatio(iv apiv1.Intervention) float64 {
	ratio, err := strconv.ParseFloat(iv.Params["ratio"], 64)
	if err != nil {
		return 1
	}
	return ratio
}

// denies rolls the dice for the app's rule on all stores, and for its rule on this one.
func (r *rules) denies(app, store string) bool {
	if len(r.denied) == 0 {
		return false
	}
	return rand.Float64() < r.denied[[2]string{app, ""}] || rand.Float64() < r.denied[[2]string{app, store}]
}

func (r *rules) skips(addr string) bool {
	if len(r.skipped) == 0 {
		return false
	}
	addr = strings.ToLower(addr)
	host, _, _ := net.SplitHostPort(addr)
	return r.skipped[addr] || r.skipped[host]
}

// CheckDeny refuses a request for a deny that makes no sense, and fills in its ratio.
func (t *Throttler) CheckDeny(req *apiv1.InterventionRequest) error {
	app, store, scoped := strings.Cut(req.Target, "/")
	if err := apiv1.CheckAppName(app); err != nil {
		return err
	}
	if scoped && (*t.stores.Load())[store] == nil {
		return t.noSuchStore(store)
	}
	ratio := 1.0
	for name, text := range req.Params {
		if name != "ratio" {
			return fmt.Errorf("a deny has no param %.40q, only ratio", name)
		}
		var err error
		ratio, err = strconv.ParseFloat(text, 64)
		if err != nil || !(ratio >= 0 && ratio <= 1) {
			return fmt.Errorf("the ratio must be a number from 0 to 1, not %.40q", text)
		}
	}
	req.Params = map[string]string{"ratio": strconv.FormatFloat(ratio, 'f', -1, 64)}
	return nil
}

// CheckSkipHost refuses a request to skip a host that makes no sense. The host
// need not be known: it may be about to join.
func CheckSkipHost(req *apiv1.InterventionRequest) error {
	notInHost := func(r rune) bool { return r <= ' ' || r == '/' || r == '@' }
	if req.Target == "" || len(req.Target) > 260 || strings.ContainsFunc(req.Target, notInHost) {
		return errors.New("the host must be given as HOST or HOST:PORT")
	}
	if len(req.Params) > 0 {
		return errors.New("skip-host has no params")
	}
	return nil
}
