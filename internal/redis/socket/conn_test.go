package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// A port accepts its own clients.
type port struct {
	Listener
	t    *testing.T
	addr net.Addr
}

// eachPort runs a test on every kind of Listener.
func eachPort(t *testing.T, test func(*testing.T, port)) {
	for _, kind := range []string{"tcp", "unix", "portable"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			network, addr := "tcp", "127.0.0.1:0"
			if kind == "unix" {
				dir, err := os.MkdirTemp("", "s") //nolint:usetesting // A test's name makes the path too long.
				check(t, err)
				defer os.RemoveAll(dir)
				network, addr = kind, filepath.Join(dir, "s")
			}
			ln, err := net.Listen(network, addr)
			check(t, err)
			if kind == "portable" {
				ln = struct{ net.Listener }{ln}
			}
			l, err := Adopt(ln)
			check(t, err)
			t.Cleanup(func() {
				check(t, l.Close())
				if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
					t.Errorf("a closed listener accepts with %v", err)
				}
				l.Wait()
			})
			test(t, port{l, t, ln.Addr()})
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p port) pair() (client net.Conn, server Conn) {
	client, err := net.Dial(p.addr.Network(), p.addr.String())
	check(p.t, err)
	server, err = p.Accept()
	check(p.t, err)
	check(p.t, client.SetDeadline(time.Now().Add(testenv.Patience)))
	p.t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

// readParked reads as a session does.
func readParked(c Conn, p []byte) (int, error) {
	woken := make(chan struct{})
	if c.Park(func() { close(woken) }) {
		<-woken
	}
	return c.Read(p)
}

// More clients than one batch send pieces of any size. A wake-up that is lost would stall one.
func TestEveryByteIsEchoed(t *testing.T) {
	eachPort(t, func(t *testing.T, p port) {
		var all sync.WaitGroup
		defer all.Wait()
		start := make(chan struct{})
		defer close(start)
		for seed := range uint64(150) {
			client, server := p.pair()
			all.Go(func() {
				defer server.Close()
				for buf, err := make([]byte, 1<<(seed%8+6)), error(nil); err == nil; {
					var n int
					n, err = readParked(server, buf)
					_, _ = server.Write(buf[:n])
				}
			})
			all.Go(func() {
				<-start
				defer client.Close()
				random := rand.New(rand.NewPCG(seed, 0))
				for range 20 {
					sent := bytes.Repeat([]byte{byte(random.Int())}, 1<<random.IntN(12)+random.IntN(2))
					got := make([]byte, len(sent))
					_, _ = client.Write(sent)
					if _, err := io.ReadFull(client, got); err != nil || !bytes.Equal(got, sent) {
						t.Errorf("client %d sent %d bytes, and got others: %v", seed, len(sent), err)
						return
					}
				}
			})
		}
	})
}

func TestTheEndIsSeenBehindTheLastBytes(t *testing.T) {
	eachPort(t, func(t *testing.T, p port) {
		client, server := p.pair()
		_, err := client.Write([]byte("last"))
		check(t, errors.Join(err, client.Close()))
		got, err := io.ReadAll(server)
		if string(got) != "last" || err != nil || !Ended(server) {
			t.Errorf("read %q, %v; ended: %v", got, err, Ended(server))
		}
	})
}

func TestAWaitEndsWithADeadlineOrAClose(t *testing.T) {
	eachPort(t, func(t *testing.T, p port) {
		client, server := p.pair()
		read := func(want error) {
			t.Helper()
			if _, err := readParked(server, make([]byte, 8)); !errors.Is(err, want) {
				t.Errorf("read ends with %v, want %v", err, want)
			}
		}
		check(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
		read(os.ErrDeadlineExceeded)
		check(t, server.SetReadDeadline(time.Time{}))
		_, err := client.Write([]byte("x"))
		check(t, err)
		read(nil)
		time.AfterFunc(time.Millisecond, func() { _ = server.Close() })
		read(net.ErrClosed)
	})
}

func TestAWriteWaitsForRoom(t *testing.T) {
	eachPort(t, func(t *testing.T, p port) {
		client, server := p.pair()
		full, got := make(chan struct{}), make(chan int64)
		server.OnFull(sync.OnceFunc(func() { close(full) }))
		go func() {
			<-full
			n, _ := io.Copy(io.Discard, client)
			got <- n
		}()
		const size = 32 << 20
		_, err := server.Write(make([]byte, size))
		check(t, errors.Join(err, server.CloseWrite()))
		if n := <-got; n != size {
			t.Errorf("%d bytes arrived", n)
		}

		_, server = p.pair()
		check(t, server.SetWriteDeadline(time.Now().Add(time.Millisecond)))
		if _, err := server.Write(make([]byte, size)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a write that nobody reads ends with %v", err)
		}
	})
}

func TestAddresses(t *testing.T) {
	eachPort(t, func(t *testing.T, p port) {
		client, server := p.pair()
		got := server.LocalAddr().String() + " " + server.RemoteAddr().String()
		if want := client.RemoteAddr().String() + " " + client.LocalAddr().String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
