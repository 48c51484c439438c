package server

import (
	"errors"

	"github.com/heatsink/heatsink/internal/redis/jobwire"
)

// useAsynq lets the engine give tasks back to asynq. urls has each shell's Redis, and under "" the jobs' own.
func useAsynq(*jobwire.Options, map[string]string) (closeAll func(), err error) {
	return nil, errors.New("jobs.system: this version cannot control asynq")
}
