package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// checkFrozen returns nil once every thread has obeyed SIGSTOP.
func checkFrozen(pid int) error {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		if err != nil {
			return err
		}
		if !strings.Contains(string(status), "State:\tT") {
			return errors.New("a thread is still running")
		}
	}
	return nil
}

// CPU returns the user and system time that the server has used.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	clock := int32(^p.PID()<<3 | 2) // what clock_getcpuclockid(3) computes
	var used unix.Timespec
	must(p.t, unix.ClockGettime(clock, &used))
	return time.Duration(used.Nano())
}

// Memory returns the server's resident memory in bytes.
func (p *Process) Memory() int64 {
	p.t.Helper()
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID()))
	must(p.t, err)
	var size, resident int64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(p.t, err)
	return resident * int64(os.Getpagesize())
}
