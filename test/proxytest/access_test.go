package proxytest

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestClientsSignInAsTheyDidBefore(t *testing.T) {
	t.Parallel()
	const password = "own-secret"
	onEveryBackend(t, func(t *testing.T, b backend) {
		n := startNode(t, b.settings)
		owner, stranger := n.dial(), n.dial()
		owner.send("HELLO 3 AUTH default "+password, "SET {a}k v")
		owner.expect("[server *", "OK")
		owner.warm(b.home(2), "GET {a}k", "v")

		// The password in the node's URL is not lent to clients.
		for _, command := range []string{"GET {a}k", "MGET {a}k", "INCR {a}n", "PING", "INFO", "MULTI", "SUBSCRIBE x", "HELLO 3", "DBSIZE"} {
			stranger.want(command, "(error) NOAUTH*")
		}
		stranger.send("AUTH wrong-secret", "GET {a}k", "HELLO 3 AUTH default wrong-secret", "GET {a}k", "AUTH "+password, "GET {a}k")
		stranger.expect("(error) WRONGPASS*", "(error) NOAUTH*", "(error) WRONGPASS*", "(error) NOAUTH*", "OK", "v")
		stranger.send("RESET", "GET {a}k")
		stranger.expect("RESET", "(error) NOAUTH*")

		if shown := n.Output() + n.Get("/metrics") + n.Get("/v1/top"); strings.Contains(shown, "-secret") {
			t.Errorf("a password shows in\n%s", shown)
		}
	}, testenv.RedisOptions{Password: password})
}

func TestACLHoldsOnCachedKeys(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, shortLived)
	signIn := func(user string, rules ...string) *client {
		redis.Do(append([]string{"ACL", "SETUSER", user, "on", ">pw"}, rules...)...)
		c := n.dial()
		c.want("AUTH "+user+" pw", "OK")
		return c
	}
	// refused checks that c, once max_stale has passed, gets an error or is hung up on.
	refused := func(c *client, why string) {
		t.Helper()
		time.Sleep(maxStale)
		if reply, err := c.Do("GET", "k"); err == nil && !reply.IsError() {
			t.Errorf("%s, the user still reads %v", why, reply)
		}
	}
	admin := n.dial()
	admin.want("MSET k v n 0", "OK")
	admin.warm(redis, "GET k", "v")

	outsider := signIn("outsider", "~other:*", "+@all")
	outsider.want("GET k", "(error) NOPERM*")
	outsider.want("MGET other:1 k", "(error) NOPERM*")

	// Neither caching nor combining may need, or grant, more than the user's own commands.
	narrow := signIn("narrow", "~*", "+get", "+incr")
	for range 5 {
		narrow.want("GET k", "v")
		narrow.want("MGET k", "(error) NOPERM*")
	}
	narrow.send("INCR n", "INCR n", "INCRBY n 5", "INCR n")
	narrow.expect("1", "2", "(error) NOPERM*", "3")
	bulk := signIn("bulk", "~*", "+@all", "-incr", "-get")
	bulk.send("INCRBY n 1", "INCR n", "INCRBY n 1", "MGET k", "MGET k", "GET k")
	bulk.expect("4", "(error) NOPERM*", "5", "[v]", "[v]", "(error) NOPERM*")

	changed := signIn("changed", "~*", "+@all")
	changed.warm(redis, "GET k", "v")
	redis.Do("ACL", "SETUSER", "changed", "resetkeys")
	refused(changed, "with the key taken away")

	deleted := signIn("deleted", "~*", "+@all")
	deleted.warm(redis, "GET k", "v")
	redis.Do("ACL", "DELUSER", "deleted")
	refused(deleted, "once deleted")

	signIn("rotated", "~*", "+@all").warm(redis, "GET k", "v")
	redis.Do("ACL", "SETUSER", "rotated", "resetpass", ">new")
	time.Sleep(maxStale)
	n.dial().want("AUTH rotated pw", "(error) WRONGPASS*")
}

func TestTLSOnEverySide(t *testing.T) {
	t.Parallel()
	inside, outside := testenv.NewCerts(t), testenv.NewCerts(t)
	onEveryBackend(t, func(t *testing.T, b backend) {
		n := startNode(t, b.settings, settings{"tls": settings{
			"listen": settings{"cert": outside.CertFile, "key": outside.KeyFile},
			"redis":  settings{"ca": inside.CAFile},
		}})
		secure := func() *client {
			return &client{testenv.NewRedisConn(tls.Client(n.dial().Conn, outside.ClientConfig())), t}
		}
		c, blocked := secure(), secure()
		c.want("MSET {a}k v {b}k w", "OK")
		c.warm(b.home(2), "GET {a}k", "v")
		blocked.send("BLPOP {a}q 0")
		awaitBlocked(t, b.primaries, "1")
		must(t, blocked.Close())
		awaitBlocked(t, b.primaries, "0")

		if reply, err := n.dial().Do("GET", "{a}k"); err == nil && !reply.IsError() {
			t.Errorf("without TLS: %v", reply)
		}
	}, testenv.RedisOptions{TLS: inside})
}
