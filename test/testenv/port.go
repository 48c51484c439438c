package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that kernels give to outgoing connections and
// to listeners on port 0, so nothing takes one by chance.
const (
	firstPort = 20000
	portCount = 12000
)

// Port reserves a free loopback TCP port until the test ends, also while no
// server listens on it.
//
// The reservation is a UDP socket of the same number: other test binaries see
// it, it does not hinder the server, and it cannot outlive this process.
func Port(t T) int {
	t.Helper()
	var err error
	for range 1000 {
		port := firstPort + rand.N(portCount)
		var claim net.PacketConn
		claim, err = net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		var probe net.Listener
		probe, err = net.Listen("tcp", loopback(port))
		if err != nil {
			_ = claim.Close()
			continue
		}
		_ = probe.Close()
		t.Cleanup(func() { _ = claim.Close() })
		return port
	}
	t.Fatalf("no free loopback port: %v", err)
	return 0
}

// Addr is [Port] as "127.0.0.1:port".
func Addr(t T) string {
	t.Helper()
	return loopback(Port(t))
}

// Listening returns a readiness check that passes once addr accepts connections.
func Listening(addr string) func() error {
	return func() error {
		conn, err := net.DialTimeout("tcp", addr, Patience)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Answering is a readiness check that a URL gives 200.
func Answering(url string) func() error {
	return func() error {
		_, err := httpGet(nil, url)
		return err
	}
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
