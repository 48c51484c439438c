//go:build !linux

package socket

// unacknowledged cannot tell, which leaves a reset as the only sign of a reply that was lost.
func unacknowledged(int) (int, error) { return 0, nil }
