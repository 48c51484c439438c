package human

import (
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func TestRatesReadAsPeopleSayThem(t *testing.T) {
	for perSecond, want := range map[float64]string{
		0: "0/s", 500: "500/s", 12.5: "12.5/s", 0.5: "30/m", 100.0 / 60: "100/m", 2952.0 / 3600: "0.82/s",
		10.0 / 3600: "10/h", 1000.0 / 3600: "1000/h", 0.001: "3.6/h", 1.23456: "1.23/s", 0.123456: "7.41/m",
		3e-8: "0.000108/h",
	} {
		if got := Rate(perSecond); got != want {
			t.Errorf("%v is %s, want %s", perSecond, got, want)
		}
	}
}

func TestAnInterventionIsNamedWithNoBlanks(t *testing.T) {
	type params = map[string]string
	for want, iv := range map[string]apiv1.Intervention{
		"the bypass of all keys":   {Kind: "bypass"},
		"the cap on acme, at 10/h": {Kind: "cap", Target: "acme", Params: params{"rate": "10/hour"}},
		"the limit on class=A, for each tenant, at 0.82/s": {
			Kind: "limit", Target: "class=A", Params: params{"rate": "2952/h", "per_tenant": "true"},
		},
		"the denial of app/main, for 90% of its checks": {Kind: "deny", Target: "app/main", Params: params{"ratio": "0.9"}},
	} {
		if got := Intervention(iv); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
