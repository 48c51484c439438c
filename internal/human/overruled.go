package human

import (
	"fmt"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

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
