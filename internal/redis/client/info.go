package client

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Info is the fields of a reply to INFO.
type Info map[string]string

// Info asks for sections of INFO, and gives up when ctx ends.
func (c *Client) Info(ctx context.Context, sections ...string) (Info, error) {
	p := &Pipeline{}
	for _, section := range sections {
		p.Add("INFO", section) // Before Redis 7 it takes only one.
	}
	replies, err := c.exchange(ctx, ctx.Done(), p)
	fields := Info{}
	for _, reply := range replies {
		if err := c.Check("INFO", reply); err != nil {
			return nil, err
		}
		fields.Add(reply)
	}
	return fields, err
}

// Add takes in the fields of a reply.
func (i Info) Add(reply resp.Raw) {
	for line := range strings.Lines(string(reply.Bytes())) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			i[name] = value
		}
	}
}

// Number returns a field as a number, or 0.
func (i Info) Number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// Parts splits a field such as "keys=3,expires=0".
func (i Info) Parts(name string) Info {
	parts := Info{}
	for part := range strings.SplitSeq(i[name], ",") {
		if name, value, ok := strings.Cut(part, "="); ok {
			parts[name] = value
		}
	}
	return parts
}

// Databases returns those that have keys, from the section keyspace.
func (i Info) Databases() []int {
	var dbs []int
	for name := range i {
		number, isDB := strings.CutPrefix(name, "db")
		if db, err := strconv.Atoi(number); isDB && err == nil {
			dbs = append(dbs, db)
		}
	}
	slices.Sort(dbs)
	return dbs
}

// Calls counts the runs of some commands and their subcommands, from the section commandstats.
func (i Info) Calls(commands ...string) (n int64) {
	for name := range i {
		command, isStat := strings.CutPrefix(name, "cmdstat_")
		command, _, _ = strings.Cut(command, "|")
		if isStat && slices.Contains(commands, command) {
			n += i.Parts(name).Number("calls")
		}
	}
	return n
}

// Version names the server's program, as in "Redis 7.0.15", from the section server.
func (i Info) Version() string {
	if v := i["valkey_version"]; v != "" {
		return "Valkey " + v
	}
	return "Redis " + i["redis_version"]
}
