package human

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Intervention names one in a sentence.
func Intervention(iv apiv1.Intervention) string {
	what := strings.TrimSuffix(iv.Kind+" "+Target(iv), " -")
	return fmt.Sprintf("%s (%s by %s, ends %s)", strings.TrimSpace(what), iv.ID, iv.Actor, Ends(iv))
}

// Replaces says what a new intervention replaces and what follows it, or "" if it replaces nothing.
func Replaces(iv apiv1.Intervention) string {
	if len(iv.Replaces) == 0 {
		return ""
	}
	text := "It replaces " + Intervention(iv.Replaces[0])
	outlasts := func(old apiv1.Intervention) bool { return old.ExpiresAt.IsZero() || old.ExpiresAt.After(iv.ExpiresAt) }
	switch i := slices.IndexFunc(iv.Replaces, outlasts); {
	case iv.ExpiresAt.IsZero() || i < 0:
		return text + "."
	case i == 0:
		return text + ", which returns when this one expires."
	default:
		return text + ". When this one expires, " + Intervention(iv.Replaces[i]) + " returns."
	}
}
