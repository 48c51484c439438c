package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A setupError is a mistake that waiting will not cure.
type setupError struct{ error }

// greet checks every shard, and learns the commands of those that answer.
func (b *Backend) greet(ctx context.Context) error {
	shards := b.Topology().Shards
	tables, errs := make([]resp.Raw, len(shards)), make([]error, len(shards))
	var wg sync.WaitGroup
	for i, s := range shards {
		wg.Go(func() { tables[i], errs[i] = s.greet(ctx) })
	}
	wg.Wait()

	down := 0
	for i, err := range errs {
		if errors.As(err, new(setupError)) {
			return err
		}
		if err != nil {
			down++
		}
		b.commands.Learn(tables[i])
	}
	if down == len(shards) {
		return errs[0]
	}
	for i, err := range errs {
		if err != nil {
			shards[i].down.Store(true)
			shards[i].suspect()
			b.log.Error(err.Error() + "; its keys give errors until it is back")
		}
	}
	return nil
}

func (s *Shard) greet(ctx context.Context) (commands resp.Raw, err error) {
	b := s.backend
	replies, err := b.ask(ctx, s.endpoint, ping, resp.Command("HELLO", "3"), resp.Command("COMMAND"),
		resp.Command("CLIENT", "KILL", "ID", "9223372036854775807"), resp.Command("CLIENT", "TRACKING", "ON"))
	who := fmt.Sprintf("shard %s at %s", s.name, s.Addr())
	if err != nil {
		return nil, describe(who, err)
	}
	pong, hello, table, kill, tracking := replies[0], replies[1], replies[2], replies[3], replies[4]
	switch mode := string(hello.Field("mode").Bytes()); {
	case pong.IsErrorWith("NOAUTH"):
		return nil, describe(who, &RefusalError{pong})
	case pong.IsErrorWith("LOADING"), pong.IsErrorWith("BUSY"):
		return nil, nil
	case mode == "cluster" && b.cluster == nil:
		return nil, setupError{fmt.Errorf("%s is a node of a Redis Cluster; list it under redis.cluster", who)}
	case mode == "sentinel":
		return nil, setupError{fmt.Errorf("%s is a Sentinel; list it under redis.sentinel", who)}
	}
	if kill.IsError() {
		b.Notice(noticeKill)
	}
	if tracking.IsError() || hello.IsError() {
		b.Notice(NoticeTracking)
	}
	return table, nil
}

// NoticeTracking is the notice for a server that sends no invalidations.
const NoticeTracking = "Redis forbids CLIENT TRACKING: a write that does not pass through this node " +
	"shows only after hot.max_stale"

// describe turns a failure to talk to a server into one sentence.
func describe(who string, err error) error {
	var refusal *RefusalError
	switch {
	case errors.As(err, &refusal) && refusal.Reply.IsErrorWith("NOAUTH"):
		return setupError{fmt.Errorf("%s needs a password; put it in the URL, as in redis://:PASSWORD@HOST:PORT", who)}
	case refusal != nil:
		return setupError{fmt.Errorf("%s refused the user or password in its URL: %w", who, err)}
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.As(err, new(tls.RecordHeaderError)):
		return setupError{fmt.Errorf("%s cannot be trusted over TLS: %w", who, err)}
	}
	return fmt.Errorf("%s is unreachable: %w", who, err)
}
