package notify

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

const (
	// Alertmanager keeps no alert over a restart, and expects each to be sent again and again.
	resendEvery = 30 * time.Second
	// alertLife ends an alert that no leader resolves.
	alertLife = 4 * resendEvery
)

// An alert is a postableAlert of Alertmanager's API. Its labels are its identity: when they
// change, as when the culprit is named, the old alert is resolved and the new one pages.
type alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
	Link        string            `json:"generatorURL"`
}

type alertmanager struct {
	incidents func() []apiv1.Incident
	dashboard string

	firing []alert // as last taken
	sentAt time.Time
}

func alertsURL(base string) string {
	const path = "/api/v2/alerts"
	address, _ := url.JoinPath(strings.TrimSuffix(base, path), path) // config has parsed it
	return address
}

func (a *alertmanager) next(now time.Time) (any, func(context.Context)) {
	var firing []alert
	for _, in := range a.incidents() {
		if in.State != apiv1.IncidentEnded {
			firing = append(firing, a.alertOf(in, now))
		}
	}
	same := func(x, y alert) bool { return maps.Equal(x.Labels, y.Labels) }
	if slices.EqualFunc(firing, a.firing, same) && (len(firing) == 0 || now.Sub(a.sentAt) < resendEvery) {
		return nil, nil
	}
	alerts := slices.Clone(firing)
	for _, old := range a.firing {
		if !slices.ContainsFunc(firing, func(current alert) bool { return same(current, old) }) {
			old.EndsAt = now
			alerts = append(alerts, old)
		}
	}
	return alerts, func(context.Context) { a.firing, a.sentAt = firing, now }
}

func (a *alertmanager) alertOf(in apiv1.Incident, now time.Time) alert {
	labels := map[string]string{
		"alertname": "HeatsinkIncident", "incident": in.ID, "kind": in.Kind, "subject": in.Subject,
		"severity": "critical",
	}
	if in.State != apiv1.IncidentOpen || in.Kind == apiv1.IncidentHotKey || in.Kind == apiv1.IncidentSkew {
		labels["severity"] = "warning"
	}
	if in.Culprit != nil {
		labels["culprit"] = human.Culprit(in.Culprit)
	}
	notes := map[string]string{"summary": in.Summary, "description": strings.Join(in.Evidence, " "), "state": in.State}
	if human.AwaitsPerson(in) {
		notes["command"] = in.Suggestion.Command
	}
	for _, texts := range []map[string]string{labels, notes} {
		for name, text := range texts {
			texts[name] = apiv1.Printable(text)
		}
	}
	return alert{
		Labels: labels, Annotations: notes, StartsAt: in.OpenedAt, EndsAt: now.Add(alertLife),
		Link: a.dashboard + "#incidents",
	}
}
