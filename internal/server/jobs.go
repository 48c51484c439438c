package server

import "context"

func newJobs(context.Context, *node) (feature, error) { return feature{}, nil }
