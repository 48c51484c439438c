// Package jobrule turns job rules into interventions and the API's types, and back.
package jobrule

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/jobs"
)

// A job rule is stored as an intervention whose kind is its action. The target
// holds what makes two rules the same rule, and the params the rest:
//
//	limit     class=Report* tenant="Acme Ltd"    rate=10/s concurrency=2
//	postpone  all store=main

// noTenant is the word in a target for [jobs.Rule.NoTenant].
const noTenant = "no-tenant"

// Kinds returns the kinds of intervention that are job rules.
func Kinds() []string {
	return []string{
		string(jobs.Quarantine), string(jobs.Reroute), string(jobs.Postpone), string(jobs.Limit), string(jobs.Fair),
	}
}

// Request returns the intervention that puts a rule in force.
func Request(r jobs.Rule) apiv1.InterventionRequest {
	var terms []string
	if AnyClass(r.Class) {
		r.Class = ""
	}
	if r.All && r.Class+r.Tenant+r.Queue == "" {
		terms = append(terms, "all")
	}
	for _, term := range [][2]string{{"class", r.Class}, {"tenant", r.Tenant}, {"queue", r.Queue}, {"store", r.Store}} {
		name, value := term[0], term[1]
		if strings.ContainsFunc(value, func(c rune) bool { return c == ' ' || c == '"' || !unicode.IsPrint(c) }) {
			value = strconv.Quote(value)
		}
		if value != "" {
			terms = append(terms, name+"="+value)
		}
	}
	if r.NoTenant {
		terms = append(terms, noTenant)
	}
	params := map[string]string{}
	set := func(given bool, name, value string) {
		if given {
			params[name] = value
		}
	}
	set(r.Drop, "drop", "true")
	set(r.ToQueue != "", "to", r.ToQueue)
	set(r.Shell != "", "shell", r.Shell)
	set(r.Rate != 0, "rate", rateText(r.Rate))
	set(r.Concurrency != 0, "concurrency", strconv.Itoa(r.Concurrency))
	set(r.PerTenant, "per_tenant", "true")
	set(r.Adapt != "", "adapt", r.Adapt)
	return apiv1.InterventionRequest{Kind: string(r.Action), Target: strings.Join(terms, " "), Params: params}
}

// AnyClass reports whether a pattern is well formed and matches every class. A fair rule takes no other.
func AnyClass(pattern string) bool {
	return jobs.Rule{Action: jobs.Fair, Class: pattern, All: true}.Validate() == nil
}

// rateText writes a rate as people say it, unless that would change it.
func rateText(perSecond float64) string {
	var read config.Rate
	text := human.Rate(perSecond)
	if read.UnmarshalText([]byte(text)) == nil && math.Abs(float64(read)-perSecond) < 1e-9*perSecond {
		return text
	}
	return strconv.FormatFloat(perSecond, 'f', -1, 64) + "/s"
}

// Parse reads what Request wrote. It refuses what it does not know, since a
// rule of a later version would otherwise match more than was meant.
func Parse(kind, target string, params map[string]string) (jobs.Rule, error) {
	r := jobs.Rule{Action: jobs.Action(kind)}
	fields := map[string]*string{"class": &r.Class, "tenant": &r.Tenant, "queue": &r.Queue, "store": &r.Store}
	words := map[string]*bool{"all": &r.All, noTenant: &r.NoTenant}
	for rest := target; rest != ""; rest = strings.TrimLeft(rest, " ") {
		if word, after, _ := strings.Cut(rest, " "); words[word] != nil {
			*words[word], rest = true, after
			continue
		}
		name, text, _ := strings.Cut(rest, "=")
		value, after, ok := cutValue(text)
		if !ok || fields[name] == nil || *fields[name] != "" {
			return r, fmt.Errorf(`the target %.100q is not like: class=ReportJob tenant="Acme Ltd" queue=low`, target)
		}
		*fields[name], rest = value, after
	}
	for name, value := range params {
		if err := setParam(&r, name, value); err != nil {
			return r, fmt.Errorf("the param %.40q: %w", name, err)
		}
	}
	return r, r.Validate()
}

// cutValue takes a word, or a string in double quotes, off the front of a target.
func cutValue(text string) (value, rest string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		value, rest, _ = strings.Cut(text, " ")
		return value, rest, value != "" && !strings.ContainsAny(value, "\"\t\n\f\r")
	}
	quoted, _ := strconv.QuotedPrefix(text)
	value, _ = strconv.Unquote(quoted)
	rest = text[len(quoted):]
	return value, rest, value != "" && (rest == "" || rest[0] == ' ')
}

func setParam(r *jobs.Rule, name, value string) (err error) {
	switch name {
	case "drop":
		r.Drop, err = strconv.ParseBool(value)
	case "to":
		r.ToQueue = value
	case "shell":
		r.Shell = value
	case "rate":
		err = (*config.Rate)(&r.Rate).UnmarshalText([]byte(value))
	case "concurrency":
		r.Concurrency, err = strconv.Atoi(value)
	case "per_tenant":
		r.PerTenant, err = strconv.ParseBool(value)
	case "adapt":
		r.Adapt = value
	default:
		err = errors.New("is not one of drop, to, shell, rate, concurrency, adapt and per_tenant")
	}
	return err
}

// FromWire returns the rule that the API was given.
func FromWire(r apiv1.JobRule) jobs.Rule {
	return jobs.Rule{
		Action: jobs.Action(r.Action), Class: r.Class, Tenant: r.Tenant, Queue: r.Queue, All: r.All, Drop: r.Drop,
		NoTenant: r.NoTenant, ToQueue: r.ToQueue, Shell: r.Shell, Store: r.Store,
		Rate: r.Rate, Concurrency: r.Concurrency, PerTenant: r.PerTenant, Adapt: r.Adapt,
	}
}

// ToWire returns a rule as the API shows it.
func ToWire(r jobs.Rule) apiv1.JobRule {
	return apiv1.JobRule{
		Action: string(r.Action), Class: r.Class, Tenant: r.Tenant, Queue: r.Queue, All: r.All, Drop: r.Drop,
		NoTenant: r.NoTenant, ToQueue: r.ToQueue, Shell: r.Shell, Store: r.Store,
		Rate: r.Rate, Concurrency: r.Concurrency, PerTenant: r.PerTenant, Adapt: r.Adapt,
	}
}
