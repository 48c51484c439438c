package keys

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

const (
	// A command is costly while its large and slow calls take costlyShare of a shard's time,
	// and costlyCall seconds each.
	costlyShare, costlyCall = 0.2, 0.001
	// mostOf a command's cost is enough to blame one key, or the command as a whole.
	mostOf = 0.8
)

// costlyAlarms has one for each costly command, on the shard where it costs the most. Commands come costliest first.
func costlyAlarms(loads []apiv1.CommandLoad, commands *command.Table) (alarms []autopilot.Alarm) {
	for _, c := range loads {
		name := strings.ToUpper(c.Command)
		raised := slices.ContainsFunc(alarms, func(a autopilot.Alarm) bool { return a.Subject == name })
		if raised || c.Traced < costlyShare || c.Traced < costlyCall*c.TracedCalls || len(c.Clients) == 0 {
			continue
		}
		alarms = append(alarms, costlyAlarm(c, commands.Lookup([][]byte{[]byte(c.Command)})))
	}
	return alarms
}

func costlyAlarm(c apiv1.CommandLoad, cmd *command.Info) autopilot.Alarm {
	name := strings.ToUpper(c.Command)
	a := autopilot.Alarm{
		Kind: apiv1.IncidentCostly, Subject: name,
		Signal:  apiv1.IncidentSignal{Name: autopilot.CostSignal, Value: new(c.Traced), Threshold: costlyShare},
		Culprit: apiv1.Culprit{Command: name, Client: c.Clients[0].Addr, Text: name, Strong: true},
		Evidence: []string{fmt.Sprintf("Its large or slow calls came %s times a second, and took about %s ms each.",
			human.Roughly(c.TracedCalls), human.Roughly(1000*c.Traced/c.TracedCalls))},
	}
	for _, client := range c.Clients {
		a.Evidence = append(a.Evidence, fmt.Sprintf("Client %s, id %d in CLIENT LIST, sent %s of that.",
			client.RedisClient, client.ID, human.Percent(client.Cost, c.Traced)))
	}

	remedy := &autopilot.Remedy{
		Request: apiv1.InterventionRequest{Kind: apiv1.KindBlock, Target: name},
		Text:    "Block " + name, Effect: "Every client that sends it gets an error.",
		Command: "heatsink hot block", Args: []string{name},
	}
	switch key := cmp.Or(c.Keys[:min(1, len(c.Keys))]...); {
	case key.Cost >= mostOf*c.Traced:
		pattern := apiv1.EscapeKey(glob.Quote(apiv1.UnescapeKey(key.Key)))
		a.Culprit.Key, a.Culprit.Text = key.Key, name+" of key "+key.Key
		remedy.Request.Target, remedy.Args = name+" "+pattern, []string{name, pattern}
		remedy.Text = "Block " + a.Culprit.Text
		a.Remedy = remedy
	case cmd.Reach == command.Keyspace || c.TracedCalls >= mostOf*c.Calls:
		a.Remedy = remedy
	default:
		a.Evidence = append(a.Evidence, "No one key stands out, and other calls of it are cheap. "+
			"To block only the costly ones, give hot block a pattern for their keys; top --sort cost lists them.")
	}
	a.Culprit.Text += " from client " + c.Clients[0].String()
	a.Summary = fmt.Sprintf("%s took about %s of the time of shard %s.",
		a.Culprit.Text, human.Percent(min(c.Traced, 1), 1), c.Shard)
	return a
}
