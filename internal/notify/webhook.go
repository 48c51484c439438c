package notify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/human"
)

const (
	// staleNews is the age at which a step or an act is no longer worth posting.
	staleNews = 15 * time.Minute
	// actsInAPost lets a script's many acts through Slack's rate limit.
	actsInAPost = 20
)

// A message suits Slack's incoming webhooks, which ignore the fields that are for programs.
type message struct {
	Text        string `json:"text"`
	Markup      bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`

	ID      string         `json:"id,omitempty"`
	State   string         `json:"state,omitempty"`
	Kind    string         `json:"kind,omitempty"`
	Subject string         `json:"subject,omitempty"`
	Culprit *apiv1.Culprit `json:"culprit,omitempty"`
	Events  []apiv1.Event  `json:"events,omitempty"`
	Link    string         `json:"link"`
}

// marks names the fresh steps and acts that a webhook is done with, each with its time.
type marks map[string]time.Time

type webhook struct {
	Options
	dashboard string
	table     state.Table[marks]
	key       string // a hash, since the URL is a password
	// done is ahead of the table while that cannot be written.
	done marks
}

func newWebhook(opts Options, address, dashboard string) *webhook {
	return &webhook{
		Options: opts, dashboard: dashboard, done: marks{},
		table: state.NewTable[marks](opts.Store, "posted", 1), key: fmt.Sprintf("%.8x", sha256.Sum256([]byte(address))),
	}
}

func (w *webhook) next(now time.Time) (any, func(context.Context)) {
	stored, _ := w.table.Get(w.key) // without it, some posts come twice
	maps.Copy(w.done, stored.Value)
	since := now.Add(-staleNews)
	maps.DeleteFunc(w.done, func(_ string, at time.Time) bool { return at.Before(since) })

	m, covers := w.nextSteps(since)
	if len(covers) == 0 {
		m, covers = w.nextActs(since)
	}
	if len(covers) == 0 {
		return nil, nil
	}
	return m, func(ctx context.Context) {
		maps.Copy(w.done, covers)
		_ = w.Store.Commit(ctx, w.table.Put(w.key, w.done)) // if this fails, the next leader posts them again
	}
}

// nextSteps returns the news of the incident whose news is the oldest.
func (w *webhook) nextSteps(since time.Time) (m message, covers marks) {
	var oldest time.Time
	for _, in := range w.Incidents() {
		fresh, from := marks{}, 0
		for i, step := range slices.Backward(in.Timeline) {
			name := fmt.Sprint(in.ID, "/", i)
			if w.done[name].IsZero() && !step.At.Before(since) {
				fresh[name], from = step.At, i
			}
		}
		if len(fresh) > 0 && (covers == nil || in.Timeline[from].At.Before(oldest)) {
			m, covers, oldest = stepsOf(in, from), fresh, in.Timeline[from].At
		}
	}
	m.Link = w.dashboard + "#incidents"
	return m, covers
}

func (w *webhook) nextActs(since time.Time) (message, marks) {
	m, covers := message{Link: w.dashboard + "#interventions"}, marks{}
	var lines []string
	for _, e := range slices.Backward(w.History(apiv1.HistoryQuery{People: true, Since: since}).Events) {
		name := fmt.Sprint(e.At.UnixNano(), "/", e.Action)
		if w.done[name].IsZero() && len(lines) < actsInAPost {
			covers[name] = e.At
			m.Events, lines = append(m.Events, e), append(lines, describe(e))
		}
	}
	m.Text = slackText(lines)
	return m, covers
}

func describe(e apiv1.Event) string {
	what := fmt.Sprintf("%s (%d)", e.Target, e.Count)
	if e.Intervention.ID != "" {
		what = fmt.Sprintf("%s (%s)", human.Intervention(e.Intervention), e.Intervention.ID)
	}
	text := fmt.Sprintf("Heatsink: %s %s %s.", e.Actor, e.Action, what)
	if e.Reason != "" {
		text += " Reason: " + e.Reason
	}
	return text
}

// stepsOf writes an incident's steps, from the given one on.
func stepsOf(in apiv1.Incident, from int) message {
	lines := []string{fmt.Sprintf("Heatsink incident %s is %s. %s", in.ID, in.State, in.Summary)}
	for _, step := range in.Timeline[from:] {
		if step.What != apiv1.StepOpened {
			lines = append(lines, step.Text)
		}
		if step.What == apiv1.StepNamed || step.What == apiv1.StepOpened && in.Culprit == nil {
			lines = append(lines, in.Evidence...)
		}
		if step.What == apiv1.StepSuggested && in.Suggestion != nil && in.Action == nil {
			lines = append(lines, in.Suggestion.Command)
		}
	}
	return message{
		Text: slackText(lines), ID: in.ID, State: in.State, Kind: in.Kind, Subject: in.Subject, Culprit: in.Culprit,
	}
}

func slackText(lines []string) string {
	// Slack reads < and > as mentions and links even with its markup off.
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	for i, line := range lines {
		lines[i] = escape.Replace(apiv1.Printable(line))
	}
	return strings.Join(lines, "\n")
}
