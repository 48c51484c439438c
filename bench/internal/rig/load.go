package rig

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/test/testenv"
)

// warmUp lets links open, buffers grow and keys become hot before each measurement.
const warmUp = 200 * time.Millisecond

// A Load is clients that each write depth operations, read all the replies, and repeat.
type Load struct {
	Clients, Depth int
	// Every, if set, is the mean time from one of a client's pipelines to its next.
	Every time.Duration
	// Reconnect gives each pipeline a new connection.
	Reconnect bool
	// CountAllocations fills in Result.Allocations.
	CountAllocations bool
	// Keys, if not 0, is how many the operation varies over; see Over.
	Keys int

	operation []byte // one or more commands
	commands  int    // in an operation
	lines     int    // in the replies to an operation
	numberEnd int    // where in the operation the number of its key ends
}

// Repeated is 50 clients that send the same commands over and over.
func Repeated(depth, lines int, commands ...[]string) Load {
	l := Load{Clients: 50, Depth: depth, commands: len(commands), lines: lines}
	for _, args := range commands {
		l.operation = testenv.AppendCommand(l.operation, args...)
	}
	return l
}

// Number stands in a key for the digits that are varied.
const Number = "0000000"

// Gets is 50 clients that read at random from as many keys, like key.
func Gets(key string, keys, depth int) Load {
	return Repeated(depth, 2, []string{"GET", key}).Over(keys)
}

// Over returns the load with its last [Number] drawn at random from as many.
func (l Load) Over(keys int) Load {
	l.Keys, l.numberEnd = keys, bytes.LastIndex(l.operation, []byte(Number))+len(Number)
	return l
}

// A client is one connection of a load. It spends as little as it can, since
// it shares the machine with what it measures.
type client struct {
	Load
	addr      string
	conn      net.Conn
	out, in   []byte
	latencies []time.Duration

	mayFail bool // errors are counted, and do not end the run
	errors  int
}

func (c *client) run(ctx context.Context, until time.Time) error {
	c.latencies = c.latencies[:0]
	deadline, due := until.Add(testenv.Patience), time.Now()
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	for start := time.Now(); start.Before(until) && ctx.Err() == nil; {
		if c.Reconnect {
			if err := c.redial(deadline); err != nil {
				return err
			}
		}
		if err := c.roundTrip(); err != nil {
			return err
		}
		end := time.Now()
		c.latencies, start = append(c.latencies, end.Sub(start)), end
		if c.Every > 0 {
			due = due.Add(rand.N(2 * c.Every))
			time.Sleep(due.Sub(end))
			start = time.Now()
		}
	}
	return nil
}

func (c *client) redial(deadline time.Time) error {
	_ = c.conn.Close()
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.Dial("tcp", c.addr)
	if err != nil {
		return err
	}
	c.conn = conn
	return conn.SetDeadline(deadline)
}

func (c *client) roundTrip() error {
	for end := c.numberEnd; c.Keys > 0 && end <= len(c.out); end += len(c.operation) {
		digits, n := c.out[end-len(Number):end], rand.N(c.Keys)
		for i := len(digits) - 1; i >= 0; i-- {
			digits[i], n = '0'+byte(n%10), n/10
		}
	}
	if _, err := c.conn.Write(c.out); err != nil {
		return err
	}
	for lines := c.Depth * c.lines; lines > 0; {
		n, err := c.conn.Read(c.in)
		if err != nil {
			return err
		}
		// No value has a minus sign, so one means an error or a null.
		lines -= bytes.Count(c.in[:n], []byte{'\n'})
		if c.mayFail {
			c.errors += bytes.Count(c.in[:n], []byte{'-'})
		} else if lines < 0 || bytes.IndexByte(c.in[:n], '-') >= 0 {
			return fmt.Errorf("unexpected reply %.200q", c.in[:n])
		}
	}
	return nil
}

// A Result is one measurement. A request is one command.
type Result struct {
	CPU         float64 // microseconds of the subject's own, per request
	Throughput  float64 // requests a second
	P50, P99    float64 // Milliseconds for a whole pipeline
	Reached     float64 // commands that Redis ran, per request
	Allocations float64 // per request
}

func (b *Bench) connect(s Subject, l Load) (clients []*client, hangUp func()) {
	for range l.Clients {
		conn, err := net.Dial("tcp", s.Addr)
		b.Check(err)
		out := bytes.Repeat(l.operation, l.Depth)
		clients = append(clients, &client{Load: l, addr: s.Addr, conn: conn, out: out, in: make([]byte, 64<<10)})
	}
	return clients, func() {
		for _, c := range clients {
			_ = c.conn.Close()
		}
	}
}

