package human

import "fmt"

// Cost prints an estimated share of a shard's time.
func Cost(share float64) string {
	switch {
	case share <= 0:
		return "-"
	case share < 0.001:
		return "<0.1%"
	case share < 0.0995:
		return fmt.Sprintf("~%.1f%%", 100*share)
	}
	return fmt.Sprintf("~%.0f%%", 100*share)
}
