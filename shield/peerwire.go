package shield

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// A message is an HMAC-SHA256 and then JSON. A request's covers the protocol's
// name; a reply's covers the request's too, so that it can answer no other.
const (
	protocol   = "heatsink shield 1\n"
	maxRequest = 2 * maxKey
	maxValue   = 8 << 20
	maxReply   = 2 * maxValue
	// maxSkew is how far clocks may differ.
	maxSkew = 5 * time.Minute
)

var (
	errForged = errors.New("its signature is wrong: the Secret must be the same on every instance")
	errSilent = errors.New("no answer in time")
)

type request struct {
	Shield string `json:"shield"`
	Key    []byte `json:"key"`
	Forget bool   `json:"forget,omitempty"`
	Hot    bool   `json:"hot,omitempty"` // the asker will keep the answer
	Sent   int64  `json:"sent"`          // in Unix seconds
	Nonce  string `json:"nonce"`
}

// How a request for a key ended. Anything else means: load it yourself.
const (
	found    = "found"
	notFound = "not found"
	failed   = "failed"
)

type reply struct {
	Outcome string           `json:"outcome,omitempty"`
	Data    []byte           `json:"data,omitempty"` // the value, or a failure's text
	Left    [3]time.Duration `json:"left"`           // of its lifetime
	Loaded  bool             `json:"loaded,omitempty"`
}

func (p *Peers) sign(scope, text []byte) []byte {
	mac := hmac.New(sha256.New, []byte(p.opts.Secret))
	mac.Write(scope)
	mac.Write(text)
	return mac.Sum(nil)
}

func (p *Peers) seal(scope []byte, message any) []byte {
	text, _ := json.Marshal(message) // a request or a reply, which cannot fail
	return append(p.sign(scope, text), text...)
}

// unseal parses nothing that is not signed.
func (p *Peers) unseal(scope, sealed []byte, message any) error {
	if len(sealed) < sha256.Size || !hmac.Equal(sealed[:sha256.Size], p.sign(scope, sealed[sha256.Size:])) {
		return errForged
	}
	return json.Unmarshal(sealed[sha256.Size:], message)
}

// ServeHTTP answers other instances, and refuses whoever lacks the secret.
// Nothing in front of it should buffer replies.
func (p *Peers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req request
	sealed, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err == nil {
		err = p.unseal([]byte(protocol), sealed, &req)
	}
	if err == nil && time.Since(time.Unix(req.Sent, 0)).Abs() > maxSkew {
		err = fmt.Errorf("the instances' clocks are over %v apart", maxSkew)
	}
	if err == nil && !p.served.admit(sealed, time.Now()) {
		err = errors.New("it has been served before")
	}
	if err != nil {
		http.Error(w, "the request is refused: "+err.Error(), http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	var rep reply
	named, _ := p.shields.Load(req.Shield)
	if h, ok := named.(host); ok && req.Forget {
		h.forget(string(req.Key))
	} else if ok {
		// The headers go first, by which the asker tells a slow load from a dead peer.
		_ = http.NewResponseController(w).Flush()
		rep = h.serve(r.Context(), string(req.Key), req.Hot)
	}
	_, _ = w.Write(p.seal(sealed[:sha256.Size], rep))
}

// call sends req to m, which has the peers' timeout to take it and then work as well to reply.
func (p *Peers) call(ctx context.Context, m *peer, req request, work time.Duration) (reply, error) {
	rep, err := p.exchange(ctx, m, req, work)
	if err == nil {
		m.health.Answered()
		return rep, nil
	}
	err = fmt.Errorf("shield: peer %s: %w", m.url, err)
	if ctx.Err() == nil {
		m.health.Failed(time.Now(), err)
	}
	return reply{}, err
}

func (p *Peers) exchange(ctx context.Context, m *peer, req request, work time.Duration) (rep reply, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := time.AfterFunc(p.opts.Timeout, func() { cancel(errSilent) })
	defer patience.Stop()

	req.Sent, req.Nonce = time.Now().Unix(), rand.Text()
	sealed := p.seal([]byte(protocol), req)
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url, bytes.NewReader(sealed))
	if err != nil {
		return rep, err
	}
	post.Header["Idempotency-Key"] = nil // lets net/http retry when an idle connection turns out closed
	resp, err := p.opts.Transport.RoundTrip(post)
	if err != nil {
		return rep, err
	}
	defer func() { _ = resp.Body.Close() }()
	patience.Reset(p.opts.Timeout + work)
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return rep, err
	}
	if resp.StatusCode != http.StatusOK {
		return rep, fmt.Errorf("it answered %d %.200q", resp.StatusCode, bytes.TrimSpace(body))
	}
	err = p.unseal(sealed[:sha256.Size], body, &rep)
	return rep, err
}
