package human

import (
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
)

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
