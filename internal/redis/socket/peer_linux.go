package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

// Silence returns how long the peer's kernel has sent nothing, not even an
// acknowledgement. full means that the peer has no room for what we have to send.
// It is then asked ever more rarely, so its silence proves nothing.
//
// TCP_USER_TIMEOUT cannot tell the two apart, and would end a connection to a
// process that is only slow to read. Any goroutine may call Silence.
func (c *Socket) Silence() (d time.Duration, full bool) {
	_ = c.raw.Control(func(fd uintptr) { // A closed socket is not waited for.
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			d = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
			full = info.Snd_wnd < info.Snd_mss
		}
	})
	return d, full
}

// pollEnd is reported once the peer has sent its last byte, read or not.
const pollEnd = unix.POLLRDHUP
