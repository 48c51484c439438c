package tally

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

var errForgotten = errors.New("the store has no record of this writer's last flush")

// session numbers a writer's flushes, so that the store can tell a repeat.
type session struct {
	backend  Backend
	consumer string // the record's name, or empty to take a random one
	record   Record // as last confirmed; zero until claimed
}

func (s *session) claimed() bool { return s.record.Owner != 0 }

// claim uses a new owner on every try, so a claim that went unanswered has no flushes under it.
func (s *session) claim(ctx context.Context, now time.Time) (err error) {
	r := Record{Name: s.consumer, Owner: rand.Int64() | 1, Expires: s.expiry(now)}
	if r.Name == "" {
		r.Name = fmt.Sprintf("%016x", r.Owner)
	}
	r.Next, err = s.backend.Claim(ctx, r)
	if err == nil {
		s.record = r
	}
	return err
}

func (s *session) expiry(now time.Time) int64 {
	if s.consumer != "" {
		return 0
	}
	return now.Add(Retention).Unix()
}

// send makes one attempt at a flush. Any error but ErrFenced calls for another.
func (s *session) send(ctx context.Context, b *Batch, now time.Time) error {
	if !s.claimed() {
		if err := s.claim(ctx, now); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.sent.IsZero() {
		b.sent = now.Round(0) // the wall clock, which goes on while a machine sleeps
	}
	r := s.record
	r.Seq, r.Next, r.Expires = r.Seq+1, b.next, s.expiry(now)
	err := s.backend.Apply(ctx, r, b.cells)
	switch {
	case err == nil:
		s.record = r
	case errors.Is(err, ErrFenced) && s.consumer == "" && now.Sub(b.sent) < Retention/2:
		// Nobody takes over a random name, and storing this batch would have kept the
		// record from expiring. So the store does not have the batch: begin again.
		s.record, b.sent = Record{}, time.Time{}
		return errForgotten
	}
	return err
}

func (s *session) sweep(ctx context.Context) error { return s.backend.Sweep(ctx, time.Now()) }

func (s *session) release(ctx context.Context) error {
	if s.consumer != "" || !s.claimed() {
		return nil
	}
	return s.backend.Release(ctx, s.record.Name)
}
