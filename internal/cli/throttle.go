package cli

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/throttler"
)

type throttleCmd struct {
	Status throttleStatusCmd `cmd:"" help:"Show each store, its worst host, and who is waiting."`
	Deny   throttleDenyCmd   `cmd:"" help:"Refuse an app's checks, or a share of them."`
	Skip   throttleSkipCmd   `cmd:"" help:"Stop counting a host, such as one being rebuilt."`
}

type throttleDenyCmd struct {
	App   string  `arg:"" help:"The app, as it names itself in checks."`
	Ratio float64 `default:"1" placeholder:"R" help:"The share of checks to refuse, from 0 to 1; default ${default}."`
	Store string  `placeholder:"NAME" help:"Deny it on this store only."`
	interventionFlags
}

func (*throttleDenyCmd) Help() string {
	return `Prints the id that "heatsink undo" takes.

Examples:

  heatsink throttle deny archiver --for 10m --reason "checkout is slow"
  heatsink throttle deny backfill --ratio 0.9 --store main`
}

func (c *throttleDenyCmd) Run(ctx context.Context, con *console) error {
	if err := apiv1.CheckAppName(c.App); err != nil {
		return usageError{err}
	}
	if !(c.Ratio >= 0 && c.Ratio <= 1) {
		return usagef("--ratio must be from 0 to 1; 0.9 refuses nine checks in ten")
	}
	target := strings.TrimSuffix(c.App+"/"+c.Store, "/")
	return c.intervene(ctx, con, apiv1.KindDeny, target, params{"ratio": strconv.FormatFloat(c.Ratio, 'f', -1, 64)})
}

type throttleSkipCmd struct {
	Host string `arg:"" help:"HOST or HOST:PORT, as the status shows it."`
	interventionFlags
}

func (*throttleSkipCmd) Help() string {
	return `Prints the id that "heatsink undo" takes.

Examples:

  heatsink throttle skip db7.internal:3306 --for 2h --reason "rebuilding"`
}

func (c *throttleSkipCmd) Run(ctx context.Context, con *console) error {
	return c.intervene(ctx, con, apiv1.KindSkipHost, c.Host, nil)
}

type throttleStatusCmd struct {
	Hosts bool `help:"Also list every host."`
	serverFlags
}

func (*throttleStatusCmd) Help() string {
	return `The sparkline has a mark for the peak of every two seconds: a full block is at
or over the threshold, and ? is unknown.

Examples:

  heatsink throttle status
  heatsink throttle status --hosts`
}

func (c *throttleStatusCmd) Run(ctx context.Context, con *console) error {
	stores, err := con.node.Stores(ctx)
	if err != nil || con.asJSON {
		return con.result(apiv1.Stores{Stores: stores}, err)
	}
	switch {
	case len(stores) == 0:
		con.notef("The server watches no store. Add `stores:` to its configuration, or start it with --freno-config.")
		return nil
	case stores[0].Partial != "":
		con.notef("The apps' figures are partial: %s.", stores[0].Partial)
	}

	var signals, faults, hosts, apps [][]string
	for _, store := range stores {
		for _, s := range store.Signals {
			state := s.State
			if state == throttler.Paced.String() {
				state = fmt.Sprintf("paced to %s/s", human.Roughly(s.Rate))
			}
			signals = append(signals, []string{store.Name, s.Name, state, human.SignalValue(s, s.Value),
				human.SignalValue(s, &s.Threshold), lagSparkline(s), s.Host})
			for _, fault := range []string{s.Error, s.Warning} {
				if fault != "" && (fault == s.Error || !strings.Contains(s.Error, fault)) {
					faults = append(faults, []string{store.Name, s.Name, fault})
				}
			}
			for _, h := range s.Hosts {
				if c.Hosts || h.Ignored != "" {
					note := strings.Trim(h.Ignored+"; "+h.Error, "; ")
					hosts = append(hosts, []string{store.Name, s.Name, h.Addr, human.SignalValue(s, h.Value), note})
				}
			}
		}
		for _, a := range store.Apps {
			waiting := ""
			if a.Reason != "" {
				waiting = fmt.Sprintf("%v: %s", time.Duration(math.Ceil(a.WaitingSeconds))*time.Second, a.Reason)
			}
			apps = append(apps, []string{
				store.Name, a.Name, human.Roughly(a.Admitted) + "/s", human.Roughly(a.Refused) + "/s", waiting,
			})
		}
	}

	con.table([]string{"STORE", "SIGNAL", "STATE", "VALUE", "MAX", "LAST MINUTE", "WORST HOST"}, signals)
	con.section([]string{"STORE", "SIGNAL", "PROBLEM"}, faults)
	con.section([]string{"STORE", "SIGNAL", "HOST", "VALUE", "NOTE"}, hosts)
	return con.section([]string{"STORE", "APP", "ADMITTED", "REFUSED", "WAITING"}, apps)
}

func lagSparkline(s apiv1.Signal) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var line []rune
	for i := 0; i < len(s.History); i += 2 {
		a, b := s.History[i], s.History[min(i+1, len(s.History)-1)]
		switch {
		case a == nil || b == nil:
			line = append(line, '?')
		case max(*a, *b) <= 0:
			line = append(line, bars[0])
		case max(*a, *b) >= s.Threshold:
			line = append(line, bars[len(bars)-1])
		default:
			line = append(line, bars[int(max(*a, *b)/s.Threshold*float64(len(bars)-1))])
		}
	}
	return string(line)
}
