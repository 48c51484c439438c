package dashboard

import (
	"encoding/json"
	"fmt"
	"html/template"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// functions are the templates' vocabulary. Users' text goes through "text", which shows the
// bytes that a browser would hide or obey, such as those that reverse the direction of writing.
func functions() template.FuncMap {
	return template.FuncMap{
		"text":     apiv1.Printable,
		"join":     func(list []string) string { return strings.Join(list, ", ") },
		"count":    human.Count,
		"comma":    humanize.Comma,
		"bytes":    func(n float64) string { return humanize.IBytes(uint64(n)) },
		"percent":  human.Percent,
		"cost":     human.Cost,
		"upper":    strings.ToUpper,
		"roughly":  human.Roughly,
		"duration": human.Duration,
		"ago":      func(t time.Time) string { return human.Duration(time.Since(t)) },
		"stamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"level":    level,
		"rate":     human.Rate,
		"plural":   human.Plural,

		"terms":        human.Terms,
		"named":        human.Intervention,
		"replaces":     human.Replaces,
		"returning":    returning,
		"backlog":      human.Backlog,
		"wait":         human.Wait,
		"ends":         human.Ends,
		"signal":       human.SignalValue,
		"threshold":    func(s apiv1.Signal) string { return human.SignalValue(s, &s.Threshold) },
		"chart":        signalChart,
		"keyAction":    human.KeyAction,
		"culprit":      human.Culprit,
		"action":       human.Action,
		"measured":     human.Measured,
		"lasted":       human.Lasted,
		"awaitsPerson": human.AwaitsPerson,
		"containment":  containment,
		"matches":      human.Matches,
		"sqlWho":       human.SQLWho,
		"sqlState":     human.SQLState,
		"waits":        human.Waits,
		"seconds":      human.Seconds,
		"exactly":      apiv1.ExactClass,

		"first":   first,
		"rows":    func(list any) any { return first(maxRows, list) },
		"omitted": func(list any) int { return max(0, reflect.ValueOf(list).Len()-maxRows) },
		"object":  object,
		"list":    func(items ...any) []any { return items },
		"typed":   writeName,
		"edges":   showEdges,
		"leading": apiv1.FirstTenants,
	}
}

// containment says how an incident was contained without an intervention, as a hot key is.
func containment(in apiv1.Incident) string {
	i := slices.IndexFunc(in.Timeline, func(s apiv1.Step) bool { return s.What == apiv1.StepContained })
	if i < 0 || in.State == apiv1.IncidentOpen {
		return ""
	}
	return in.Timeline[i].Text
}

// returning words what an undo could bring back, or is empty.
func returning(iv apiv1.Intervention) string {
	for _, old := range iv.Replaces {
		if old.ExpiresAt.IsZero() || old.ExpiresAt.After(time.Now()) {
			return human.Intervention(old)
		}
	}
	return ""
}

func first(n int, list any) any {
	v := reflect.ValueOf(list)
	return v.Slice(0, min(n, v.Len())).Interface()
}

// object writes names and values as JSON, for a button to hand to the script.
func object(pairs ...any) (string, error) {
	if len(pairs)%2 != 0 {
		return "", fmt.Errorf("%q has no value", pairs[len(pairs)-1])
	}
	fields := map[string]any{}
	for pair := range slices.Chunk(pairs, 2) {
		fields[fmt.Sprint(pair[0])] = pair[1]
	}
	text, err := json.Marshal(fields)
	return string(text), err
}
