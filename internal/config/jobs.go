package config

// JobControl holds the top-level sections of job control.
type JobControl struct{}
