// Package block is the stage of the proxy that refuses the commands that a person has blocked.
package block

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Rule says what to refuse.
type Rule struct {
	command, subcommand string // in lower case
	pattern             string
	keys                glob.Set // nil for any call
}

// Parse reads the target of an intervention of [apiv1.KindBlock].
func Parse(target string) (Rule, error) {
	name, pattern, _ := strings.Cut(strings.TrimLeft(target, " "), " ")
	var r Rule
	r.command, r.subcommand, _ = strings.Cut(strings.ToLower(name), "|")
	if r.command == "" {
		return r, errors.New("a block needs a command, such as KEYS")
	}
	if pattern == "" || pattern == "*" {
		return r, nil
	}
	var err error
	r.pattern = apiv1.UnescapeKey(pattern)
	r.keys, err = glob.Compile(r.pattern)
	return r, err
}

// String returns the target, which is the same for equal rules.
func (r Rule) String() string {
	target := strings.ToUpper(strings.TrimSuffix(r.command+"|"+r.subcommand, "|"))
	if r.keys != nil {
		target += " " + apiv1.EscapeKey(r.pattern)
	}
	return target
}

// Check refuses a rule that could never match.
func (r Rule) Check(commands *command.Table) error {
	cmd := commands.Lookup([][]byte{[]byte(r.command), []byte(r.subcommand)})
	name := strings.ToUpper(r.command)
	switch {
	case cmd.Is(command.Unknown):
		return fmt.Errorf("there is no Redis command %.64q", name)
	case !blockable(cmd):
		return fmt.Errorf("%s cannot be blocked, because clients need it to keep their connections in order",
			strings.ToUpper(cmd.Name))
	case r.subcommand != "" && !cmd.HasSubcommands():
		return fmt.Errorf("%s has no subcommands", name)
	case r.subcommand != "" && commands.Lacks(r.command, r.subcommand):
		return fmt.Errorf("%s has no subcommand %.64q", name, strings.ToUpper(r.subcommand))
	case r.keys == nil || cmd.TakesKeys():
		return nil
	case cmd.HasSubcommands() && r.subcommand == "":
		return fmt.Errorf("%s names no key; a subcommand is written as in 'CONFIG|SET'", name)
	}
	return fmt.Errorf("%s names no key, so no pattern can match: leave the pattern out", name)
}

// blockable is false for the commands that a refusal would leave a client and its connection in disagreement about.
func blockable(cmd *command.Info) bool {
	switch cmd.Name {
	case "monitor", "subscribe", "psubscribe", "ssubscribe", "client|list", "client|kill":
		return true
	}
	return !cmd.Is(command.Stateful)
}

func (r Rule) matches(c *call.Call) bool {
	rest, ok := strings.CutPrefix(c.Cmd.Name, r.command)
	switch {
	case !ok || rest != "" && rest[0] != '|' || !blockable(c.Cmd):
		return false
	case r.subcommand != "" && (len(c.Args) < 2 || !resp.Is(c.Args[1], r.subcommand)):
		return false
	}
	return r.keys == nil || slices.ContainsFunc(c.Keys, func(at int) bool { return r.keys.Match(c.Args[at]) })
}

// A Stage must come first, so that no other acts on a request that it refuses. The zero value refuses nothing.
type Stage struct {
	blocks  atomic.Pointer[[]*block]
	refused atomic.Uint64
}

type block struct {
	Rule
	id      string
	refusal resp.Raw
	matched atomic.Bool
}

// Set puts rules in force, by the IDs of their interventions, in place of those before. Calls must not overlap.
func (s *Stage) Set(rules map[string]Rule) {
	old, next := s.inForce(), []*block{}
	for id, r := range rules {
		if i := slices.IndexFunc(old, func(b *block) bool { return b.id == id }); i >= 0 {
			next = append(next, old[i])
			continue
		}
		refusal := resp.Errorf("ERR heatsink: %s is blocked, by intervention %s", r, id)
		next = append(next, &block{Rule: r, id: id, refusal: refusal})
	}
	slices.SortFunc(next, func(a, b *block) int { return strings.Compare(a.id, b.id) })
	s.blocks.Store(&next)
}

func (s *Stage) inForce() []*block {
	if blocks := s.blocks.Load(); blocks != nil {
		return *blocks
	}
	return nil
}

// Refused counts the commands and transactions that were refused, since the start.
func (s *Stage) Refused() uint64 { return s.refused.Load() }

// Unmatched returns the rules that have yet to refuse anything.
func (s *Stage) Unmatched() (rules []Rule) {
	for _, b := range s.inForce() {
		if !b.matched.Load() {
			rules = append(rules, b.Rule)
		}
	}
	return rules
}

// Admit implements call.Stage. A command that spans shards, or a transaction, is refused as a whole.
func (s *Stage) Admit(_ context.Context, batch *call.Batch) {
	blocks := s.inForce()
	if len(blocks) == 0 {
		return
	}
	for whole := range batch.Wholes() {
		var by *block
		for _, b := range blocks {
			if slices.ContainsFunc(whole, b.matches) {
				by = b
				b.matched.Store(true)
			}
		}
		if by != nil {
			call.Refuse(whole, by.refusal)
			s.refused.Add(1)
		}
	}
}

// Done implements call.Stage.
func (*Stage) Done(*call.Call) {}

// Settle implements call.Stage.
func (*Stage) Settle(context.Context, *call.Batch) {}
