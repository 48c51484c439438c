package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// What a named token may do.
const (
	RoleViewer   = "viewer"
	RoleOperator = "operator"
)

const minToken = 16

// NamedToken is the API token of one person or program.
type NamedToken struct {
	Token Secret `yaml:"token"`
	Role  string `yaml:"role"`
}

// HasToken reports whether the API asks for a token.
func (c *Config) HasToken() bool { return c.Token != "" || len(c.Tokens) > 0 }

func (c *Config) checkTokens(p *problems) {
	if !c.HTTP.Loopback() && !c.HasToken() && !p.failed("token") {
		p.add("http", "%s is not loopback, so the API needs a token: set token, or HEATSINK_TOKEN", c.HTTP)
	}
	taken := map[Secret]string{}
	check := func(key string, token Secret) {
		unprintable := func(r rune) bool { return r <= ' ' || r > '~' }
		switch text := token.Reveal(); {
		case p.failed(key):
		case len(text) < minToken || strings.ContainsFunc(text, unprintable):
			p.add(key, "must be at least %d printable ASCII characters with no spaces; "+
				"`openssl rand -hex 16` makes one", minToken)
		case taken[token] != "":
			p.add(key, "is the same as %s, so the two could not be told apart", taken[token])
		}
		taken[token] = key
	}
	if c.Token != "" {
		check("token", c.Token)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tokens)) {
		key, t := "tokens."+name, c.Tokens[name]
		check(key+".token", t.Token)
		p.oneOf(key+".role", t.Role, RoleViewer, RoleOperator)
		if name == "" || apiv1.Automatic(name) {
			p.add(key, "needs another name: the history would take its acts for Heatsink's own")
		}
	}
}