// Beside runs f with a load in the background, whose replies are one line each
// and may be errors. It returns how many a second were not, and how many were.
func (b *Bench) Beside(s Subject, l Load, f func()) (served, refused float64) {
	clients, hangUp := b.connect(s, l)
	defer hangUp()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var group errgroup.Group
	start := time.Now()
	for _, c := range clients {
		c.mayFail = true
		group.Go(func() error { return c.run(ctx, start.Add(time.Hour)) })
	}
	f()
	stop()
	b.Check(group.Wait())
	for _, c := range clients {
		served, refused = served+float64(len(c.latencies)*l.Depth*l.commands-c.errors), refused+float64(c.errors)
	}
	seconds := time.Since(start).Seconds()
	return served / seconds, refused / seconds
}

// Measure runs a load once, after warming up.
func (b *Bench) Measure(s Subject, l Load) Result {
	clients, hangUp := b.connect(s, l)
	defer hangUp()
	run := func(d time.Duration) time.Duration {
		var group errgroup.Group
		start := time.Now()
		for _, c := range clients {
			group.Go(func() error { return c.run(context.Background(), start.Add(d)) })
		}
		if err := group.Wait(); err != nil {
			b.Fatalf("%s: %v", s.Name, err)
		}
		return time.Since(start)
	}

	run(min(warmUp, b.Duration))
	if !l.CountAllocations {
		s.Node = nil // A scrape leaves garbage, which would be collected while CPU is counted.
	}
	beforeScrape := s.allocations()
	processed, allocations, cpu := s.processed(), s.allocations(), s.Process.CPU()
	scrape := allocations - beforeScrape // what reading the count adds to it
	elapsed := run(b.Duration)
	cpu, allocations, processed = s.Process.CPU()-cpu, s.allocations()-allocations, s.processed()-processed

	var latencies []time.Duration
	for _, c := range clients {
		latencies = append(latencies, c.latencies...)
	}
	requests := float64(len(latencies) * l.Depth * l.commands)
	return Result{
		CPU:         float64(cpu.Microseconds()) / requests,
		Throughput:  requests / elapsed.Seconds(),
		P50:         Milliseconds(Quantile(latencies, 0.5)),
		P99:         Milliseconds(Quantile(latencies, 0.99)),
		Reached:     float64(processed) / requests,
		Allocations: max(0, allocations-scrape) / requests,
	}
}

// A Trial is a load on a subject, with what sets it apart from the others in its table.
type Trial struct {
	Note    string
	Subject Subject
	Load    Load
}

// Try returns a Trial.
func Try(note string, s Subject, l Load) Trial { return Trial{note, s, l} }

// Compare measures trials, and prints and returns each one's medians. They
// take turns, so that a slow spell of the machine falls on all alike.
func (b *Bench) Compare(trials ...Trial) []Result {
	runs := make([][]Result, len(trials))
	for range b.Repeats {
		for i, t := range trials {
			runs[i] = append(runs[i], b.Measure(t.Subject, t.Load))
		}
	}
	fmt.Printf("  %-34s%12s%12s%9s%9s%13s\n", "", "CPU us/req", "requests/s", "p50 ms", "p99 ms", "reach Redis")
	var results []Result
	for i, t := range trials {
		r := medians(runs[i])
		fmt.Printf("  %-10s%-24s%12.2f%12.0f%9.3f%9.3f%13.5f\n", t.Subject.Name, t.Note, r.CPU, r.Throughput, r.P50, r.P99, r.Reached)
		results = append(results, r)
	}
	return results
}

func medians(runs []Result) Result {
	median := func(field func(Result) float64) float64 {
		values := make([]float64, len(runs))
		for i, r := range runs {
			values[i] = field(r)
		}
		return Quantile(values, 0.5)
	}
	return Result{
		CPU:         median(func(r Result) float64 { return r.CPU }),
		Throughput:  median(func(r Result) float64 { return r.Throughput }),
		P50:         median(func(r Result) float64 { return r.P50 }),
		P99:         median(func(r Result) float64 { return r.P99 }),
		Reached:     median(func(r Result) float64 { return r.Reached }),
		Allocations: median(func(r Result) float64 { return r.Allocations }),
	}
}
