package analyze

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/rowfile"
)

// Options say where a log keeps what. Each is found by its usual names if empty.
type Options struct {
	Key, Time, Tenant string // columns; Time may be "none"
	// TenantKey finds the tenant in a key, as "t:<tenant>:*" does.
	TenantKey string
	// Dialect and EscapedKeys are those of [rowfile.File].
	Dialect     string
	EscapedKeys bool
}

// Validate reports a mistake in the options.
func (o Options) Validate() error {
	_, err := tenantPattern(o.TenantKey)
	return err
}

// A reading is a Trace in the making.
type reading struct {
	Trace
	sampler  sampler
	commands *command.Table
	tenant   *regexp.Regexp

	lines, skipped int
	firstSkipped   int
}

// Read reads Redis MONITOR output, a web server's access log, or rows of CSV or JSON Lines.
func Read(ctx context.Context, r io.Reader, opts Options) (*Trace, error) {
	return readSample(ctx, r, opts, sampleSize)
}

func readSample(ctx context.Context, r io.Reader, opts Options, size int) (*Trace, error) {
	file, err := rowfile.Open(r)
	if err != nil {
		return nil, err
	}
	file.Dialect, file.EscapedKeys = opts.Dialect, opts.EscapedKeys
	in := &reading{sampler: sampler{size: size, random: rand.New(rand.NewPCG(1, 1))}, commands: command.NewTable()}
	in.tenant, err = tenantPattern(opts.TenantKey)
	if err != nil {
		return nil, err
	}
	if format, ok := in.sniff(file.Head(10)); ok {
		err = in.readLog(ctx, file, format, opts)
	} else {
		err = in.readRows(ctx, file, opts)
	}
	if err != nil {
		return nil, err
	}
	return in.finish(opts)
}

func (in *reading) add(e entry) {
	if in.tenant != nil {
		e.ownerName = ""
		if match := in.tenant.FindStringSubmatch(e.keyName); match != nil {
			e.ownerName = match[1]
		}
	}
	in.sampler.add(e)
}

// skip notes a line that holds no request. Logs have a few: a line cut short
// when the capture was stopped, or a client that sent nonsense.
func (in *reading) skip(line int) {
	in.skipped++
	in.firstSkipped = cmp.Or(in.firstSkipped, line)
}

func (in *reading) finish(opts Options) (*Trace, error) {
	if in.skipped > 0 {
		note := fmt.Sprintf("no key could be read from %d of %d lines, first line %d",
			in.skipped, in.lines, in.firstSkipped)
		if 2*in.skipped > in.lines {
			return nil, errors.New(note)
		}
		in.notes = append(in.notes, note)
	}
	if costly, _ := in.weighing.finding(); in.sampler.seen == 0 && costly == nil {
		return nil, errors.New("it holds no request for a key")
	}
	t := in.Trace
	t.timed = t.timed && opts.Time != "none"
	in.sampler.fill(&t)
	if t.mayBeDays() {
		t.notes = append(t.notes, "the times were read as seconds; "+
			"if they are a spreadsheet's day numbers, the verdict holds but the times shown do not")
	}
	if in.tenant != nil {
		t.ownerKind = "tenant"
		if len(t.owners) == 1 && t.owners[0] == "" {
			return nil, fmt.Errorf("no key matches the tenant pattern %q; one key is %s", opts.TenantKey, t.keyText(0))
		}
	}
	return &t, nil
}

// A logFormat is a log with no header, in which each line stands alone.
type logFormat struct {
	name, ownerKind string
	// parse passes add each request on a line, and reports whether it understood the line.
	parse func(line string, add func(entry)) bool
}

func (in *reading) sniff(head []string) (logFormat, bool) {
	formats := []logFormat{{"monitor", "", in.parseMonitor}, {"access_log", "client", in.parseAccessLog}}
	for _, line := range head {
		for _, format := range formats {
			if format.parse(line, func(entry) {}) {
				return format, true
			}
		}
	}
	return logFormat{}, false
}

func (in *reading) readLog(ctx context.Context, file *rowfile.File, format logFormat, opts Options) error {
	if opts.Key != "" && opts.Key != "key" || opts.Tenant != "" || opts.Time != "" && opts.Time != "none" {
		return errors.New("this log has no columns to name; leave out --key, --time and --tenant")
	}
	in.format, in.ownerKind, in.timed = format.name, format.ownerKind, true
	for ctx.Err() == nil {
		text, line, err := file.Line()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if blankOrOK.MatchString(text) {
			continue
		}
		in.lines++
		understood := format.parse(text, func(e entry) {
			e.line = line
			in.add(e)
		})
		if !understood {
			in.skip(line)
		}
	}
	return context.Cause(ctx)
}

// blankOrOK matches an empty line, or the reply that MONITOR begins with.
var blankOrOK = regexp.MustCompile(`^\s*(\+?OK)?\s*$`)
