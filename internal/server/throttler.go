package server

import "context"

func newThrottler(context.Context, *node) (feature, error) { return feature{}, nil }
