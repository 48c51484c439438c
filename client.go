// Package heatsink is the Go client of a Heatsink server's HTTP API. Use it to
// see what is hot and to create and undo interventions from a program; the
// heatsink command is built on it. Redis traffic needs no client from here:
// point any Redis client at the proxy.
//
// A Client is safe for concurrent use. It never repeats a request that changes
// state. A refusal by the server is an [*Error]; after any other error, the
// request may or may not have taken effect.
package heatsink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
)

const (
	defaultTimeout = 15 * time.Second
	maxResponse    = 64 << 20
)

// Options configure a Client. The zero value suits a server on loopback.
type Options struct {
	// Token is the server's API token, if it has one.
	Token string
	// Actor is the name under which the history records this client's acts. A named token overrules it.
	Actor string
	// Reason is what the history gives for this client's undos, replays, purges, moves and assignments.
	Reason string
	// HTTPClient makes the requests. The default is [http.DefaultClient].
	HTTPClient *http.Client
	// Logger is told when reports stop reaching the server. The default is to say nothing.
	Logger *slog.Logger
}

// Client talks to one Heatsink node. A call whose context has no deadline gives up
// after 15 seconds, unless it reports its progress.
type Client struct {
	base     string
	opts     Options
	reporter reporter
}

// NewClient returns a client of the server at a URL such as
// "http://127.0.0.1:8087"; a bare host and port means http. It makes no request.
func NewClient(server string, opts Options) (*Client, error) {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
		return nil, errors.New("the server's address must look like http://HOST:PORT or https://HOST:PORT")
	}
	opts.HTTPClient = cmp.Or(opts.HTTPClient, http.DefaultClient)
	opts.Token = strings.TrimSpace(opts.Token)
	return &Client{base: strings.TrimRight(u.String(), "/"), opts: opts}, nil
}

// Error is a server's refusal of a request.
type Error struct {
	// Status is the HTTP status code, such as 404 for an unknown id.
	Status int
	// Detail names the cause.
	Detail string
}

func (e *Error) Error() string { return e.Detail }

// call is do for a request whose reply is the result.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (T, error) {
	var out T
	err := c.do(ctx, method, path, in, &out)
	return out, err
}

// do sends in as JSON and decodes a successful reply into out. Either may be nil.
func (c *Client) do(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := clock.Within(ctx, defaultTimeout)
	defer cancel()
	reply, err := c.send(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Close() }()

	body, err := io.ReadAll(io.LimitReader(reply, maxResponse))
	if err != nil {
		return fmt.Errorf("reading the reply from %s: %w", c.base, err)
	}
	if out == nil {
		return nil
	}
	if err := json.Unmarshal(body, out); err != nil {
		return fmt.Errorf("%s does not answer like a Heatsink server: %w", c.base, err)
	}
	return nil
}

// send returns the body of a successful reply, for the caller to close.
func (c *Client) send(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	req, err := c.newRequest(ctx, method, path, in)
	if err != nil {
		return nil, err
	}
	resp, err := c.opts.HTTPClient.Do(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach a Heatsink server at %s: %w", c.base, cmp.Or(errors.Unwrap(err), err))
	}
	if resp.StatusCode/100 != 2 {
		defer func() { _ = resp.Body.Close() }()
		return nil, c.refusal(resp)
	}
	return resp.Body, nil
}

func (c *Client) newRequest(ctx context.Context, method, path string, in any) (*http.Request, error) {
	var body []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if in != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.opts.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.opts.Token)
	}
	if c.opts.Actor != "" {
		req.Header.Set(apiv1.ActorHeader, url.PathEscape(c.opts.Actor))
	}
	if c.opts.Reason != "" {
		req.Header.Set(apiv1.ReasonHeader, url.PathEscape(c.opts.Reason))
	}
	return req, nil
}

func (c *Client) refusal(resp *http.Response) *Error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxResponse)) // the status alone will do
	var problem apiv1.Problem
	if json.Unmarshal(body, &problem) != nil || problem.Detail == "" {
		return &Error{Status: resp.StatusCode, Detail: c.base + " answered " + resp.Status}
	}
	details := []string{problem.Detail}
	for _, mistake := range problem.Errors {
		details = append(details, strings.TrimSpace(mistake.Location+" "+mistake.Message))
	}
	return &Error{Status: resp.StatusCode, Detail: strings.Join(details, "; ")}
}
