package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A setupError is a mistake that waiting will not cure.
type setupError struct{ error }

func isMistake(err error) bool { return errors.As(err, new(setupError)) }

// greet checks every shard, and learns the commands of those that answer.
func (b *Backend) greet(ctx context.Context) error {
	shards := b.Topology().Shards
	errs := b.learn(ctx, shards)
	if i := slices.IndexFunc(errs, isMistake); i >= 0 {
		return errs[i]
	}
	for i, err := range errs {
		if err != nil {
			shards[i].down.Store(true)
			shards[i].suspect()
			b.log.Error(err.Error() + "; its keys are served once it answers")
		}
	}
	return ctx.Err()
}

// learn greets some shards, and replaces the command table with one that has what
// they know. It returns each one's error.
func (b *Backend) learn(ctx context.Context, shards []*Shard) []error {
	errs := async.Map(shards, func(s *Shard) error { return s.greet(ctx) })
	if b.Commands() != nil && !slices.Contains(errs, nil) {
		return errs
	}
	table := command.NewTable()
	for _, s := range b.Topology().Shards {
		table.Learn(s.table)
	}
	b.commands.Store(table)
	return errs
}

// greetNewcomers greets the shards that were busy at the start, have been down, or
// are new. After an upgrade they may have commands, such as HEXPIRE, that the
// cache must know of.
func (b *Backend) greetNewcomers() {
	for clock.Sleep(b.ctx, time.Second) == nil {
		newcomers := slices.DeleteFunc(slices.Clone(b.Topology().Shards), func(s *Shard) bool {
			return s.greeted.Load() && s.mistake.Load() == nil
		})
		if len(newcomers) == 0 {
			continue
		}
		for i, err := range b.learn(b.ctx, newcomers) {
			newcomers[i].noteMistake(err)
		}
	}
}

// noteMistake tells the operator what would have stopped the node, had the shard
// been up at the start. Links report any other failure.
func (s *Shard) noteMistake(err error) {
	if !isMistake(err) {
		s.mistake.Store(nil)
		return
	}
	text := err.Error()
	last := s.mistake.Swap(&text)
	if last == nil || *last != text {
		s.backend.log.Error(text)
	}
}

func (s *Shard) greet(ctx context.Context) error {
	b := s.backend
	const nobody = "9223372036854775807"
	replies, err := b.ask(ctx, s.endpoint, ping, resp.Command("HELLO", "3"), resp.Command("COMMAND"),
		resp.Command("CLIENT", "KILL", "ID", nobody), resp.Command("CLIENT", "TRACKING", "ON"),
		resp.Command("CLIENT", "UNBLOCK", nobody))
	who := fmt.Sprintf("shard %s at %s", s.name, s.Addr())
	if err != nil {
		return describe(who, err)
	}
	pong, hello, table, kill, tracking := replies[0], replies[1], replies[2], replies[3], replies[4]
	unblock := replies[5]
	if !table.IsError() {
		s.table = table
	}
	s.greeted.Store(!isOccupied(pong))
	switch mode := string(hello.Field("mode").Bytes()); {
	case pong.IsErrorWith("NOAUTH"):
		return describe(who, &RefusalError{pong})
	case isOccupied(pong):
		return nil
	case mode == "cluster" && b.cluster == nil:
		return setupError{fmt.Errorf("%s is a node of a Redis Cluster; list it under redis.cluster", who)}
	case mode == "sentinel":
		return setupError{fmt.Errorf("%s is a Sentinel; list it under redis.sentinel", who)}
	}
	if kill.IsError() {
		b.Notice(noticeKill)
	}
	if isForbidden(unblock) {
		b.noUnblock.Store(true)
	}
	if tracking.IsError() || hello.IsError() {
		b.Notice(NoticeTracking)
	}
	return nil
}

// NoticeTracking is the notice for a server that sends no invalidations.
const NoticeTracking = "Redis forbids CLIENT TRACKING, so only keys under hot.stale are cached; " +
	"identical reads of other hot keys share trips"

// describe turns a failure to talk to a server into one sentence.
func describe(who string, err error) error {
	var refusal *RefusalError
	switch {
	case errors.As(err, &refusal) && refusal.Reply.IsErrorWith("NOAUTH"):
		return setupError{fmt.Errorf("%s needs a password; put it in the URL, as in redis://:PASSWORD@HOST:PORT", who)}
	case refusal != nil && !refusal.passing():
		return setupError{fmt.Errorf("%s refused the user or password in its URL: %w", who, err)}
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.As(err, new(tls.RecordHeaderError)):
		return setupError{fmt.Errorf("%s cannot be trusted over TLS: %w", who, err)}
	}
	return fmt.Errorf("%s is unreachable: %w", who, err)
}
