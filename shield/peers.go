package shield

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/shield/internal/breaker"
)

const (
	minSecret = 16
	maxPeers  = 1024
)

// PeerOptions configure [Peers].
type PeerOptions struct {
	// Self is the URL at which this instance serves its Peers, as it stands in URLs.
	// While it is not among them, this instance owns no key.
	Self string
	// URLs are those of all instances, in any order, up to 1,024. [Peers.Set] changes them.
	URLs []string
	// Secret is the same on every instance, and at least 16 bytes. It signs requests
	// and replies, and is never sent. Only https URLs hide the keys and values.
	Secret string
	// Timeout is how long a peer has to take a request before it counts as dead.
	// The time that its loader takes does not count. The default is 500 ms.
	Timeout time.Duration
	// Transport makes the requests. The default ignores HTTP_PROXY.
	Transport http.RoundTripper
	// Logger hears of peers that fail. The default is to say nothing.
	Logger *slog.Logger
}

// Peers gives each key to one instance of a fleet, by consistent hashing. The
// others ask that instance, so the fleet makes one load, and a key that is hot
// only in sum is found. If the owner does not answer, they load the key themselves.
//
// Serve it over HTTP at [PeerOptions.Self]. One Peers serves any number of
// Shields, by their names. It is safe for concurrent use.
type Peers struct {
	opts    PeerOptions
	members atomic.Pointer[[]*peer]
	served  replayGuard
	shields sync.Map // each host, by name
}

// A host is a Shield of any type, as its peers see it.
type host interface {
	serve(ctx context.Context, key string, hot bool) reply
	forget(key string)
}

type peer struct {
	url    string
	self   bool
	seed   uint64
	health breaker.Breaker
}

// NewPeers returns Peers, or an error that names each invalid option. It makes no request.
func NewPeers(opts PeerOptions) (*Peers, error) {
	var problems []error
	opts.Self, opts.Secret = strings.TrimSpace(opts.Self), strings.TrimSpace(opts.Secret)
	if err := checkURL(opts.Self); err != nil {
		problems = append(problems, fmt.Errorf("shield: Self %w", err))
	}
	if len(opts.Secret) < minSecret {
		problems = append(problems, fmt.Errorf("shield: Secret must be at least %d bytes, not %d",
			minSecret, len(opts.Secret)))
	}
	opts.Timeout = cmp.Or(opts.Timeout, 500*time.Millisecond)
	if opts.Timeout < time.Millisecond || opts.Timeout > maxLifetime {
		problems = append(problems, fmt.Errorf("shield: the peers' Timeout must be from 1ms to 30 days, not %v",
			opts.Timeout))
	}
	if opts.Transport == nil {
		opts.Transport = &http.Transport{
			// net/http goes on connecting after a request gives up, so a silent peer would gather sockets.
			DialContext: (&net.Dialer{Timeout: opts.Timeout}).DialContext, TLSHandshakeTimeout: opts.Timeout,
			MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, ForceAttemptHTTP2: true,
		}
	}
	p := &Peers{opts: opts}
	p.members.Store(new([]*peer))
	if err := errors.Join(append(problems, p.Set(opts.URLs...))...); err != nil {
		return nil, err
	}
	return p, nil
}

// Set replaces the instances' URLs. Only the keys of those that come or go
// change owner. Instances whose lists differ for a while make some more loads,
// and an invalidation may then take until the TTL to show everywhere.
func (p *Peers) Set(urls ...string) error {
	if len(urls) > maxPeers {
		return fmt.Errorf("shield: there may be %d peers, not %d", maxPeers, len(urls))
	}
	known := map[uint64]*peer{}
	for _, m := range *p.members.Load() {
		known[m.seed] = m
	}
	var members []*peer
	var problems []error
	for _, u := range urls {
		u = strings.TrimSpace(u)
		if err := checkURL(u); err != nil {
			problems = append(problems, fmt.Errorf("shield: a peer's URL %w", err))
		}
		seed := seedOf(u)
		if known[seed] == nil {
			known[seed] = &peer{url: u, seed: seed, self: seed == seedOf(p.opts.Self), health: breaker.Breaker{
				Log: p.opts.Logger, Message: "a shield peer fails; loading its keys here",
			}}
		}
		if !slices.Contains(members, known[seed]) {
			members = append(members, known[seed])
		}
	}
	if len(problems) == 0 {
		p.members.Store(&members)
	}
	return errors.Join(problems...)
}

func seedOf(u string) uint64 { return xxhash.Sum64String(strings.TrimRight(u, "/")) }

func checkURL(text string) error {
	u, err := url.Parse(text)
	if strings.Contains(text, "@") {
		return errors.New("must not hold a user or password")
	}
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("must look like http://HOST:PORT/PATH, not %.100q", text)
	}
	return nil
}

// ownerOf returns the peer that owns key, or nil if this instance does. The
// owner is the member with the highest score for the key (rendezvous hashing),
// which is even without a ring's virtual nodes. Every version must score alike.
func (p *Peers) ownerOf(key string) *peer {
	if p == nil {
		return nil
	}
	var owner *peer
	var best uint64
	hash := xxhash.Sum64String(key)
	for _, m := range *p.members.Load() {
		score := (hash ^ m.seed) * 0x9e3779b97f4a7c15
		score = (score ^ score>>32) * 0xbf58476d1ce4e5b9
		if owner == nil || score > best {
			owner, best = m, score
		}
	}
	if owner == nil || owner.self {
		return nil
	}
	return owner
}

// forget tells the key's owner, and then the other peers. It tries those that
// failed lately too: one that is only slow still serves.
func (p *Peers) forget(ctx context.Context, name, key string) error {
	tell := func(m *peer) error {
		_, err := p.call(ctx, m, request{Shield: name, Key: []byte(key), Forget: true}, 0)
		return err
	}
	var ownerErr error
	owner := p.ownerOf(key)
	if owner != nil {
		ownerErr = tell(owner)
	}
	others := slices.DeleteFunc(slices.Clone(*p.members.Load()), func(m *peer) bool { return m == owner || m.self })
	return errors.Join(async.All(others, tell), ownerErr)
}
