package sqlwatch

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// advise says who is blocking or loading a store, and what would end it.
func advise(load []Row, now Second) []apiv1.SQLAdvice {
	const maxRoots = 3
	advice, roots := []apiv1.SQLAdvice{}, 0
	for _, h := range now.Hosts {
		for _, s := range h.Sessions {
			if s.Blocks > 0 && s.Age+s.TransactionAge >= time.Second/2 && roots < maxRoots {
				advice, roots = append(advice, adviseOnRoot(now, h, s)), roots+1
			}
		}
		if c := h.Connections; len(c.Holders) > 0 && c.Used*10 >= c.Allowed*9 {
			advice = append(advice, apiv1.SQLAdvice{Text: fmt.Sprintf(
				"%s has %d of its %d connections in use, and %s holds %d. Make that pool smaller, or run fewer of it.",
				h.Host, c.Used, c.Allowed, human.SQLWho(c.Holders[0].Wire()), c.Holders[0].Count)})
		}
	}
	if heaviest, found := adviseOnLoad(load, now); found {
		advice = append(advice, heaviest)
	} else if loops, found := adviseOnLoops(now); found {
		advice = append(advice, loops)
	}
	return advice
}

// adviseOnLoops names the job with the most loops. They may hold every worker, and yet be little load.
func adviseOnLoops(now Second) (a apiv1.SQLAdvice, found bool) {
	var top Who
	counts := map[Who]int{}
	for _, h := range now.Hosts {
		for _, s := range h.Sessions {
			if s.Loop < 2*time.Second || s.Protected != "" {
				continue
			}
			who := ByJobAndTenant(s.Who)
			counts[who]++
			if counts[who] > counts[top] {
				top = who
			}
		}
	}
	a.Text = fmt.Sprintf("%s runs one quick statement after another in %d sessions. If others suffer for it:",
		human.SQLWho(top.Wire()), counts[top])
	a.Commands = []string{limitCommand(top, now.Store)}
	if now.Store != "" {
		rule := Rule{Store: now.Store, Job: jobPattern(top.Job), Tenant: top.Tenant, Loops: true}
		a.Commands = append(a.Commands, rule.command())
	}
	return a, counts[top] >= 2
}

func limitCommand(w Who, store string) string {
	return "heatsink jobs rule limit" + human.Flags("class", jobPattern(w.Job), "tenant", w.Tenant) +
		cmp.Or(human.Flags("adapt", store), " --concurrency 1") + " --for 30m"
}

func adviseOnRoot(now Second, h Sample, s Session) apiv1.SQLAdvice {
	store, verb, session := now.Store, "blocks", fmt.Sprint(s.ID)
	if len(now.Hosts) > 1 { // On another host that number is someone else's.
		session += " on " + h.Host
	}
	if s.Guessed {
		verb = "probably blocks"
	}
	a := apiv1.SQLAdvice{Text: fmt.Sprintf("Session %s (%s), %s, %s %s.", session, human.SQLWho(s.Who.Wire()),
		human.SQLState(s.Wire(h.Host)), verb, human.Plural(int64(s.Blocks), "other"))}
	switch {
	case s.Protected != "":
		a.Text += " It is " + protectedAs(s) + ", so let it finish, or stop it with the tool that began it."
		return a
	case s.LargeWrite:
		a.Text += " It is a large write, and undoing it may cost more than letting it finish. If it must end:"
	case s.State == Idle, s.State == IdleInTransaction:
		a.Text += " Cancelling frees nothing, so end the session, which undoes any open transaction:"
	default:
		a.Text += " To cancel its statement:"
	}
	a.Commands = []string{stopSQL(h, s)}
	rule := Rule{Store: store, Job: jobPattern(s.Job), Tenant: s.Tenant, Idle: s.State == IdleInTransaction}
	if s.Job == "" && !rule.Idle {
		rule.Query = s.QueryID
	}
	if matches, spared := rule.Judge(s); store != "" && matches && spared == "" && rule.narrow() {
		a.Commands = append(a.Commands, rule.command())
	}
	return a
}

func stopSQL(h Sample, s Session) string {
	idle := s.State == Idle || s.State == IdleInTransaction
	switch {
	case h.Postgres && idle:
		return fmt.Sprintf("SELECT pg_terminate_backend(%d);", s.ID)
	case h.Postgres:
		return fmt.Sprintf("SELECT pg_cancel_backend(%d);", s.ID)
	case idle:
		return fmt.Sprintf("KILL CONNECTION %d;", s.ID)
	}
	return fmt.Sprintf("KILL QUERY %d;", s.ID)
}

// adviseOnLoad names whoever runs half or more of what is running, if that is a session's worth.
func adviseOnLoad(load []Row, now Second) (a apiv1.SQLAdvice, found bool) {
	var running []Row
	for _, row := range load {
		if row.Running > 0 && row.App != Others {
			running = append(running, Row{Who: row.Who, Load: row.Running, Protected: min(row.Protected, row.Running)})
		}
	}
	tagged := func(w Who) Who {
		if w.Job == "" {
			return w
		}
		return ByJobAndTenant(w)
	}
	anyTenant := func(w Who) Who { return tagged(Who{Job: w.Job, Query: w.Query, QueryID: w.QueryID}) }
	for _, by := range []Grouping{tagged, anyTenant} {
		rows := Mean([]Second{{Rows: running}}, by)
		if len(rows) > 0 && rows[0].Load >= max(0.9, Total(rows)/2) {
			return adviseOn(rows[0], Total(load), now, by), true
		}
	}
	return a, false
}

func adviseOn(top Row, total float64, now Second, by Grouping) apiv1.SQLAdvice {
	who := human.SQLWho(top.Wire())
	if top.Job == "" {
		who = strings.TrimSuffix("Query "+top.QueryID+" of "+who, " of ")
	}
	a := apiv1.SQLAdvice{Text: fmt.Sprintf("%s keeps %.1f sessions running, of a load of %.1f.", who, top.Load, total)}
	if top.Protected > top.Load/2 {
		a.Text += " It is a backup or maintenance, which no rule touches."
		return a
	}
	a.Text += " If others suffer for it:"
	if top.Job != "" {
		a.Commands = append(a.Commands, limitCommand(top.Who, now.Store))
	}
	rule := Rule{Store: now.Store, Job: jobPattern(top.Job), Tenant: top.Tenant, Query: top.QueryID}
	if rule.Store != "" && rule.narrow() {
		a.Commands = append(a.Commands, rule.command())
		return a
	}
	const maxCancels = 3
	cancels := 0
	for _, s := range now.Hosts[0].Sessions {
		if by(s.Who) == top.Who && s.State == Running && s.Age >= time.Second && s.Protected == "" && !s.LargeWrite {
			a.Commands, cancels = append(a.Commands, stopSQL(now.Hosts[0], s)), cancels+1
		}
		if cancels == maxCancels {
			break
		}
	}
	if len(a.Commands) == 0 {
		a.Text = strings.TrimSuffix(a.Text, ":") + ", run it less often, or see with EXPLAIN whether it lacks an index."
	}
	return a
}

// jobPattern returns the pattern that matches a session's job.
func jobPattern(job string) string {
	if abbreviated(job) {
		return job
	}
	return apiv1.ExactClass(job)
}

func (r Rule) command() string {
	kind := ""
	if r.Idle {
		kind = " --idle"
	} else if r.Loops {
		kind = " --loops"
	}
	flags := human.Flags("store", r.Store, "job", r.Job, "tenant", r.Tenant, "query", r.Query)
	return "heatsink sql rule cancel" + flags + kind + " --for 10m"
}
