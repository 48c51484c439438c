//go:build !linux

package socket

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Silence is known only on Linux. Elsewhere keep-alives and retransmissions find a dead peer.
func (c *Socket) Silence() (d time.Duration, full bool) { return 0, false }

// ListenConfig makes listeners as package net does.
func ListenConfig() *net.ListenConfig { return new(net.ListenConfig) }

// pollEnd makes poll report POLLHUP once the peer has sent its last byte.
const pollEnd = unix.POLLHUP
