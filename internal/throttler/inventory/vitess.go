package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Vitess reads a keyspace's replica tablets from vtctld.
type Vitess struct {
	URL      *url.URL
	Keyspace string
	Shard    string   // empty for all
	Cells    []string // empty for all
	Timeout  time.Duration
}

func (v *Vitess) hosts(ctx context.Context, client *http.Client) ([]string, error) {
	page := *v.URL
	root := strings.TrimSuffix(strings.TrimRight(page.Path, "/"), "/api")
	page.Path = path.Join("/", root, "api/keyspace", v.Keyspace) + "/tablets/" + v.Shard
	if len(v.Cells) > 0 {
		page.RawQuery = url.Values{"cells": {strings.Join(v.Cells, ",")}}.Encode()
	}
	var tablets []struct {
		Alias struct{ Cell string }
		Host  string `json:"mysql_hostname"`
		Port  int    `json:"mysql_port"`
		Type  int
		// Stats are there only if vtctld watches the tablets' health.
		Stats *struct {
			LastError string `json:"last_error"`
			Realtime  *struct{}
		}
	}
	_, body, err := get(ctx, client, &page, cmp.Or(v.Timeout, timeout))
	if err == nil {
		err = json.Unmarshal(body, &tablets)
	}
	if err != nil {
		return nil, fmt.Errorf("vtctld at %s: %w", v.URL.Host, err)
	}

	const replica = 2
	var hosts []string
	for _, t := range tablets {
		inCell := len(v.Cells) == 0 || slices.Contains(v.Cells, t.Alias.Cell)
		serving := t.Stats == nil || (t.Stats.LastError == "" && t.Stats.Realtime != nil)
		// A tablet that stops clears its address, and stays on the list.
		running := t.Host != "" && t.Port != 0
		if t.Type == replica && inCell && serving && running {
			hosts = append(hosts, net.JoinHostPort(t.Host, strconv.Itoa(t.Port)))
		}
	}
	return hosts, nil
}
