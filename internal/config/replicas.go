package config

import (
	"strings"
	"time"
)

// Group is a set of a store's replicas, with a threshold of its own.
type Group struct {
	Replicas    []URL         `yaml:"replicas"`
	Discover    *Discover     `yaml:"discover"`
	MinReplicas int           `yaml:"min_replicas"`
	MaxLag      time.Duration `yaml:"max_lag"`
}

func (g *Group) empty() bool { return len(g.Replicas) == 0 && g.Discover == nil }

func (g *Group) check(p *problems) {
	if p.given("max_lag") {
		p.positive("max_lag", g.MaxLag)
	}
	if p.given("min_replicas") && g.MinReplicas < 1 {
		p.add("min_replicas", "must be at least 1")
	}
}

// Discover says where to find replicas.
type Discover struct {
	From string `yaml:"from"`
	URLs []URL  `yaml:"urls"`
	// Login gives all of a replica's URL but the host. The default is the primary's.
	Login URL `yaml:"login"`
	Port  int `yaml:"port"`

	ForgetAfter time.Duration `yaml:"forget_after"` // primary
	Pool        string        `yaml:"pool"`         // haproxy
	Hostgroup   int           `yaml:"hostgroup"`    // proxysql
	Keyspace    string        `yaml:"keyspace"`     // vitess
	Shard       string        `yaml:"shard"`
	Cells       []string      `yaml:"cells"`
}

func (d *Discover) setDefaults() { d.From, d.ForgetAfter = "primary", 10*time.Minute }

func (d *Discover) check(p *problems) {
	p.oneOf("from", d.From, "primary", "haproxy", "proxysql", "vitess")
	if p.failed("from") {
		return
	}
	for key, from := range map[string]string{
		"forget_after": "primary", "pool": "haproxy", "hostgroup": "proxysql",
		"keyspace": "vitess", "shard": "vitess", "cells": "vitess",
	} {
		if p.given(key) && d.From != from {
			p.add(key, "goes with `from: %s`", from)
		}
	}
	needed := map[string]string{"haproxy": "pool", "proxysql": "hostgroup", "vitess": "keyspace"}[d.From]
	if needed != "" && !p.given(needed) {
		p.add(needed, "is needed with `from: %s`", d.From)
	}
	switch {
	case d.From == "primary" && len(d.URLs) > 0:
		p.add("urls", "goes with `from:` haproxy, proxysql or vitess")
	case d.From != "primary" && len(d.URLs) == 0:
		p.add("urls", "must list where %s is", d.From)
	case d.From == "vitess" && len(d.URLs) > 1:
		p.add("urls", "must list one vtctld")
	}
	for i, u := range d.URLs {
		if d.From != "proxysql" {
			p.checkHTTP(item("urls", i), u)
		}
	}
	p.checkPort("port", d.Port)
	p.positive("forget_after", d.ForgetAfter)
}

func (p *problems) checkHTTP(key string, u URL) {
	if s := u.Scheme(); s != "" && s != "http" && s != "https" {
		p.add(key, "must start with http:// or https://")
	}
}

func (p *problems) checkPort(key string, port int) {
	if p.given(key) && (port < 1 || port > 65535) {
		p.add(key, "must be from 1 to 65535")
	}
}

// Ignore says which of a store's replicas do not count.
type Ignore struct {
	Hosts       []string   `yaml:"hosts"`
	HTTPCheck   *HTTPCheck `yaml:"http_check"`
	Unreachable bool       `yaml:"unreachable"`
	Count       int        `yaml:"count"`
	Above       float64    `yaml:"above"`
}

func (i *Ignore) check(p *problems) {
	if i.Count < 0 {
		p.add("count", "must not be negative")
	}
	if p.given("above") && i.Count == 0 {
		p.add("above", "has no effect without count")
	}
}

// HTTPCheck is a page on each replica's host, where a 404 withdraws it.
type HTTPCheck struct {
	Port int    `yaml:"port"`
	Path string `yaml:"path"`
}

func (c *HTTPCheck) setDefaults() { c.Path = "/" }

func (c *HTTPCheck) check(p *problems) {
	if !p.given("port") {
		p.add("port", "is needed")
	}
	p.checkPort("port", c.Port)
	if !strings.HasPrefix(c.Path, "/") || strings.HasPrefix(c.Path, "//") {
		p.add("path", "must start with one /")
	}
}
