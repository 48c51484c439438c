package testenv

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// Reply is one RESP2 or RESP3 value.
type Reply struct {
	Kind  byte    // the type byte, such as '+', '$' or '%'
	Text  string  // the content of a scalar
	Elems []Reply // the content of an aggregate; a map alternates keys and values
	Null  bool
}

// IsError reports whether r is an error reply.
func (r Reply) IsError() bool { return r.Kind == '-' || r.Kind == '!' }

// String gives a short form to compare against: OK, 12, (nil), [a b],
// (error) ERR text.
func (r Reply) String() string {
	switch {
	case r.Null:
		return "(nil)"
	case r.IsError():
		return "(error) " + r.Text
	case r.Elems != nil:
		return fmt.Sprint(r.Elems)
	}
	return r.Text
}

// Field returns the value for name in a map or in a flat list of pairs, or in
// "name:value" lines such as INFO's. It is empty if there is none.
func (r Reply) Field(name string) string {
	for i := 0; i+1 < len(r.Elems); i += 2 {
		if r.Elems[i].Text == name {
			return r.Elems[i+1].String()
		}
	}
	for line := range strings.Lines(r.Text) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// RedisConn is the plainest Redis client: it sends nothing but what it is told
// to, never retries, and shares no code with the proxy that it is used to judge.
// One goroutine may send while another receives.
type RedisConn struct {
	net.Conn
	in *bufio.Reader
}

// NewRedisConn speaks RESP over conn.
func NewRedisConn(conn net.Conn) *RedisConn {
	return &RedisConn{Conn: conn, in: bufio.NewReader(conn)}
}

// DialRedis connects to addr until the test ends.
func DialRedis(t T, addr string) *RedisConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, Patience)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return NewRedisConn(conn)
}

// AppendCommand appends a command in its wire form.
func AppendCommand(b []byte, args ...string) []byte {
	b = fmt.Appendf(b, "*%d\r\n", len(args))
	for _, arg := range args {
		b = fmt.Appendf(b, "$%d\r\n%s\r\n", len(arg), arg)
	}
	return b
}

// Send writes commands in one write.
func (c *RedisConn) Send(commands ...[]string) error {
	var b []byte
	for _, args := range commands {
		b = AppendCommand(b, args...)
	}
	if err := c.SetWriteDeadline(time.Now().Add(Patience)); err != nil {
		return err
	}
	_, err := c.Write(b)
	return err
}

// Receive reads the next reply or push. An error reply is not a Go error.
func (c *RedisConn) Receive() (Reply, error) {
	if err := c.SetReadDeadline(time.Now().Add(Patience)); err != nil {
		return Reply{}, err
	}
	return c.read()
}

// Do sends one command and reads one reply.
func (c *RedisConn) Do(args ...string) (Reply, error) {
	if err := c.Send(args); err != nil {
		return Reply{}, err
	}
	return c.Receive()
}

func (c *RedisConn) read() (Reply, error) {
	line, err := c.in.ReadString('\n')
	if err != nil {
		return Reply{}, err
	}
	if len(line) < 3 || !strings.HasSuffix(line, "\r\n") {
		return Reply{}, fmt.Errorf("malformed reply %q", line)
	}
	r, text := Reply{Kind: line[0]}, line[1:len(line)-2]
	if strings.IndexByte("+-:,#(_", r.Kind) >= 0 {
		r.Text, r.Null = text, r.Kind == '_'
		return r, nil
	}
	n, err := strconv.Atoi(text)
	switch {
	case err != nil || strings.IndexByte("$=!*~>%|", r.Kind) < 0:
		return r, fmt.Errorf("malformed reply %q", line)
	case n < 0:
		r.Null = true
		return r, nil
	case r.Kind == '$' || r.Kind == '=' || r.Kind == '!':
		body := make([]byte, n+2)
		_, err = io.ReadFull(c.in, body)
		if err == nil && string(body[n:]) != "\r\n" {
			err = fmt.Errorf("a bulk of %d bytes ends in %q", n, body[n:])
		}
		r.Text = string(body[:n])
		return r, err
	case r.Kind == '%':
		n *= 2
	case r.Kind == '|':
		n = 2*n + 1 // the attributes, then the value that they describe
	}
	r.Elems = make([]Reply, n)
	for i := range r.Elems {
		r.Elems[i], err = c.read()
		if err != nil {
			return r, err
		}
	}
	return r, nil
}
