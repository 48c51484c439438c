package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/shard"
)

type tenantCmd struct {
	List    tenantListCmd    `cmd:"" help:"Rank tenants by requests, bytes or their share of a shard."`
	Cap     tenantCapCmd     `cmd:"" help:"Limit a tenant's requests, over all nodes."`
	Move    tenantMoveCmd    `cmd:"" help:"Move a tenant's keys to one shard, while traffic goes on."`
	Spread  tenantSpreadCmd  `cmd:"" help:"Spread a tenant's keys over all shards, while traffic goes on."`
	Assign  tenantAssignCmd  `cmd:"" help:"Record a tenant's shell or store in the directory."`
	Cutover tenantCutoverCmd `cmd:"" help:"Move a tenant to another SQL store, holding its writes while your command copies its rows."`
	Import  tenantImportCmd  `cmd:"" help:"Fill the directory from a CSV file."`
	Show    tenantShowCmd    `cmd:"" help:"Show the directory, or one tenant's entry."`
}

type tenantAssignCmd struct {
	Tenant string  `arg:"" help:"The tenant, as its jobs name it."`
	Shell  *string `placeholder:"SHELL" help:"Its shell; empty for none."`
	Store  *string `placeholder:"NAME" help:"The store that holds its rows; empty for none."`
	actFlags
}

func (*tenantAssignCmd) Help() string {
	return `It moves no data, but the tenant's jobs go to a shell that has a Redis. What you leave out stays as it is.

Examples:

  heatsink tenant assign 42 --store shard2
  heatsink tenant assign 42 --store ''`
}

func (c *tenantAssignCmd) Run(ctx context.Context, con *console) error {
	tenant := strings.TrimSpace(c.Tenant)
	if err := shard.CheckTenant(tenant); err != nil {
		return usageError{err}
	}
	if c.Shell == nil && c.Store == nil {
		return usagef("give --shell, --store or both")
	}
	counts, err := con.node.Assign(ctx, heatsink.Assignment{Tenant: tenant, Shell: c.Shell, Store: c.Store})
	outcome := map[heatsink.Assigned]string{
		{Added: 1}: "Added", {Changed: 1}: "Changed", {Removed: 1}: "Removed", {Unchanged: 1}: "No change to",
	}
	return con.done(err, counts, "%s tenant %s.", outcome[warnOfShells(con, counts)], tenant)
}

// warnOfShells prints the warning, and returns the counts alone.
func warnOfShells(con *console, counts heatsink.Assigned) heatsink.Assigned {
	if counts.Warning != "" {
		con.notef("Jobs that go to a shell will wait: %s.", counts.Warning)
	}
	counts.Warning = ""
	return counts
}

type tenantImportCmd struct {
	File string `arg:"" help:"A table with the column tenant, and shell, store or both; - is standard input."`
	actFlags
	dialectFlag
}

func (*tenantImportCmd) Help() string {
	return `A file with a mistake changes nothing. Tenants that it does not list, and empty cells, keep what they have.

Examples:

  heatsink tenant import tenants.csv`
}

// importTimeout is ample for the largest directory.
const importTimeout = 30 * time.Minute

func (c *tenantImportCmd) Run(ctx context.Context, con *console) error {
	in, err := openInput(ctx, con, c.File, errors.New("interrupted"))
	if err != nil {
		return err
	}
	defer in.close()
	assignments, ignored, err := directory.ReadFile(in, c.Dialect)
	if err != nil {
		return in.blame(err)
	}
	if len(ignored) > 0 {
		con.notef("Columns that are not used: %.200s", strings.Join(ignored, ", "))
	}

	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	tenants := count(int64(len(assignments)), "tenant")
	stop := patiently(con, "Storing", tenants)
	counts, err := con.node.Assign(ctx, assignments...)
	stop()
	if refusedWith(err) == http.StatusUnprocessableEntity {
		return in.blame(err)
	}
	warnOfShells(con, counts)
	return con.done(err, counts, "Imported %s: %s added, %s changed, %s unchanged.", tenants,
		humanize.Comma(int64(counts.Added)), humanize.Comma(int64(counts.Changed)),
		humanize.Comma(int64(counts.Unchanged)))
}

type tenantShowCmd struct {
	Tenant string `arg:"" optional:"" help:"Show only this tenant."`
	serverFlags
}

func (*tenantShowCmd) Help() string {
	return "Examples:\n\n  heatsink tenant show\n  heatsink tenant show 42"
}

func (c *tenantShowCmd) Run(ctx context.Context, con *console) error {
	homes, err := con.node.Directory(ctx)
	if err != nil {
		return err
	}
	list := apiv1.Directory{Tenants: []apiv1.Tenant{}}
	var rows [][]string
	for tenant, home := range homes.All() {
		if c.Tenant == "" || tenant == strings.TrimSpace(c.Tenant) {
			list.Tenants = append(list.Tenants, apiv1.Tenant{Tenant: tenant, Shell: home.Shell, Store: home.Store})
			rows = append(rows, []string{tenant, cmp.Or(home.Shell, "-"), cmp.Or(home.Store, "-")})
		}
	}
	switch {
	case len(rows) == 0 && c.Tenant != "":
		return fmt.Errorf("the tenant %q is not in the directory", c.Tenant)
	case con.asJSON:
		return con.json(list)
	}
	const empty = "The directory is empty; tenant assign and tenant import fill it."
	return con.list([]string{"TENANT", "SHELL", "STORE"}, rows, empty)
}
