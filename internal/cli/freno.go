package cli

import "github.com/heatsink/heatsink/internal/config"

// apply lays a Freno configuration over cfg, before serve's other flags.
func (frenoFlags) apply(*config.Config) (warnings []string, err error) { return nil, nil }
