package server

import "context"

func newMachineIDs(context.Context, *node) (feature, error) { return feature{}, nil }
