package spreadid

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

// A Layout says how the 63 bits of an ID are used. The widths are listed from
// the highest bits to the lowest, and must add up to 63.
//
// Choose it once: IDs of different layouts can collide. Start from
// [DefaultLayout] and change what you need. The methods expect a layout that
// [Layout.Validate] accepts.
type Layout struct {
	// CounterBits, 1 to 16, is the width of the leading counter. IDs spread over
	// up to 2^CounterBits regions, and a read by time takes as many scans.
	CounterBits int
	// TimeBits, 1 to 48, is the width of the number of ticks since Epoch.
	TimeBits int
	// MachineBits, 0 to 16, allows 2^MachineBits generators at a time.
	MachineBits int
	// SequenceBits, 0 to 24, counts the counter's laps. A generator makes up to
	// 2^(CounterBits+SequenceBits) IDs a tick.
	SequenceBits int
	// MetaBits, 0 to 32, holds a value of the caller's, such as a country.
	MetaBits int

	// Tick is the unit of time: whole milliseconds, up to a second.
	Tick time.Duration
	// Epoch is the earliest time that an ID can carry.
	Epoch time.Time
}

// DefaultLayout spreads over up to 256 regions, allows 1,024 machines that each
// make 8 million IDs a second, and lasts until November 2059.
func DefaultLayout() Layout {
	return Layout{
		CounterBits: 8, TimeBits: 40, MachineBits: 10, SequenceBits: 5,
		Tick: time.Millisecond, Epoch: time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC),
	}
}

// A width is one of a layout's fields, under the name it has in text.
type width struct {
	name     string
	bits     *int
	min, max int
}

func (l *Layout) widths() []width {
	return []width{
		{"counter", &l.CounterBits, 1, 16},
		{"time", &l.TimeBits, 1, 48},
		{"machine", &l.MachineBits, 0, 16},
		{"sequence", &l.SequenceBits, 0, 24},
		{"meta", &l.MetaBits, 0, 32},
	}
}

// ParseLayout reads a layout in the form that [Layout.String] writes, such as
// "machine=5,sequence=2,meta=8". Settings left out are those of [DefaultLayout].
func ParseLayout(s string) (Layout, error) {
	l := DefaultLayout()
	for setting := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, value, _ := strings.Cut(setting, "=")
		if err := l.set(name, value); err != nil {
			return Layout{}, fmt.Errorf("spreadid: layout setting %q: %w", setting, err)
		}
	}
	return l, l.Validate()
}

func (l *Layout) set(name, value string) (err error) {
	switch name {
	case "tick":
		l.Tick, err = time.ParseDuration(value)
		return err
	case "epoch":
		if len(value) == len(time.DateOnly) {
			value += "T00:00:00Z"
		}
		l.Epoch, err = time.Parse(time.RFC3339, value)
		if err != nil {
			return errors.New("want a date such as 2025-01-01, or an RFC 3339 time")
		}
		return nil
	}
	for _, w := range l.widths() {
		if w.name == name {
			*w.bits, err = strconv.Atoi(value)
			if err != nil {
				return errors.New("want a number of bits")
			}
			return nil
		}
	}
	return errors.New("want counter, time, machine, sequence, meta, tick or epoch")
}

// String returns every setting of the layout, in the form that [ParseLayout] reads.
func (l Layout) String() string {
	var b strings.Builder
	for _, w := range l.widths() {
		fmt.Fprintf(&b, "%s=%d,", w.name, *w.bits)
	}
	fmt.Fprintf(&b, "tick=%s,epoch=%s", l.Tick, l.Epoch.UTC().Format(time.RFC3339Nano))
	return b.String()
}

// Validate reports everything that is wrong with the layout.
func (l Layout) Validate() error {
	var faults []string
	total := 0
	for _, w := range l.widths() {
		total += *w.bits
		if *w.bits < w.min || *w.bits > w.max {
			faults = append(faults, fmt.Sprintf("%s must have %d to %d bits", w.name, w.min, w.max))
		}
	}
	if total != 63 {
		faults = append(faults, fmt.Sprintf("the widths add up to %d bits and must make 63", total))
	}
	if l.Tick < time.Millisecond || l.Tick > time.Second || l.Tick%time.Millisecond != 0 {
		faults = append(faults, "tick must be whole milliseconds, from 1ms to 1s")
	}
	if l.Epoch.IsZero() {
		faults = append(faults, "epoch must be set")
	}
	if faults != nil {
		return fmt.Errorf("spreadid: layout %s: %s", l, strings.Join(faults, "; "))
	}
	return nil
}

// Parts are the fields of an ID.
type Parts struct {
	Counter  int       // as counted, before its bits were mirrored
	Time     time.Time // the start of the tick, in UTC
	Machine  int
	Sequence int
	Meta     uint32
}

// Decode takes an ID apart. An ID does not record its layout, so any number
// decodes, and the result means something only under the layout that made it.
func (l Layout) Decode(id ID) Parts {
	rest := uint64(id)
	take := func(width int) uint64 {
		field := rest & (1<<width - 1)
		rest >>= width
		return field
	}
	var p Parts
	p.Meta = uint32(take(l.MetaBits))
	p.Sequence = int(take(l.SequenceBits))
	p.Machine = int(take(l.MachineBits))
	p.Time = l.startOf(int64(take(l.TimeBits)))
	p.Counter = int(l.mirror(take(l.CounterBits)))
	return p
}

// compose builds an ID. The low bits of count become the counter, and the next the sequence.
func (l *Layout) compose(count uint64, tick int64, machine int, meta uint32) ID {
	id := l.mirror(count)
	id = id<<l.TimeBits | uint64(tick)
	id = id<<l.MachineBits | uint64(machine)
	id = id<<l.SequenceBits | count>>l.CounterBits&(1<<l.SequenceBits-1)
	return ID(id<<l.MetaBits | uint64(meta))
}

// mirror reverses the counter's bits. Unmirrored, an 8-bit counter would send
// 16 IDs in a row to each of 16 regions.
func (l *Layout) mirror(count uint64) uint64 { return bits.Reverse64(count) >> (64 - l.CounterBits) }

// tickAt returns the tick that holds t, or -1 before the epoch.
func (l *Layout) tickAt(t time.Time) int64 {
	ms := t.UnixMilli() - l.Epoch.UnixMilli()
	if ms < 0 {
		return -1
	}
	return ms / l.Tick.Milliseconds()
}

// tickFrom returns the first tick that starts at or after t.
func (l *Layout) tickFrom(t time.Time) int64 { return l.tickAt(t.Add(-time.Nanosecond)) + 1 }

func (l *Layout) startOf(tick int64) time.Time {
	return time.UnixMilli(l.Epoch.UnixMilli() + tick*l.Tick.Milliseconds()).UTC()
}

// ticks returns how many ticks the layout has room for.
func (l *Layout) ticks() int64 { return 1 << l.TimeBits }
