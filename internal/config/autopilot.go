package config

import (
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Incidents says who hears of incidents, and within what bounds autopilot works.
type Incidents struct {
	// Webhook is a Secret and not a URL, because its path is the password.
	Webhook Secret        `yaml:"webhook"`
	Exempt  Exempt        `yaml:"exempt"`
	Lasts   time.Duration `yaml:"lasts"`
	Watch   time.Duration `yaml:"watch"`
	MinRate Rate          `yaml:"min_rate"`
}

func (i *Incidents) setDefaults() { i.Lasts, i.Watch, i.MinRate = 10*time.Minute, 2*time.Minute, 1000 }

func (i *Incidents) check(p *problems) {
	p.positive("lasts", i.Lasts)
	p.positive("watch", i.Watch)
	if text := i.Webhook.Reveal(); text != "" {
		u, err := url.Parse(text)
		web := err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https")
		if !web || strings.Contains(text, " ") {
			p.add("webhook", "must be a URL that starts with https:// or http://, with no spaces")
		}
	}
}

// Exempt is what autopilot never acts on.
type Exempt struct {
	Classes []string `yaml:"classes"`
	Tenants []string `yaml:"tenants"`
}

func (e *Exempt) check(p *problems) {
	for i, class := range e.Classes {
		if _, err := path.Match(class, ""); err != nil || class == "" {
			p.add(item("classes", i), "must be a class's name, or a pattern such as Billing::*")
		}
	}
	for i, tenant := range e.Tenants {
		if tenant == "" {
			p.add(item("tenants", i), "must name a tenant")
		}
	}
}

func (c *Config) checkAutopilot(p *problems) {
	p.oneOf("autopilot", c.Autopilot, apiv1.AutopilotSuggest, apiv1.AutopilotAct, apiv1.AutopilotOff)
}
