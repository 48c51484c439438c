package config

import (
	"net"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// Incidents says who hears of incidents, and within what bounds autopilot works.
type Incidents struct {
	// These are Secrets and not URLs, because a webhook's path is its password.
	Webhook      Secrets       `yaml:"webhook"`
	Alertmanager Secrets       `yaml:"alertmanager"`
	Dashboard    string        `yaml:"dashboard"`
	Exempt       Exempt        `yaml:"exempt"`
	Lasts        time.Duration `yaml:"lasts"`
	Watch        time.Duration `yaml:"watch"`
	MinRate      Rate          `yaml:"min_rate"`
	Cancel       bool          `yaml:"cancel"`
}

func (i *Incidents) setDefaults() { i.Lasts, i.Watch, i.MinRate = 10*time.Minute, 2*time.Minute, 1000 }

func (i *Incidents) check(p *problems) {
	p.positive("lasts", i.Lasts)
	p.positive("watch", i.Watch)
	for _, text := range i.Webhook.Reveal() {
		p.webURL("webhook", text)
	}
	for _, text := range i.Alertmanager.Reveal() {
		p.webURL("alertmanager", text)
	}
	if i.Dashboard != "" {
		p.webURL("dashboard", i.Dashboard)
	}
}

func (p *problems) webURL(key, text string) {
	u, err := url.Parse(text)
	web := err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https")
	if !web || strings.Contains(text, " ") {
		p.add(key, "must be a URL that starts with https:// or http://, with no spaces")
	}
}

// DashboardURL returns where people open the dashboard, with a slash at its end.
func (c *Config) DashboardURL() string {
	if c.Incidents.Dashboard != "" {
		return strings.TrimRight(c.Incidents.Dashboard, "/") + "/"
	}
	host, port, _ := net.SplitHostPort(string(c.HTTP))
	if host == "" || net.ParseIP(host).IsUnspecified() {
		machine, _ := os.Hostname()
		host = slices.Concat(c.HTTPHosts, []string{machine})[0]
	}
	u := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/"}
	if c.TLS.HTTP != nil {
		u.Scheme = "https"
	}
	return u.String()
}

// Secrets is a list that may be written as its only item.
type Secrets []Secret

// Reveal returns those that are not empty.
func (s Secrets) Reveal() []string {
	var texts []string
	for _, secret := range s {
		if secret != "" {
			texts = append(texts, secret.Reveal())
		}
	}
	return texts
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
