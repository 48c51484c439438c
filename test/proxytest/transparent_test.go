package proxytest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestFirstWordsOfClients(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, backend backend) {
		n := startNode(t, backend.settings)
		a, b := n.dial(), n.dial()

		if hello := a.do("HELLO 3"); hello.Kind != '%' || hello.Field("proto") != "3" {
			t.Errorf("HELLO 3: %c%v", hello.Kind, hello)
		}
		a.want("NOSUCH", "(error) ERR unknown command*")
		a.want("PING", "PONG")

		a.want("CLIENT SETNAME alice", "OK")
		a.do("CLIENT SETINFO LIB-NAME proof") // which Redis 7.0 does not know
		a.want("CLIENT GETNAME", "alice")
		b.want("CLIENT GETNAME", "(nil)")

		if info := b.do("INFO"); info.Field("redis_version") == "" || info.Field("loading") != "0" {
			t.Errorf("INFO: %v", info)
		}
		b.want("COMMAND", "[[*")
		b.want("SELECT 0", "OK")
		b.want("GET k", "(nil)")

		b.send("MULTI", "SADD s a", "SMEMBERS s", "EXEC")
		b.expect("OK", "QUEUED", "QUEUED", "[1 [a]]")
	})
}

// TestConversations holds each conversation in testdata with bare Redis and with
// a node, in both protocols, and compares the replies. Those under any/ run on
// every backend, and those under single/ where there is one primary. A line is
//
//	a COMMAND     client a sends COMMAND and reads one reply
//	a> COMMAND    it only sends; several commands are joined by " ; "
//	a<            it reads one reply
//	a. COMMAND    as the first, but only the types of the replies are compared
//	a!            it disconnects
//	blocked N     wait until N clients are blocked in Redis
func TestConversations(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		n, reference := startNode(t, b.settings), testenv.StartRedis(t)
		pattern := "testdata/*/*.txt"
		if b.sharded() {
			pattern = "testdata/any/*.txt"
		}
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no conversations: %v", err)
		}
		for _, path := range paths {
			script, err := os.ReadFile(path)
			must(t, err)
			for _, protocol := range []string{"2", "3"} {
				t.Run(filepath.Base(path)+"/RESP"+protocol, func(t *testing.T) {
					want := side{t: t, addr: reference.Addr, servers: []*testenv.Redis{reference}, protocol: protocol}
					got := side{t: t, addr: n.Addr, servers: b.primaries, protocol: protocol}
					for i, line := range strings.Split("setup FLUSHALL\n"+string(script), "\n") {
						if w, g := want.play(line), got.play(line); !reflect.DeepEqual(w, g) {
							t.Fatalf("%s:%d: %s\nRedis: %c%.300v\nproxy: %c%.300v", path, i, line, w.Kind, w, g.Kind, g)
						}
					}
				})
			}
		}
	})
}

// A side is one of the two parties that a conversation is held with.
type side struct {
	t        *testing.T
	addr     string
	servers  []*testenv.Redis
	protocol string
	clients  map[string]*client
}

func (s *side) play(line string) (reply testenv.Reply) {
	s.t.Helper()
	who, rest, _ := strings.Cut(line, " ")
	switch {
	case who == "" || who == "#":
	case who == "blocked":
		awaitBlocked(s.t, s.servers, rest)
	case strings.HasSuffix(who, ">"):
		s.client(who).send(strings.Split(rest, " ; ")...)
	case strings.HasSuffix(who, "<"):
		reply = s.client(who).receive()
	case strings.HasSuffix(who, "."):
		reply.Kind = s.client(who).do(rest).Kind
	case strings.HasSuffix(who, "!"):
		must(s.t, s.client(who).Close())
	default:
		reply = s.client(who).do(rest)
	}
	return reply
}

func (s *side) client(who string) *client {
	s.t.Helper()
	name := strings.TrimRight(who, "><.!")
	if s.clients == nil {
		s.clients = map[string]*client{}
	}
	if s.clients[name] == nil {
		s.clients[name] = dial(s.t, s.addr)
		s.clients[name].want("HELLO "+s.protocol, "[server *")
	}
	return s.clients[name]
}

func awaitBlocked(t *testing.T, servers []*testenv.Redis, want string) {
	t.Helper()
	await(t, want+" blocked clients", func() bool {
		total := 0
		for _, server := range servers {
			n, err := strconv.Atoi(server.Do("INFO", "clients").Field("blocked_clients"))
			must(t, err)
			total += n
		}
		return strconv.Itoa(total) == want
	})
}

