package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/analyze"
)

type analyzeCmd struct {
	File      string `arg:"" help:"Redis MONITOR output, an access log, CSV with a header, or JSON Lines; gzip, zstd and bzip2 too; - for standard input."`
	Key       string `placeholder:"COLUMN" help:"The column of keys, if it has no usual name such as key or path; in JSON, also a path such as request.path."`
	Time      string `placeholder:"COLUMN" help:"The column of times, if it has no usual name; none takes the file's order."`
	Tenant    string `placeholder:"COLUMN" xor:"tenant" help:"The column of tenants, if it has no usual name."`
	TenantKey string `placeholder:"PATTERN" xor:"tenant" help:"Where the tenant is in a key, such as t:<tenant>:*."`
	Regions   int    `default:"16" placeholder:"N" help:"Judge the load on this many regions or shards; default ${default}."`
	SVG       string `name:"svg" placeholder:"FILE" help:"Also draw a heat map of key range against time, in this file."`
	keyFileFlags
	jsonFlag
}

func (*analyzeCmd) Help() string {
	return `It tells one hot key, one hot tenant and keys that follow time apart, and gives the remedy and the
balance to expect from it. In MONITOR's output it also finds a costly command.

Examples:

  heatsink analyze requests.csv --svg heat.svg
  heatsink analyze export.csv.gz --key row_id --tenant shop
  timeout 10 redis-cli monitor | heatsink analyze -`
}

func (c *analyzeCmd) Run(ctx context.Context, con *console) error {
	opts := analyze.Options{
		Key: c.Key, Time: c.Time, Tenant: c.Tenant, TenantKey: c.TenantKey,
		Dialect: c.Dialect, EscapedKeys: c.EscapedKeys,
	}
	if err := opts.Validate(); err != nil {
		return usagef("--tenant-key: %w", err)
	}
	if c.Regions < 2 || c.Regions > 256 {
		return usagef("--regions must be from 2 to 256")
	}
	if sameFile(c.File, c.SVG) {
		return usagef("--svg names the log itself, and would overwrite it")
	}
	// Ctrl-C ends a live capture, and what came before it is the log.
	in, err := openInput(ctx, con, c.File, io.EOF)
	if err != nil {
		return err
	}
	defer in.close()
	if in.size == 0 {
		ctx = context.WithoutCancel(ctx)
	}

	reading := func() step { return in.step(humanize.IBytes(uint64(in.read.Load()))) }
	stop := showProgress(con.err, isTerminal(con.err), reading)
	trace, err := analyze.Read(ctx, in, opts)
	stop()
	if err != nil {
		return in.blame(err)
	}
	report := trace.Diagnose(c.Regions)
	for _, note := range report.Notes {
		con.notef("%s: %s", in.name, note)
	}
	err = show(con, report, nil, printReport)
	if err != nil || c.SVG == "" {
		return err
	}
	var picture bytes.Buffer
	if err := trace.WriteSVG(&picture, report); err != nil {
		return err
	}
	return os.WriteFile(c.SVG, picture.Bytes(), 0o666)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func printReport(con *console, r analyze.Report) {
	const busiest = "busiest of %d regions gets %.2f times the mean"
	if len(r.Findings) == 0 {
		con.linef("%s", r.Headline())
		balance := fmt.Sprintf("Placed by hash, the "+busiest+".", r.Regions, r.HashedSkew)
		if r.Verdict == analyze.Even && r.HashedSkew > 1.5 && r.TopKeys[0].Share*float64(r.Regions) > 0.5 {
			balance += " The most popular keys cause that; a cache would even it out."
		}
		con.paragraph("Balance", balance)
		con.paragraph("Cost", r.CostNote)
		con.linef("")
	}
	for _, f := range r.Findings {
		con.linef("%s", f.Summary)
		con.paragraph("Remedy", f.Remedy)
		if f.Kind != analyze.Costly {
			balance := fmt.Sprintf("The "+busiest+" now, and would get %.2f (%s).",
				r.Regions, f.SkewNow, f.SkewAfter, f.SkewMethod)
			con.paragraph("Balance", balance)
		}
		con.linef("")
	}
	if r.Columns.Key != "" {
		con.linef("Columns read: %s.", r.Columns)
	}
	if len(r.TopKeys) > 0 {
		con.linef("%s. The busiest:", r.Extent())
	}
	for _, top := range r.TopKeys {
		con.linef("  %6.2f%%  %s", 100*top.Share, top.Key)
	}
}
