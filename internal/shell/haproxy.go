package shell

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	commandTimeout = 30 * time.Second
	maxReply       = 512 << 20
	// maxPayload keeps a command within HAProxy's buffer, which is 16 KB by default.
	maxPayload = 7 << 10
)

// HAProxy is the runtime API of an HAProxy, version 2.4 or later.
type HAProxy struct {
	// Socket is the path or HOST:PORT of a stats socket at level admin.
	Socket string
	// Map is the map's file, as HAProxy's configuration names it.
	Map string
	// Confirm, if set, can stop an update whose map turns out to be old. It is asked once HAProxy
	// has numbered the update, and HAProxy takes none after one with a higher number. So a
	// writer that stalls after Confirm cannot undo the work of one that knows more.
	Confirm func(context.Context) error
}

// Update makes the running HAProxy use m, and reports whether it used another.
// The map is replaced at one stroke, so no request finds a tenant missing.
func (h HAProxy) Update(ctx context.Context, m Map) (changed bool, err error) {
	if current, err := h.read(ctx); err != nil || slices.Equal(current, m) {
		return false, err
	}
	reply, err := h.do(ctx, "prepare map "+h.Map)
	version, ok := strings.CutPrefix(reply, "New version created: ")
	if err != nil {
		return false, err
	} else if !ok {
		return false, refusal("prepare map", reply)
	}
	if h.Confirm != nil {
		if err := h.Confirm(ctx); err != nil {
			return false, err
		}
	}
	target := " @" + version + " " + h.Map
	for len(m) > 0 {
		n := 0
		for size := 0; n < len(m) && size < maxPayload; n++ {
			size += len(m[n]) + 1
		}
		if err := h.order(ctx, "add map", target+" <<\n"+string(m[:n].Text())); err != nil {
			return false, err
		}
		m = m[n:]
	}
	err = h.order(ctx, "commit map", target)
	return err == nil, err
}

func (h HAProxy) read(ctx context.Context) (Map, error) {
	reply, err := h.do(ctx, "show map "+h.Map)
	var m Map
	for line := range strings.Lines(reply) {
		address, entry, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if !strings.HasPrefix(address, "0x") {
			return nil, refusal("show map "+h.Map, line)
		}
		m = append(m, entry)
	}
	slices.Sort(m)
	return m, err
}

// order runs a command that has no reply unless it fails.
func (h HAProxy) order(ctx context.Context, command, args string) error {
	reply, err := h.do(ctx, command+args)
	if err == nil && reply != "" {
		return refusal(command, reply)
	}
	return err
}

func (h HAProxy) do(ctx context.Context, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	network := "tcp"
	if strings.Contains(h.Socket, "/") {
		network = "unix"
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, h.Socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if _, err := io.WriteString(conn, command+"\n"); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(io.LimitReader(conn, maxReply))
	if err == nil && len(reply) == 0 { // Even success is an empty line.
		err = io.ErrUnexpectedEOF
	}
	return strings.TrimSpace(string(reply)), err
}

func refusal(command, reply string) error {
	return fmt.Errorf("%s: HAProxy says %.200q", command, strings.TrimSpace(reply))
}
