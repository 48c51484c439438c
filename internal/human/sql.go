package human

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// SQLWho names whose work something is, without its query.
func SQLWho(w apiv1.SQLWho) string {
	who := cmp.Or(w.Job, w.App)
	switch {
	case w.Tenant == "":
		return who
	case who == "":
		return "tenant " + w.Tenant
	}
	return who + " for tenant " + w.Tenant
}

// SQLState says what a session is doing, and for how long it has.
func SQLState(s apiv1.SQLSession) string { return s.State + " for " + Seconds(s.AgeSeconds) }

// Waits names what takes a tenth or more of a load, the most first.
func Waits(row apiv1.SQLRow) string {
	waits := slices.SortedFunc(maps.Keys(row.Waits), func(a, b string) int {
		return cmp.Or(cmp.Compare(row.Waits[b], row.Waits[a]), cmp.Compare(a, b))
	})
	return strings.Join(slices.DeleteFunc(waits, func(wait string) bool { return row.Waits[wait] < row.Load/10 }), ", ")
}

// Brief leaves out the middle of a long query, where its columns are listed.
func Brief(query string) string {
	const head, tail = 35, 65
	letters := []rune(query)
	if len(letters) <= head+tail+3 {
		return query
	}
	return string(letters[:head]) + " … " + string(letters[len(letters)-tail:])
}
