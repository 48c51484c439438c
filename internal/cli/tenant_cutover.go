package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/shard"
)

type tenantCutoverCmd struct {
	Tenant  string   `arg:"" help:"The tenant."`
	Command []string `arg:"" help:"After --, the command that copies its rows. It must leave the old ones in place."`

	Store        string        `required:"" placeholder:"NAME" help:"The store that is to hold its rows."`
	From         string        `placeholder:"NAME" help:"The store that holds them now, if the directory does not say."`
	Timeout      time.Duration `positive:"" default:"5m" help:"How long the command may take."`
	Wait         time.Duration `positive:"" default:"10s" help:"How long apps may take to end the tenant's writes."`
	Lease        time.Duration `default:"15s" help:"How long the hold outlives this program, if it is killed."`
	ForgetSilent bool          `help:"Go on without the apps that do not answer. Only if you know that they are gone: one that is not would lose writes."`
	actFlags
}

func (*tenantCutoverCmd) Help() string {
	return `It parks the tenant's jobs, holds its writes in every app that uses package shard, runs the command,
switches the directory and releases. If anything fails, the tenant stays where it was.

The command finds HEATSINK_TENANT, HEATSINK_FROM and HEATSINK_TO in its environment.

Examples:

  heatsink tenant cutover acme --store big -- ./copy-tenant.sh`
}

func (c *tenantCutoverCmd) Run(ctx context.Context, con *console) error {
	c.Tenant = strings.TrimSpace(c.Tenant)
	switch err := shard.CheckTenant(c.Tenant); {
	case err != nil:
		return usageError{err}
	case c.Lease < time.Second || c.Lease > 5*time.Minute:
		return usagef("--lease must be from 1s to 5m")
	}
	if _, err := exec.LookPath(c.Command[0]); err != nil {
		return err
	}
	// An interrupt must not hide a cutover that has begun.
	calm := context.WithoutCancel(ctx)
	req := heatsink.CutoverRequest{Tenant: c.Tenant, From: c.From, To: c.Store, LeaseSeconds: c.Lease.Seconds()}
	co, err := con.node.BeginCutover(calm, req)
	if err != nil {
		return err
	}
	run, start := cutoverRun{c, con, co}, time.Now()
	if err := run.copy(ctx); err != nil {
		return run.giveUp(calm, err)
	}
	if err := con.node.FinishCutover(calm, co.ID); err != nil {
		if err := run.inquire(calm, err); err != nil {
			return err
		}
	}
	return con.done(nil, co, "Tenant %s is in store %s; its writes were held for %s. Its old rows are still in %s.",
		co.Tenant, co.To, time.Since(start).Round(time.Millisecond), co.From)
}

// A cutoverRun drives one cutover that has begun.
type cutoverRun struct {
	*tenantCutoverCmd
	con *console
	co  heatsink.Cutover
}

// copy runs the command under the hold.
func (r cutoverRun) copy(ctx context.Context) error {
	held, err := r.awaitHold(ctx, r.ForgetSilent)
	if err != nil {
		return err
	}
	if held.Apps == 0 {
		r.con.notef("No app follows the directory through package shard, so no write is held.")
	} else {
		r.con.notef("The writes of %s are held in %s.", r.co.Tenant, count(int64(held.Apps), "app"))
	}
	r.con.notes("! %s", held.Notices)

	late := fmt.Errorf("the command did not end within --timeout %s", r.Timeout)
	limited, cancel := context.WithTimeoutCause(ctx, r.Timeout, late)
	defer cancel()
	copying, stop := context.WithCancelCause(limited)
	stopRenewing := async.Beside(copying, func(ctx context.Context) { stop(r.renew(ctx)) })
	out := r.con.out
	if r.con.asJSON {
		out = r.con.err
	}
	env := append(os.Environ(), "HEATSINK_TENANT="+r.co.Tenant, "HEATSINK_FROM="+r.co.From, "HEATSINK_TO="+r.co.To)
	err = runTethered(copying, r.Command, env, out, r.con.err)
	cause := context.Cause(copying)
	stopRenewing()
	switch {
	case cause != nil:
		return cause
	case err != nil:
		return fmt.Errorf("the command failed: %w", err)
	}
	_, err = r.awaitHold(ctx, false) // for apps that started meanwhile
	return err
}

// awaitHold returns once every app holds the tenant's writes.
func (r cutoverRun) awaitHold(ctx context.Context, forget bool) (heatsink.CutoverStatus, error) {
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		late := time.Since(start) > r.Wait
		status, err := r.con.node.RenewCutover(ctx, r.co.ID, late && forget)
		switch {
		case ctx.Err() != nil:
			return status, context.Cause(ctx)
		case err != nil || status.Held:
			return status, err
		case late && len(status.Writing) > 0:
			return status, fmt.Errorf("after --wait %s, writes are still in flight in %s",
				r.Wait, someOf(status.Writing))
		case late && !forget:
			return status, fmt.Errorf("after --wait %s, there is no answer from %s\n"+
				"an app that is paused or cut off may still write; "+
				"if you know that these are gone, repeat with --forget-silent",
				r.Wait, someOf(status.Silent))
		case late:
			r.con.notef("Forgetting %s.", someOf(status.Silent))
		}
		time.Sleep(pause)
	}
}

func someOf(apps []string) string {
	const most = 20
	if len(apps) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(apps[:most], ", "), len(apps)-most)
	}
	return strings.Join(apps, ", ")
}

// renew keeps the lease until ctx ends, and returns early if it is lost.
func (r cutoverRun) renew(ctx context.Context) error {
	renewed := time.Now()
	for range clock.Ticks(ctx, r.Lease/5) {
		attempt, cancel := context.WithTimeout(ctx, r.Lease/2)
		_, err := r.con.node.RenewCutover(attempt, r.co.ID, false)
		cancel()
		if err == nil {
			renewed = time.Now()
		} else if refusedWith(err) != 0 || time.Since(renewed) > r.Lease {
			return fmt.Errorf("the hold was lost: %w", err)
		}
	}
	return nil
}

// refusedWith returns the status of a server's definite refusal, or 0 for any other outcome.
func refusedWith(err error) int {
	if refusal, ok := errors.AsType[*heatsink.Error](err); ok && refusal.Status < http.StatusInternalServerError {
		return refusal.Status
	}
	return 0
}

// giveUp releases the tenant, for which no switch has been made.
func (r cutoverRun) giveUp(ctx context.Context, cause error) error {
	err := r.con.node.AbortCutover(ctx, r.co.ID)
	if err != nil && refusedWith(err) != http.StatusNotFound {
		cause = fmt.Errorf("%w\nthe hold ends by itself within about %s, since it could not be released: %w",
			cause, r.Lease, err)
	}
	return fmt.Errorf("%w\ntenant %s stays in store %s", cause, r.co.Tenant, r.co.From)
}

// inquire finds out what came of a switch that gave an error. It returns nil if the switch was made.
func (r cutoverRun) inquire(ctx context.Context, cause error) error {
	if refusedWith(cause) != 0 {
		return r.giveUp(ctx, cause)
	}
	// Once the cutover is gone, a switch that is still on its way cannot commit.
	err := r.con.node.AbortCutover(ctx, r.co.ID)
	var homes *shard.Directory
	if err == nil || refusedWith(err) == http.StatusNotFound {
		homes, err = r.con.node.Directory(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe copy is whole, but it is not known whether the directory was switched; "+
			"either is safe, and `heatsink tenant show` will tell", cause)
	}
	if home, _ := homes.Lookup(r.co.Tenant); home.Store == r.co.To {
		return nil
	}
	return r.giveUp(ctx, cause)
}
