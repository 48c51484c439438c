package human

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

// Target is what an intervention acts on, with its params as in the flags that set them.
func Target(iv apiv1.Intervention) string {
	parts := []string{subject(iv)}
	for _, name := range slices.Sorted(maps.Keys(iv.Params)) {
		parts = append(parts, name+"="+paramValue(name, iv.Params[name]))
	}
	return strings.Join(parts, " ")
}

// Terms is Target in words, as in "class=Report, at 10/s, for each tenant".
func Terms(iv apiv1.Intervention) string {
	parts := []string{subject(iv)}
	for _, name := range slices.Sorted(maps.Keys(iv.Params)) {
		if phrase := paramPhrase(name, iv.Params[name]); phrase != "" {
			parts = append(parts, phrase)
		}
	}
	return strings.Join(parts, ", ")
}

// Intervention names one for a sentence, as in "Undo the cap on acme, at 500/s?".
func Intervention(iv apiv1.Intervention) string {
	nouns := map[string]string{
		apiv1.KindExclude: "exclusion of", apiv1.KindDeny: "denial of", apiv1.KindSkipHost: "skipping of host",
		apiv1.KindBypass: "bypass of", "quarantine": "quarantine of", "reroute": "rerouting of",
		"postpone": "postponing of", "fair": "fair sharing of", apiv1.KindCancel: "cancelling of queries on",
		apiv1.KindBlock: "block of",
	}
	return "the " + cmp.Or(nouns[iv.Kind], iv.Kind+" on") + " " + Terms(iv)
}

func subject(iv apiv1.Intervention) string { return cmp.Or(iv.Target, "all keys") }

func paramValue(name, value string) string {
	var rate config.Rate
	if name == "rate" && rate.UnmarshalText([]byte(value)) == nil {
		return Rate(float64(rate))
	}
	return value
}

func paramPhrase(name, value string) string {
	switch name {
	case "rate":
		return "at " + paramValue(name, value)
	case "concurrency":
		return value + " at once"
	case "per_tenant":
		return "for each tenant"
	case "drop":
		return "discarding the jobs"
	case "to":
		return "to queue " + value
	case "shell":
		return "to shell " + value
	case "ratio":
		share, _ := strconv.ParseFloat(value, 64)
		return "for " + Roughly(100*share) + "% of its checks"
	case "adapt":
		return "adapting to store " + value
	case "store", "job", "tenant", "query", "idle", "loops", "all": // The target has these too.
		return ""
	}
	return strings.ReplaceAll(name, "_", " ") + " " + value
}

// Record is Intervention with its ID, its author and its end.
func Record(iv apiv1.Intervention) string {
	return fmt.Sprintf("%s (%s by %s, ends %s)", Intervention(iv), iv.ID, iv.Actor, Ends(iv))
}

// Replaces says what a new intervention replaces and what follows it, or "" if it replaces nothing.
func Replaces(iv apiv1.Intervention) string {
	if len(iv.Replaces) == 0 {
		return ""
	}
	text := "It replaces " + Record(iv.Replaces[0])
	outlasts := func(old apiv1.Intervention) bool { return old.ExpiresAt.IsZero() || old.ExpiresAt.After(iv.ExpiresAt) }
	switch i := slices.IndexFunc(iv.Replaces, outlasts); {
	case iv.ExpiresAt.IsZero() || i < 0:
		return text + "."
	case i == 0:
		return text + ", which returns when this one expires."
	default:
		return text + ". When this one expires, " + Record(iv.Replaces[i]) + " returns."
	}
}

// Excludes reports whether an exclusion's target covers a key. Both are as the API writes them.
func Excludes(target, key string) bool {
	patterns, _ := glob.Compile(glob.Readings(apiv1.UnescapeKey(target))...) // A malformed one matches nothing.
	return patterns.Match([]byte(apiv1.UnescapeKey(key)))
}

// PinOverruled says which of the interventions in force keeps a pin on a key from acting, or returns "".
func PinOverruled(key string, active []apiv1.Intervention) string {
	for _, iv := range active {
		switch {
		case iv.Kind == apiv1.KindBypass:
			return fmt.Sprintf("The bypass wins: nothing is cached until %s ends.", iv.ID)
		case iv.Kind == apiv1.KindExclude && Excludes(iv.Target, key):
			return fmt.Sprintf("The exclusion of %s wins: the key is left alone until %s ends.", iv.Target, iv.ID)
		}
	}
	return ""
}
