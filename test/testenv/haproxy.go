package testenv

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// HAProxy is a running HAProxy with one pool, and its statistics page at URL.
type HAProxy struct {
	*Process
	URL   string
	admin string
}

// StartHAProxy starts an HAProxy whose pool has these server lines, each the text
// after the word server: "db1 127.0.0.1:3306 check".
func StartHAProxy(t T, pool string, servers ...string) *HAProxy {
	t.Helper()
	path, stats := Binary(t, "haproxy"), Addr(t)
	h := &HAProxy{URL: "http://" + stats, admin: Addr(t)}
	config := fmt.Sprintf(`global
  maxconn 64
  stats socket ipv4@%s level admin
defaults
  timeout connect 10s
  timeout client 10s
  timeout server 10s
listen stats
  mode http
  bind %s
  stats enable
  stats uri /
backend %s
`, h.admin, stats, strings.Join(append([]string{pool}, servers...), "\n  server "))
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	must(t, os.WriteFile(file, []byte(config), 0o600))
	h.Process = Start(t, Command{Path: path, Args: []string{"-db", "-f", file}, Ready: Listening(stats)})
	return h
}

// Do runs a command of the runtime API, such as "disable server pool/db1".
func (h *HAProxy) Do(command string) string {
	h.t.Helper()
	conn, err := net.Dial("tcp", h.admin)
	must(h.t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, command+"\n")
	must(h.t, err)
	reply, err := io.ReadAll(conn)
	must(h.t, err)
	return string(reply)
}
