package cli

import (
	"context"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// tetherGrace is how long a command has between SIGTERM and SIGKILL.
const tetherGrace = 3 * time.Second

// runTethered runs a command, and sees that nothing it starts outlives it or this
// program. A copy that ran on as an orphan could overwrite rows after a later cutover.
func runTethered(ctx context.Context, argv, env []string, stdout, stderr io.Writer) error {
	// The warden leads the process group, and kills it when its input closes, as it does even if we are killed.
	warden := exec.Command("/bin/sh", "-c", "trap '' TERM HUP; read _; kill -s KILL 0")
	warden.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := warden.StdinPipe(); err != nil {
		return err
	}
	if err := warden.Start(); err != nil {
		return err
	}
	group := warden.Process.Pid
	defer func() {
		_ = syscall.Kill(-group, syscall.SIGKILL)
		_ = warden.Wait() // killed, as intended
	}()

	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = env, stdout, stderr, tetherGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error { return syscall.Kill(-group, syscall.SIGTERM) }
	return cmd.Run()
}
