package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/testenv"
)

// warmUp lets links open, buffers grow and keys become hot before each measurement.
const warmUp = 200 * time.Millisecond

// A load is clients that each write depth operations, read all the replies, and repeat.
type load struct {
	clients, depth int

	operation []byte // one or more commands
	commands  int    // in an operation
	lines     int    // in the replies to an operation
	keys      int    // if not 0, the operation ends in a key, which is varied over this many
}

// repeated is 50 clients that send the same commands over and over.
func repeated(depth, lines int, commands ...[]string) load {
	l := load{clients: 50, depth: depth, commands: len(commands), lines: lines}
	for _, args := range commands {
		l.operation = testenv.AppendCommand(l.operation, args...)
	}
	return l
}

// gets is 50 clients that read keys at random.
func gets(keys, depth int) load {
	l := repeated(depth, 2, []string{"GET", key(0)})
	l.keys = keys
	return l
}

// A client is one connection of a load. It spends as little as it can, since
// it shares the machine with what it measures.
type client struct {
	load
	conn      net.Conn
	out, in   []byte
	latencies []time.Duration
}

func (c *client) run(until time.Time) error {
	c.latencies = c.latencies[:0]
	if err := c.conn.SetDeadline(until.Add(testenv.Patience)); err != nil {
		return err
	}
	for start := time.Now(); start.Before(until); {
		if err := c.roundTrip(); err != nil {
			return err
		}
		end := time.Now()
		c.latencies, start = append(c.latencies, end.Sub(start)), end
	}
	return nil
}

func (c *client) roundTrip() error {
	for end := len(c.operation); c.keys > 0 && end <= len(c.out); end += len(c.operation) {
		digits, n := c.out[end-9:end-2], rand.N(c.keys)
		for i := len(digits) - 1; i >= 0; i-- {
			digits[i], n = '0'+byte(n%10), n/10
		}
	}
	if _, err := c.conn.Write(c.out); err != nil {
		return err
	}
	for lines := c.depth * c.lines; lines > 0; {
		n, err := c.conn.Read(c.in)
		if err != nil {
			return err
		}
		// No value has a minus sign, so one means an error or a null.
		if lines -= bytes.Count(c.in[:n], []byte{'\n'}); lines < 0 || bytes.IndexByte(c.in[:n], '-') >= 0 {
			return fmt.Errorf("unexpected reply %.200q", c.in[:n])
		}
	}
	return nil
}

// A result is one measurement. A request is one command.
type result struct {
	cpu         float64 // microseconds of the subject's own, per request
	throughput  float64 // requests a second
	p50, p99    float64 // milliseconds for a whole pipeline
	reached     float64 // commands that Redis ran, per request
	allocations float64 // per request
}

func (b *bench) measure(s subject, l load) result {
	clients := make([]*client, l.clients)
	for i := range clients {
		conn, err := net.Dial("tcp", s.addr)
		b.check(err)
		defer conn.Close()
		clients[i] = &client{load: l, conn: conn, out: bytes.Repeat(l.operation, l.depth), in: make([]byte, 64<<10)}
	}
	run := func(d time.Duration) time.Duration {
		var group errgroup.Group
		start := time.Now()
		for _, c := range clients {
			group.Go(func() error { return c.run(start.Add(d)) })
		}
		if err := group.Wait(); err != nil {
			b.Fatalf("%s: %v", s.name, err)
		}
		return time.Since(start)
	}

	run(min(warmUp, b.duration))
	beforeScrape := s.allocations()
	processed, allocations, cpu := s.processed(), s.allocations(), s.process.CPU()
	scrape := allocations - beforeScrape // what reading the count adds to it
	elapsed := run(b.duration)
	cpu, allocations, processed = s.process.CPU()-cpu, s.allocations()-allocations, s.processed()-processed

	var latencies []time.Duration
	for _, c := range clients {
		latencies = append(latencies, c.latencies...)
	}
	requests := float64(len(latencies) * l.depth * l.commands)
	return result{
		cpu:         float64(cpu.Microseconds()) / requests,
		throughput:  requests / elapsed.Seconds(),
		p50:         milliseconds(quantile(latencies, 0.5)),
		p99:         milliseconds(quantile(latencies, 0.99)),
		reached:     float64(processed) / requests,
		allocations: max(0, allocations-scrape) / requests,
	}
}

// A trial is a load on a subject, with what sets it apart from the others in its table.
type trial struct {
	note    string
	subject subject
	load    load
}

// compare measures trials, and prints and returns each one's medians. They
// take turns, so that a slow spell of the machine falls on all alike.
func (b *bench) compare(trials ...trial) []result {
	runs := make([][]result, len(trials))
	for range b.repeats {
		for i, t := range trials {
			runs[i] = append(runs[i], b.measure(t.subject, t.load))
		}
	}
	fmt.Printf("  %-34s%12s%12s%9s%9s%13s\n", "", "CPU us/req", "requests/s", "p50 ms", "p99 ms", "reach Redis")
	var results []result
	for i, t := range trials {
		r := medians(runs[i])
		fmt.Printf("  %-10s%-24s%12.2f%12.0f%9.3f%9.3f%13.5f\n", t.subject.name, t.note, r.cpu, r.throughput, r.p50, r.p99, r.reached)
		results = append(results, r)
	}
	return results
}

func medians(runs []result) result {
	median := func(field func(result) float64) float64 {
		values := make([]float64, len(runs))
		for i, r := range runs {
			values[i] = field(r)
		}
		return quantile(values, 0.5)
	}
	return result{
		cpu:         median(func(r result) float64 { return r.cpu }),
		throughput:  median(func(r result) float64 { return r.throughput }),
		p50:         median(func(r result) float64 { return r.p50 }),
		p99:         median(func(r result) float64 { return r.p99 }),
		reached:     median(func(r result) float64 { return r.reached }),
		allocations: median(func(r result) float64 { return r.allocations }),
	}
}
