package web

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
)

// A Holder is whoever has a token. The single token's holder has no name, and may do anything.
type Holder struct {
	Name   string
	Viewer bool
}

type holderKey struct{}

// HolderOf returns who made the request that a context belongs to.
func HolderOf(ctx context.Context) Holder {
	holder, _ := ctx.Value(holderKey{}).(Holder)
	return holder
}

// tokens are kept by their hashes, so that the time of a lookup says nothing about them.
type tokens map[[sha256.Size]byte]Holder

func tokensOf(cfg *config.Config) tokens {
	all := tokens{}
	if cfg.Token != "" {
		all[sha256.Sum256([]byte(cfg.Token.Reveal()))] = Holder{}
	}
	for name, t := range cfg.Tokens {
		all[sha256.Sum256([]byte(t.Token.Reveal()))] = Holder{Name: name, Viewer: t.Role != config.RoleOperator}
	}
	return all
}

func (t tokens) identify(r *http.Request) (Holder, error) {
	if len(t) == 0 {
		return Holder{}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Holder{}, errors.New("this server needs its API token: " +
			"set HEATSINK_TOKEN, or send it as Authorization: Bearer TOKEN")
	}
	holder, ok := t[sha256.Sum256([]byte(strings.TrimSpace(token)))]
	if !ok {
		return Holder{}, errors.New("the API token is wrong")
	}
	return holder, nil
}

// sign makes a named token's holder the actor of a request. No one else may act under that name, or Heatsink's.
func (t tokens) sign(r *http.Request, holder Holder) *http.Request {
	if holder.Name != "" {
		r.Header.Set(apiv1.ActorHeader, url.PathEscape(holder.Name))
		return r.WithContext(context.WithValue(r.Context(), holderKey{}, holder))
	}
	claimed := strings.TrimSpace(unescape(r.Header.Get(apiv1.ActorHeader)))
	taken := claimed == apiv1.SystemActor || claimed == apiv1.AutopilotActor
	for _, other := range t {
		taken = taken || other.Name != "" && strings.EqualFold(claimed, other.Name)
	}
	if taken {
		r.Header.Set(apiv1.ActorHeader, url.PathEscape(claimed+" (unverified)"))
	}
	return r
}
