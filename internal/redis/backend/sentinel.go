package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// SentinelOptions name a primary that Sentinels watch.
type SentinelOptions struct {
	// Name is the master name in the Sentinels' configuration.
	Name string
	// Addrs has the Sentinels, each as host:port or, for a password or TLS, as a URL.
	Addrs []string
	// Username, Password and TLS are for Heatsink's own work on the primary.
	Username, Password string
	TLS                bool
}

// sentinels follows the primary that they name.
type sentinels struct {
	backend *Backend
	name    string
	all     []*informant
	// primary has the credentials and TLS settings for any primary.
	primary *endpoint
	epoch   int64 // of the current primary
}

func newSentinels(b *Backend, opts *SentinelOptions, base *tls.Config) (*sentinels, error) {
	s := &sentinels{backend: b, name: opts.Name}
	if len(opts.Addrs) == 0 {
		return s, errors.New("no Sentinel is listed")
	}
	template := url.URL{Scheme: "redis", User: url.UserPassword(opts.Username, opts.Password)}
	if opts.TLS {
		template.Scheme = "rediss"
	}
	urls := make([]string, len(opts.Addrs))
	for i, addr := range opts.Addrs {
		urls[i] = addr
		if !strings.Contains(addr, "://") {
			urls[i] = template.Scheme + "://" + addr
		}
	}
	endpoints, err := parseURLs("sentinel", urls, base)
	if err != nil {
		return s, err
	}
	for _, e := range endpoints {
		s.all = append(s.all, b.newInformant(e, nil))
	}
	template.Host = endpoints[0].addr
	s.primary, err = parseURL(template.String(), base)
	return s, err
}

// An opinion is one Sentinel's word on where the primary is.
type opinion struct {
	addr  string
	epoch int64
	err   error
}

// find asks every Sentinel and believes the one that knows of the latest
// failover, so a Sentinel that was cut off cannot lead back to an old primary.
func (s *sentinels) find(ctx context.Context) error {
	opinions := async.Map(s.all, func(in *informant) opinion { return s.ask(ctx, in) })
	best := opinions[0]
	for _, o := range opinions[1:] {
		later := o.err == nil && (best.err != nil || o.epoch > best.epoch)
		if later || best.err != nil && isMistake(o.err) {
			best = o
		}
	}
	if best.err != nil {
		return best.err
	}
	if t := s.backend.Topology(); t != nil {
		current := t.Shards[0]
		// Sentinels that were set up anew count from zero. So the epoch yields to a
		// dead primary, and to several Sentinels that all agree.
		dissent := slices.ContainsFunc(opinions, func(o opinion) bool { return o.addr != best.addr })
		unanimous := len(opinions) > 1 && !dissent
		if current.Addr() == best.addr || best.epoch <= s.epoch && current.Up() && !unanimous {
			s.epoch = max(s.epoch, best.epoch)
			return nil
		}
	}
	s.epoch = best.epoch
	s.backend.publish([]*Shard{s.backend.newShard(s.name, s.primary.at(best.addr))}, nil)
	return nil
}

func (s *sentinels) ask(ctx context.Context, in *informant) opinion {
	who := "the Sentinel at " + in.endpoint.addr
	// In this order the epoch is never newer than the address.
	replies, err := in.ask(ctx, resp.Command("SENTINEL", "MASTER", s.name),
		resp.Command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.name))
	if err != nil {
		return opinion{err: describe(who, err)}
	}
	master, addr := replies[0], replies[1]
	switch {
	case addr.IsErrorWith("NOAUTH"):
		return opinion{err: describe(who, &RefusalError{addr})}
	case addr.IsNull():
		return opinion{err: setupError{fmt.Errorf("%s watches no master named %q", who, s.name)}}
	case addr.IsError() || master.IsError():
		err := fmt.Errorf("%s will not name the primary: %w", who, cmp.Or(addr.Err(), master.Err()))
		return opinion{err: setupError{err}}
	}
	epoch, _ := master.Field("config-epoch").Int()
	return opinion{addr: net.JoinHostPort(string(addr.At(0).Bytes()), string(addr.At(1).Bytes())), epoch: epoch}
}
