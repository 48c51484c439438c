package config

import (
	"time"

	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

// Tenants says how the proxy tells tenants apart.
type Tenants struct {
	// Key is zero if it does not.
	Key tenantkey.Pattern `yaml:"key"`
	// CapWait is the longest that a request over its tenant's cap waits.
	CapWait time.Duration `yaml:"cap_wait"`
}

func (t *Tenants) setDefaults() { t.CapWait = 100 * time.Millisecond }

func (t *Tenants) check(p *problems) {
	p.positive("cap_wait", t.CapWait)
	if t.CapWait > time.Second {
		p.add("cap_wait", "must be at most 1s")
	}
}
