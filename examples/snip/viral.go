package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
)

const browsers = 64

// outcome is what one wave of clicks did.
type outcome struct {
	perSecond              int64
	queries, commits, rows int64
	clicks, visitors       int64 // as read back afterwards
}

// viral sends the same clicks to Snip without its remedies and with them, and compares.
func viral(ctx context.Context, out io.Writer, cfg config) (err error) {
	if cfg.clicks < 1 {
		return fmt.Errorf("-clicks must be at least 1, not %d", cfg.clicks)
	}
	cfg.data, err = os.MkdirTemp("", "snip")
	if err != nil {
		return err
	}
	defer os.RemoveAll(cfg.data)
	s, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()
	code, err := s.links.insert(ctx, "https://example.com/launch")
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "%d clicks on one link, by %d visitors, %d at a time:\n\n", cfg.clicks, (cfg.clicks+1)/2, browsers)
	off, err := unprotected(ctx, s, code, cfg.clicks)
	if err != nil {
		return err
	}
	on, err := protected(ctx, s, code, cfg.clicks)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', tabwriter.AlignRight)
	row := func(name string, off, on any) { fmt.Fprintf(table, "%v\t%v\t   %s\n", off, on, name) }
	row("protection", "off", "on")
	row("queries for the link", off.queries, on.queries)
	row("write transactions", off.commits, on.commits)
	row("rows written", off.rows, on.rows)
	row("redirects a second", off.perSecond, on.perSecond)
	row("clicks counted", off.clicks, on.clicks)
	row("visitors counted (on: estimated)", off.visitors, on.visitors)
	return table.Flush()
}

func unprotected(ctx context.Context, s *snip, code string, clicks int) (o outcome, err error) {
	p := &plain{links: s.links}
	defer func() {
		_, dropErr := s.links.first().ExecContext(context.WithoutCancel(ctx), dropPlain)
		err = errors.Join(err, dropErr)
	}()
	if _, err := s.links.first().ExecContext(ctx, createPlain); err != nil {
		return o, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /{code}", withCode(redirect(p.follow)))
	o, err = wave(ctx, s, mux, code, clicks)
	if err != nil {
		return o, err
	}
	o.commits, o.rows = p.commits.Load(), p.rows.Load()
	o.clicks, o.visitors, err = p.totals(ctx, code)
	return o, err
}

func protected(ctx context.Context, s *snip, code string, clicks int) (outcome, error) {
	o, err := wave(ctx, s, s.routes(), code, clicks)
	if err := errors.Join(err, s.clicks.Flush(ctx), s.visits.Flush(ctx)); err != nil {
		return o, err
	}
	counted, rolled := s.clicks.Stats(), s.visits.Stats()
	o.commits, o.rows = counted.Flushes+rolled.Flushes, counted.Rows+rolled.Rows
	st, err := s.stats(ctx, code)
	o.clicks = st.Clicks
	for _, n := range st.Visitors {
		o.visitors += n
	}
	return o, err
}

// wave clicks on a link over HTTP. Each visitor clicks twice.
func wave(ctx context.Context, s *snip, h http.Handler, code string, clicks int) (outcome, error) {
	queries := func() (sum int64) {
		for _, logical := range s.links.fleet.Shards() {
			sum += int64(logical.Reads)
		}
		return sum
	}
	server := httptest.NewServer(h)
	defer server.Close()
	transport := &http.Transport{MaxIdleConnsPerHost: browsers}
	defer transport.CloseIdleConnections()

	var sent atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	before, start := queries(), time.Now()
	for range browsers {
		group.Go(func() (err error) {
			for n := sent.Add(1); n <= int64(clicks) && err == nil; n = sent.Add(1) {
				err = visit(ctx, transport, server.URL+"/"+code, (n+1)/2)
			}
			return err
		})
	}
	err := group.Wait()
	return outcome{perSecond: int64(float64(clicks) / time.Since(start).Seconds()), queries: queries() - before}, err
}

func visit(ctx context.Context, transport http.RoundTripper, url string, visitor int64) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	countries := []string{"US", "IN", "BR", "DE", "JP"}
	req.Header.Set(countryHeader, countries[visitor%int64(len(countries))])
	req.Header.Set("User-Agent", fmt.Sprint("visitor ", visitor))
	resp, err := transport.RoundTrip(req) // a Client would follow the redirect
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusFound {
		return fmt.Errorf("a click got %s", resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
