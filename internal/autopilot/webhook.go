package autopilot

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// postEvery is Slack's rate limit, and the first wait after a failure.
	postEvery   = time.Second
	maxPostWait = time.Minute
	postTimeout = 10 * time.Second
	// staleNews is the age at which a step is no longer worth posting.
	staleNews = 15 * time.Minute
)

// post sends new steps to the webhook until ctx ends. The stored incidents are its queue, so it
// holds up nothing else, and the next leader posts what this one could not.
func (p *Pilot) post(ctx context.Context) {
	changed := p.book.table.Watch(ctx)
	for wait, caughtUp := postEvery, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		select {
		case <-changed:
			caughtUp = false
		default:
		}
		address := p.config.Load().webhook
		if caughtUp || address == "" || !p.lease.Held() {
			continue
		}
		e, pending := p.book.unposted(time.Now())
		caughtUp = !pending
		if caughtUp {
			wait = postEvery
			continue
		}

		failure := deliver(ctx, address, message(e.Incident, e.Posted))
		if ctx.Err() != nil {
			return
		}
		if failure == nil {
			p.posted.Add(1)
		} else {
			p.postFailures.Add(1)
			p.opts.Logger.Warn("the webhook did not take a message",
				"incident", e.Incident.ID, "cause", failure.cause, "retry", !failure.final)
			if !failure.final {
				wait = max(min(2*wait, maxPostWait), failure.retryAfter)
				continue
			}
		}
		wait = postEvery
		// If this fails, the message is posted again.
		_, _ = p.book.amend(ctx, e.Incident.ID, func(now *entry) {
			now.Posted = max(now.Posted, len(e.Incident.Timeline))
		})
	}
}

// unposted returns the entry with the oldest news. Its Posted counts stale steps too.
func (b book) unposted(now time.Time) (entry, bool) {
	records, _ := b.table.List("") // those of a later version are left out
	for i := range records {
		e := &records[i].Value
		for e.Posted < len(e.Incident.Timeline) && now.Sub(e.Incident.Timeline[e.Posted].At) > staleNews {
			e.Posted++
		}
	}
	records = slices.DeleteFunc(records, func(r state.Record[entry]) bool {
		return r.Value.Posted >= len(r.Value.Incident.Timeline)
	})
	if len(records) == 0 {
		return entry{}, false
	}
	return slices.MinFunc(records, func(a, b state.Record[entry]) int {
		return a.Value.Incident.Timeline[a.Value.Posted].At.Compare(b.Value.Incident.Timeline[b.Value.Posted].At)
	}).Value, true
}

// message writes an incident's steps, from the given one on, for Slack's incoming webhooks.
func message(in apiv1.Incident, from int) []byte {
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
	// Slack reads < and > as mentions and links even with its markup off.
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	for i, line := range lines {
		lines[i] = escape.Replace(apiv1.Printable(line))
	}
	body, _ := json.Marshal(map[string]any{
		"text": strings.Join(lines, "\n"), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
	})
	return body
}

// A postFailure says nothing of the URL, which is the webhook's password.
type postFailure struct {
	cause      string
	final      bool // the same message would fail again
	retryAfter time.Duration
}

func deliver(ctx context.Context, address string, body []byte) *postFailure {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return &postFailure{cause: "its URL is not valid", final: true}
	}
	req.Header.Set("Content-Type", "application/json")
	// A redirect would turn the POST into a GET, and pass the URL on as its Referer.
	client := &http.Client{
		Timeout:       postTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return &postFailure{cause: causeOf(err, req.URL)}
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, 4096)) // The reply may echo the URL.
	status := resp.StatusCode
	if status/100 == 2 {
		return nil
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32)
	return &postFailure{
		cause:      fmt.Sprintf("it answered %d %s", status, http.StatusText(status)),
		final:      status < 500 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout,
		retryAfter: min(time.Duration(seconds)*time.Second, staleNews/3),
	}
}

// causeOf describes a failure to get an answer. Other errors than the network's own can quote what the server sent.
func causeOf(err error, u *url.URL) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return strings.ReplaceAll(op.Err.Error(), u.Hostname(), "its host")
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return "no answer in " + postTimeout.String()
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not trusted, or is for another name"
	}
	return "it closed the connection, or does not answer in HTTP"
}
