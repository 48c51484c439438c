package socket

import "golang.org/x/sys/unix"

func unacknowledged(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }
