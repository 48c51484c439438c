package cli

import (
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

type idSplitsCmd struct {
	Regions int `arg:"" help:"The number of regions."`
	layoutFlag
	jsonFlag
}

func (*idSplitsCmd) Help() string {
	return `Each line has a split point in decimal, then as a row key. "heatsink table create --id-regions N" uses
the same.

Examples:

  heatsink id splits 16`
}

func (c *idSplitsCmd) Run(con *console, layout spreadid.Layout) error {
	splits, err := layout.Splits(c.Regions)
	if err != nil {
		return usageError{err}
	}
	for _, id := range splits {
		_ = con.done(nil, map[string]any{"id": id, "key": idKey(id)}, "%d %s", id, idKey(id))
	}
	return nil
}

type idRangesCmd struct {
	From string `required:"" placeholder:"TIME" help:"The start, included: a date in UTC, or an RFC 3339 time."`
	To   string `required:"" placeholder:"TIME" help:"The end, not included."`
	layoutFlag
	jsonFlag
}

func (*idRangesCmd) Help() string {
	return `Each line has a first and a last ID, both included. There is a line for each value of the counter.

Examples:

  heatsink id ranges --from 2026-03-01 --to 2026-03-01T06:00:00Z`
}

func (c *idRangesCmd) Run(con *console, layout spreadid.Layout) error {
	var span [2]time.Time
	for i, text := range []string{c.From, c.To} {
		form := time.RFC3339
		if len(text) == len(time.DateOnly) {
			form = time.DateOnly
		}
		var err error
		span[i], err = time.Parse(form, text)
		if err != nil {
			return usagef("%q is not a time such as 2026-03-01 or 2026-03-01T06:00:00Z", text)
		}
	}
	if !span[0].Before(span[1]) {
		return usagef("--from must be before --to")
	}
	for _, r := range layout.Ranges(span[0], span[1]) {
		_ = con.done(nil, r, "%d %d", r.First, r.Last)
	}
	return nil
}
