package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

type idCmd struct {
	New     idNewCmd     `cmd:"" help:"Print new IDs, one a line."`
	Explain idExplainCmd `cmd:"" help:"Take an ID apart."`
	Splits  idSplitsCmd  `cmd:"" help:"Print the IDs at which to split a table into regions."`
	Ranges  idRangesCmd  `cmd:"" help:"Print the ranges of IDs made in a span of time."`
}

type layoutFlag struct {
	Layout string `env:"HEATSINK_ID_LAYOUT" placeholder:"SETTINGS" help:"Changes to the default layout, counter=8,time=40,machine=10,sequence=5,meta=0,tick=1ms,epoch=2025-01-01."`
}

// ProvideLayout is called by kong for a Run that takes a layout.
func (f layoutFlag) ProvideLayout() (spreadid.Layout, error) {
	l, err := spreadid.ParseLayout(f.Layout)
	if err != nil {
		return l, usageError{err}
	}
	return l, nil
}

type idNewCmd struct {
	Count   int    `positive:"" short:"n" default:"1" placeholder:"N" help:"How many; default ${default}."`
	Meta    uint32 `placeholder:"N" help:"The value for the layout's meta bits."`
	Machine string `env:"HEATSINK_MACHINE_ID" placeholder:"N" help:"This host's machine ID. It takes precedence over --server."`
	State   string `env:"HEATSINK_ID_STATE" placeholder:"DIR" help:"Where to keep the last time used, unless leasing; default ~/.local/state/heatsink."`
	Shared  string `env:"HEATSINK_ID_SHARED" placeholder:"DIR" help:"Where all accounts on this host take turns with a machine ID; default /var/tmp."`
	Server  string `env:"HEATSINK_SERVER" placeholder:"URL" help:"Lease a machine ID from this server."`
	Pool    string `default:"default" placeholder:"NAME" help:"The pool to lease from. IDs are unique within a pool."`
	Token   string `env:"HEATSINK_TOKEN" placeholder:"TOKEN" help:"The server's API token, if it has one."`
	CA      string `name:"ca" env:"HEATSINK_CA" placeholder:"FILE" help:"PEM certificates to trust for an https server."`
	layoutFlag
	jsonFlag
}

func (*idNewCmd) Help() string {
	return `Give --machine, with a number that no other host uses, or --server, to lease one.

Examples:

  heatsink id new -n 5 --machine 7
  heatsink id new --server http://127.0.0.1:8087
  heatsink id new --machine 7 --layout machine=5,sequence=2,meta=8 --meta 44`
}

func (c *idNewCmd) Run(ctx context.Context, con *console, layout spreadid.Layout) error {
	if uint64(c.Meta)>>layout.MetaBits != 0 {
		return usagef("--meta %d does not fit the layout's %d meta bits; make room with --layout",
			c.Meta, layout.MetaBits)
	}
	source, err := c.source(layout)
	if err != nil {
		return err
	}
	// The machine ID is given back before each batch is printed, so that a slow
	// reader of the output does not keep other processes waiting for it.
	const batch = 1 << 20
	out := bufio.NewWriter(con.out)
	for left := c.Count; left > 0; left -= batch {
		ids, err := c.make(ctx, con, source, layout, min(left, batch))
		if err != nil {
			return err
		}
		ahead := time.Until(layout.Decode(ids[0]).Time).Round(time.Second)
		if left == c.Count && ahead > time.Minute {
			con.notef("The clock is %s behind a time already used, so these IDs carry that later time.", ahead)
		}
		before, after := "", "\n"
		if con.asJSON {
			before, after = `{"id":"`, "\"}\n"
		}
		for _, id := range ids {
			line := strconv.AppendInt(append(out.AvailableBuffer(), before...), int64(id), 10)
			_, _ = out.Write(append(line, after...)) // Flush reports the error
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (c *idNewCmd) make(
	ctx context.Context, con *console, source spreadid.Source, layout spreadid.Layout, n int,
) ([]spreadid.ID, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	g, err := spreadid.New(ctx, source, spreadid.Options{Layout: layout})
	if errors.Is(err, spreadid.ErrNotShared) {
		return nil, fmt.Errorf("%w; name a directory that every account can write to with --shared", err)
	}
	if err != nil {
		return nil, err
	}
	ids := make([]spreadid.ID, n)
	for i := 0; i < n && err == nil; i++ {
		ids[i], err = g.NextWith(ctx, c.Meta)
	}
	if err := g.Close(); err != nil {
		con.notef("%v", err) // the IDs are good all the same
	}
	return ids, err
}

func (c *idNewCmd) source(layout spreadid.Layout) (spreadid.Source, error) {
	if c.Machine != "" {
		machine, err := strconv.Atoi(c.Machine) // in decimal: host 010 must not collide with host 8
		most := 1<<layout.MachineBits - 1
		if err != nil || machine < 0 || machine > most {
			return nil, usagef("--machine must be from 0 to %d, not %q", most, c.Machine)
		}
		return spreadid.Shared(machine, c.stateDir(), cmp.Or(c.Shared, "/var/tmp")), nil
	}
	if c.Server == "" {
		return nil, usagef("give --machine N, with a number that no other host uses, or --server URL, to lease one")
	}
	client, err := serverFlags{Server: c.Server, Token: c.Token, CA: c.CA}.client()
	if err != nil {
		return nil, err
	}
	return client.MachineIDs(c.Pool), nil
}

func (c *idNewCmd) stateDir() string {
	if c.State != "" {
		return c.State
	}
	if base := os.Getenv("XDG_STATE_HOME"); base != "" {
		return filepath.Join(base, "heatsink")
	}
	home, err := os.UserHomeDir()
	if _, missing := os.Stat(home); errors.Join(err, missing) != nil { // as for a service's account
		return filepath.Join(os.TempDir(), fmt.Sprint("heatsink-", os.Getuid()))
	}
	return filepath.Join(home, ".local", "state", "heatsink")
}

type idExplainCmd struct {
	ID string `arg:"" help:"The ID, in decimal."`
	layoutFlag
	jsonFlag
}

func (*idExplainCmd) Help() string {
	return `An ID does not record its layout, so give the --layout that made it.

Examples:

  heatsink id explain 1441580800771358944`
}

func (c *idExplainCmd) Run(con *console, layout spreadid.Layout) error {
	id, err := spreadid.Parse(strings.Trim(c.ID, "\" \t\r\n"))
	if err != nil {
		return usageError{err}
	}
	p := layout.Decode(id)
	if p.Time.After(time.Now().Add(24 * time.Hour)) {
		con.notef("Its time is in the future; was it made with another layout?")
	}
	parts := map[string]any{
		"id": id, "counter": p.Counter, "time": p.Time.Format("2006-01-02T15:04:05.000Z"), "machine": p.Machine,
		"sequence": p.Sequence, "meta": p.Meta, "key": idKey(id),
	}
	if con.asJSON {
		return con.json(parts)
	}
	var rows [][]string
	for _, name := range []string{"id", "counter", "time", "machine", "sequence", "meta", "key"} {
		if name != "meta" || layout.MetaBits > 0 {
			rows = append(rows, []string{name, fmt.Sprint(parts[name])})
		}
	}
	return con.table(nil, rows)
}

// idKey spells an ID's row key with every byte escaped, so that it can be pasted anywhere.
func idKey(id spreadid.ID) string {
	return `\x` + strings.ReplaceAll(fmt.Sprintf("% x", id.Key()), " ", `\x`)
}
