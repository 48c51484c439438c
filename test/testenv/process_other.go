//go:build !linux

package testenv

import (
	"syscall"
	"time"
)

func dieWithParent(*syscall.SysProcAttr) {}

func checkFrozen(int) error { return nil }

// CPU skips the test: it needs Linux.
func (p *Process) CPU() time.Duration {
	p.t.Skipf("measuring a server's CPU time needs Linux")
	return 0
}

// Memory skips the test: it needs Linux.
func (p *Process) Memory() int64 {
	p.t.Skipf("measuring a server's memory needs Linux")
	return 0
}
