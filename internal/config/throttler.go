package config

// Throttler holds the throttler's top-level sections.
type Throttler struct{}
