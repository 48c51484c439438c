package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// Command describes a server to [Start].
type Command struct {
	Path string   // usually from [Binary]
	Args []string // without the program's name
	Env  []string // added to this process's environment
	Dir  string   // working directory; a temporary one by default

	// Ready is polled until it returns nil. Without it Start does not wait.
	Ready func() error
	// ReadyWithin is for servers that need longer than [Patience].
	ReadyWithin time.Duration
	// StopSignal ends the server at cleanup. The default is SIGKILL.
	StopSignal syscall.Signal
	// User, if set, is who the server runs as.
	User *syscall.Credential
}

// Process is a running server. It is stopped when the test ends and, on Linux,
// when the test binary dies. If the test failed, the end of its output is logged.
//
// Call its methods from the test's goroutine.
type Process struct {
	t       T
	command Command
	logPath string

	cmd    *exec.Cmd
	exited chan struct{} // closed once cmd has been waited for
}

// Start runs a server and waits until it is ready.
func Start(t T, c Command) *Process {
	t.Helper()
	dir := t.TempDir()
	c.Dir = cmp.Or(c.Dir, dir)
	p := &Process{t: t, command: c, logPath: filepath.Join(dir, "output.log")}
	t.Cleanup(func() {
		if p.cmd == nil {
			return
		}
		p.Stop(cmp.Or(c.StopSignal, syscall.SIGKILL))
		if t.Failed() {
			const tail = 3000
			out := p.Output()
			t.Logf("output of %s:\n%s", p.cmd, out[max(0, len(out)-tail):])
		}
	})
	p.start()
	return p
}

func (p *Process) start() {
	p.t.Helper()
	c := p.command
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(p.t, err)
	defer log.Close()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), c.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.User}
	dieWithParent(cmd.SysProcAttr)

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The kernel's idea of the parent is the thread that forked, so keep it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the status is in cmd.ProcessState
		}
	}()
	must(p.t, <-started)
	p.cmd, p.exited = cmd, exited

	if c.Ready == nil {
		return
	}
	if err := poll(cmp.Or(c.ReadyWithin, Patience), exited, c.Ready); err != nil {
		if !p.Running() {
			p.t.Fatalf("%s ended before it was ready: %v", c.Path, cmd.ProcessState)
		}
		p.t.Fatalf("%s is not ready: %v", c.Path, err)
	}
}

// PID returns the process's id, which changes with each [Process.Restart].
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Output returns all that the server has written to stdout and stderr.
func (p *Process) Output() string {
	p.t.Helper()
	out, err := os.ReadFile(p.logPath)
	must(p.t, err)
	return string(out)
}

// Signal sends sig to the server and to the children in its process group.
func (p *Process) Signal(sig syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), sig) // fails only if it has just exited
	}
}

// Freeze suspends the server with its sockets open.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Eventually(p.t, p.command.Path+" to freeze", func() error { return checkFrozen(p.PID()) })
}

// Resume undoes [Process.Freeze].
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill ends the server as a crash would.
func (p *Process) Kill() { p.Stop(syscall.SIGKILL) }

// Stop sends sig and returns the exit status, or -1 if a signal ended the
// server. One that is still there after [Patience] is killed.
func (p *Process) Stop(sig syscall.Signal) int {
	p.Signal(sig)
	p.Resume()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
	return p.cmd.ProcessState.ExitCode()
}

// Restart kills the server if it is running, starts it again with the same
// arguments and directory, and waits until it is ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.start()
}
