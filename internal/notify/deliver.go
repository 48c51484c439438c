package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const postTimeout = 10 * time.Second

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
