package testenv

import "strconv"

// StartTwemproxy runs twemproxy with a configuration file, and waits until it listens at addr.
func StartTwemproxy(t T, file, addr string) *Process {
	t.Helper()
	return Start(t, Command{
		Path:  Binary(t, "nutcracker"),
		Args:  []string{"--conf-file", file, "--stats-addr", "127.0.0.1", "--stats-port", strconv.Itoa(Port(t))},
		Ready: Listening(addr),
	})
}
