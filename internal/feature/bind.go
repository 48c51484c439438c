package feature

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/redis/socket"
)

// bind listens on a TCP address or a Unix socket. It replaces a socket that a process has left behind.
func bind(ctx context.Context, addr config.Addr) (net.Listener, error) {
	path, mode := addr.Socket()
	if path == "" {
		return socket.ListenConfig().Listen(ctx, "tcp", string(addr))
	}
	if isDeadSocket(ctx, path) {
		_ = os.Remove(path) // If that fails, so does Listen.
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil || mode == 0 {
		return l, err
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func isDeadSocket(ctx context.Context, path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
