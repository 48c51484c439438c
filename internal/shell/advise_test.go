package shell

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func TestAdvise(t *testing.T) {
	of := func(name string, load float64, members int, busiest map[string]float64) Shell {
		return Shell{Shell: apiv1.Shell{Name: name, Load: load, Capacity: 100, Tenants: members}, Busiest: busiest, Buffer: name == "buffer"}
	}
	type loads = map[string]float64
	for want, shells := range map[string][]Shell{
		"new=":                        nil,
		"new=b":                       {of("a", 50, 1, nil), of("b", 10, 9, nil), of("buffer", 0, 0, nil)},
		"new=c":                       {of("a", 0, 2, nil), of("c", 0, 1, nil)},
		"a full; y a>b; new=b":        {of("a", 120, 3, loads{"x": 70, "y": 30, "z": 20}), of("b", 10, 1, nil)},
		"a full; y a>b; z a>c; new=b": {of("a", 140, 3, loads{"x": 90, "y": 30, "z": 20}), of("b", 50, 1, nil), of("c", 55, 1, nil)},
		"a full; 1 stays full; new=b": {of("a", 150, 1, loads{"x": 150}), of("b", 0, 0, nil)},
		"a full; 1 stays full; new=":  {of("a", 100, 2, loads{"x": 50, "y": 50}), of("buffer", 0, 0, nil)},
		"a full; b full; x a>c; 1 stays full; new=c": {of("a", 110, 1, loads{"x": 60}), of("b", 110, 1, loads{"y": 60}), of("c", 0, 0, nil)},
	} {
		advice := Advise(shells)
		var got []string
		for _, s := range advice.Shells {
			if s.Full {
				got = append(got, s.Name+" full")
			}
		}
		for _, m := range advice.Moves {
			got = append(got, m.Tenant+" "+m.From+">"+m.To)
		}
		if len(advice.Notices) > 0 {
			got = append(got, fmt.Sprint(len(advice.Notices), " stays full"))
		}
		if got := strings.Join(append(got, "new="+advice.NewTenants), "; "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