func TestOddAndMalformedRequests(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	reference, bystander := testenv.StartRedis(t), n.dial()
	bystander.want("SET mine 1", "OK")
	link := regexp.MustCompile(`(?m)^(id=\d+ ).* cmd=set `).FindStringSubmatch(redis.Do("CLIENT", "LIST").Text)[1]

	// Each ends its connection, so that all that the server says can be compared.
	for _, request := range []string{
		"PING\r\nSET k \"a\\x41 b\"\nGET k\r\nECHO 'it\\'s'\r\nQUIT\r\nPING\r\n",
		"\r\n*0\r\n*-1\r\n   \r\nping\r\nQUIT\r\n",
		"GET\r\nGET a b\r\nCLIENT NOSUCH\r\nHELLO 4\r\nSELECT x\r\nSELECT 99\r\nAUTH x\r\nEXEC\r\nDISCARD\r\nQUIT\r\n",
		"CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nCLIENT REPLY ON\r\nGET n\r\nQUIT\r\n",
		"PING\r\n*1\r\n$-1\r\n",
		"SET k 1\r\n*2\r\n$3\r\nGET\r\n:1\r\n",
		"*x\r\n",
		"*2147483648\r\n",
		"*1\r\n$x\r\n",
		"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870913\r\n",
		"ECHO \"unbalanced\r\n",
		"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k posted\r\n",
		strings.Repeat("x", 70_000),
	} {
		if want, got := lastWords(t, reference.Addr, request), lastWords(t, n.Addr, request); got != want {
			t.Errorf("%.80q\nRedis: %q\nproxy: %q", request, want, got)
		}
		bystander.want("INCRBY mine 0", "1")
	}
	if !strings.Contains(redis.Do("CLIENT", "LIST").Text, link) {
		t.Errorf("the bystander's link was lost: %s", link)
	}
}

// lastWords sends bytes, and returns all that comes back until the server hangs up.
func lastWords(t *testing.T, addr, request string) string {
	t.Helper()
	c := dial(t, addr)
	c.want("PING", "PONG")            // also sets the deadlines
	_, _ = io.WriteString(c, request) // The server may hang up before the end.
	reply, err := io.ReadAll(c)
	if err != nil && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%.80q to %s: %q, then %v", request, addr, reply, err)
	}
	return string(reply)
}

func TestWaitCountsTheWritersOwnReplicas(t *testing.T) {
	t.Parallel()
	n, primary := startProxy(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	writer, other := n.dial(), n.dial()
	writer.want("SET k 0", "OK")
	writer.want("WAIT 1 0", "1")

	replica.Freeze()
	writer.want("SET k 1", "OK")
	writer.want("WAIT 1 300", "0")
	writer.send("INCR n", "WAIT 1 0")
	awaitBlocked(t, []*testenv.Redis{primary}, "1")
	other.want("SET other 1", "OK")
	other.want("GET k", "1")
	replica.Resume()
	writer.expect("1", "1")
	if got := replica.Do("GET", "n"); got.Text != "1" {
		t.Errorf("WAIT returned while the replica had %v", got)
	}
}

func TestCommandsOverSeveralShards(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{threeShards, onCluster} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := startBackend(t, kind)
			n := startNode(t, b.settings)
			c := n.dial()

			c.want("MSET {b}k 0 {c}k 1 {a}k 2", "OK")
			for i, tag := range tags {
				if got := b.home(i).Do("GET", tag+"k"); got.Text != strconv.Itoa(i) {
					t.Errorf("shard %d has %v for %sk", i, got, tag)
				}
			}
			for _, command := range []string{"RENAME {b}k {c}k", "MSETNX {b}x 1 {c}x 1", "SUNION {b}s {c}s", "BLPOP {b}l {c}l 0", "EVAL 'return 1' 2 {b}k {c}k"} {
				c.want(command, "(error) CROSSSLOT*")
			}
			c.send("MULTI", "SET {b}k changed", "SET {c}k changed", "EXEC")
			c.expect("OK", "QUEUED", "*", anError)
			c.want("MGET {b}k {c}k", "[0 1]")
			c.want("DEL {b}k {c}k {a}k {a}k", "3")

			checkLargeMGET(t, n)
			c.want("DBSIZE", "2000")
			seen := map[string]bool{}
			for cursor := "0"; ; {
				page := c.do("SCAN " + cursor + " COUNT 100 MATCH key:*")
				for _, key := range page.Elems[1].Elems {
					seen[key.Text] = true
				}
				if cursor = page.Elems[0].Text; cursor == "0" {
					break
				}
			}
			if len(seen) != 2000 {
				t.Errorf("SCAN found %d of 2000 keys", len(seen))
			}
		})
	}
}

// checkLargeMGET stores 2,000 keys and reads them with repeats and misses.
func checkLargeMGET(t *testing.T, n *node) {
	t.Helper()
	c, other, mset := n.dial(), n.dial(), "MSET"
	for i := range 2000 {
		mset += fmt.Sprintf(" key:%d %[1]d", i)
	}
	c.want(mset, "OK")
	for _, size := range []int{3000, 30_000} {
		mget, want := []string{"MGET"}, make([]string, size)
		for i := range want {
			id := i * 7919 % 2500
			if mget, want[i] = append(mget, fmt.Sprint("key:", id)), strconv.Itoa(id); id >= 2000 {
				want[i] = "(nil)"
			}
		}
		must(t, c.Send(mget))
		other.want("GET key:7", "7")
		c.expect(fmt.Sprint(want))
	}
}
