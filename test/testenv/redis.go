package testenv

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
)

// RedisOptions are the choices for [StartRedis]. The zero value is a plain
// server that keeps nothing on disk.
type RedisOptions struct {
	Args      []string // more arguments, such as "--maxmemory", "10mb"
	Password  string   // for the default user
	ReplicaOf *Redis   // StartRedis waits for the first sync
	TLS       *Certs   // serve TLS only; clients need no certificate
}

// Redis is a running redis-server, or the program that HEATSINK_REDIS_SERVER names.
type Redis struct {
	*Process
	Addr string
	Port int

	t    T
	opts RedisOptions
}

// StartRedis starts a Redis. It takes at most one RedisOptions.
func StartRedis(t T, options ...RedisOptions) *Redis {
	t.Helper()
	opts := firstOptions(options)
	var args []string
	if primary := opts.ReplicaOf; primary != nil {
		args = []string{"--replicaof", "127.0.0.1", strconv.Itoa(primary.Port)}
	}
	r := startRedis(t, opts, args...)
	if opts.ReplicaOf != nil {
		r.AwaitSync()
	}
	return r
}

func firstOptions(options []RedisOptions) RedisOptions {
	if len(options) == 0 {
		return RedisOptions{}
	}
	return options[0]
}

// startRedis starts a server that holds data.
func startRedis(t T, opts RedisOptions, args ...string) *Redis {
	t.Helper()
	args = append(args, "--save", "", "--repl-diskless-sync-delay", "0")
	if opts.Password != "" {
		args = append(args, "--requirepass", opts.Password, "--masterauth", opts.Password)
	}
	return launchRedis(t, opts, args)
}

func launchRedis(t T, opts RedisOptions, args []string) *Redis {
	t.Helper()
	path := Binary(t, "redis-server")
	r := &Redis{Port: Port(t), t: t, opts: opts}
	r.Addr = loopback(r.Port)
	args = append(args, "--bind", "127.0.0.1")
	if c := opts.TLS; c != nil {
		args = append(args, "--port", "0", "--tls-port", strconv.Itoa(r.Port),
			"--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile, "--tls-ca-cert-file", c.CAFile,
			"--tls-auth-clients", "optional", "--tls-replication", "yes")
	} else {
		args = append(args, "--port", strconv.Itoa(r.Port))
	}
	r.Process = Start(t, Command{Path: path, Args: append(args, opts.Args...), Ready: func() error {
		_, err := r.Try("PING")
		return err
	}})
	return r
}

// URL returns the server's redis:// or rediss:// URL, with its password.
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.Addr}
	if r.opts.TLS != nil {
		u.Scheme = "rediss"
	}
	if r.opts.Password != "" {
		u.User = url.UserPassword("", r.opts.Password)
	}
	return u.String()
}

// Dial returns a signed-in connection that lasts until the test ends.
func (r *Redis) Dial() *RedisConn {
	r.t.Helper()
	conn, err := r.dial()
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *Redis) dial() (*RedisConn, error) {
	socket, err := net.DialTimeout("tcp", r.Addr, Patience)
	if err != nil {
		return nil, err
	}
	if r.opts.TLS != nil {
		socket = tls.Client(socket, r.opts.TLS.ClientConfig())
	}
	conn := NewRedisConn(socket)
	if r.opts.Password != "" {
		if _, err := succeed(conn.Do("AUTH", r.opts.Password)); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

// Try runs one command on a new connection. An error reply is also an error.
func (r *Redis) Try(args ...string) (Reply, error) {
	conn, err := r.dial()
	if err != nil {
		return Reply{}, err
	}
	defer conn.Close()
	return succeed(conn.Do(args...))
}

// Do is [Redis.Try] that fails the test on an error.
func (r *Redis) Do(args ...string) Reply {
	r.t.Helper()
	reply, err := r.Try(args...)
	if err != nil {
		r.t.Fatalf("%q on %s: %v", args, r.Addr, err)
	}
	return reply
}

// Calls returns how often the server has run a command, named in lower case.
func (r *Redis) Calls(command string) int {
	r.t.Helper()
	var calls int
	if stats := r.Do("INFO", "commandstats").Field("cmdstat_" + command); stats != "" {
		_, err := fmt.Sscanf(stats, "calls=%d", &calls)
		must(r.t, err)
	}
	return calls
}

// Processed returns how many commands of any kind the server has run.
func (r *Redis) Processed() int {
	r.t.Helper()
	n, err := strconv.Atoi(r.Do("INFO", "stats").Field("total_commands_processed"))
	must(r.t, err)
	return n
}

// AwaitSync waits until a replica has its primary's data and follows it.
func (r *Redis) AwaitSync() {
	r.t.Helper()
	r.await("master_link_status", "up", "INFO", "replication")
}

// pauseInSync holds a primary's writes, and waits until replica has every one
// that it acknowledged, so that any loss a test then sees is not Redis's.
func (r *Redis) pauseInSync(replica *Redis) {
	r.t.Helper()
	r.Do("CLIENT", "PAUSE", strconv.FormatInt(2*Patience.Milliseconds(), 10), "WRITE")
	Eventually(r.t, replica.Addr+" to catch up", func() error {
		want := r.Do("INFO", "replication").Field("master_repl_offset")
		if got := replica.Do("INFO", "replication").Field("slave_repl_offset"); got != want {
			return fmt.Errorf("it is at offset %s of %s", got, want)
		}
		return nil
	})
}

// await waits until a field in a command's reply has the wanted value.
func (r *Redis) await(field, want string, command ...string) {
	r.t.Helper()
	Eventually(r.t, r.Addr, func() error {
		reply, err := r.Try(command...)
		if got := reply.Field(field); err == nil && got != want {
			return fmt.Errorf("%s is %q, not %q", field, got, want)
		}
		return err
	})
}

func succeed(reply Reply, err error) (Reply, error) {
	if err == nil && reply.IsError() {
		err = errors.New(reply.Text)
	}
	return reply, err
}
