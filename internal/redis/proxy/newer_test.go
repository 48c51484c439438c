package proxy_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// A newer stands before a real Redis, and gives it commands of later versions and of
// modules, which cannot be installed here, by rewriting them as ones that it has.
type newer struct {
	forbidsCommand bool
	// hasCell says that a module has been loaded, with the command CELL.PUT value key.
	hasCell atomic.Bool
}

func (n *newer) front(t *testing.T, redis *testenv.Redis) (url string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			running.Go(func() { n.serve(client, redis.Addr) })
		}
	})
	t.Cleanup(func() {
		_ = ln.Close()
		running.Wait()
	})
	return "redis://" + ln.Addr().String()
}

func (n *newer) serve(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	var copying sync.WaitGroup
	defer copying.Wait()
	defer server.Close()
	copying.Go(func() { _, _ = io.Copy(client, server) })

	fieldsets := map[string]string{}
	for in := testenv.NewRedisConn(client); ; {
		request, err := in.Receive()
		if err != nil {
			return
		}
		var args []string
		for _, arg := range request.Elems {
			args = append(args, arg.Text)
		}
		_, _ = server.Write(testenv.AppendCommand(nil, n.rewrite(args, fieldsets)...))
	}
}

func lua(expression string, args ...string) []string {
	return append([]string{"EVAL", "return " + expression, "0"}, args...)
}

// wide makes a cursor one that needs all 64 bits.
const wide = "92864224316379"

func (n *newer) rewrite(args []string, fieldsets map[string]string) []string {
	switch name := strings.ToUpper(strings.Join(args[:min(2, len(args))], " ")); {
	case n.forbidsCommand && args[0] == "COMMAND":
		return lua(`{err='NOPERM no'}`)
	case name == "COMMAND INFO" && args[2] == "CELL.PUT" && n.hasCell.Load():
		return lua(`{{'cell.put', 3, {'write', 'module', 'fast'}, 2, 2, 1}}`)
	case args[0] == "CELL.PUT" && n.hasCell.Load():
		return []string{"SET", args[2], args[1]}
	case name == "HIMPORT PREPARE", name == "SESSION.USE FIELD":
		fieldsets[args[2]] = args[3]
		return lua(`{ok='OK'}`)
	case name == "HIMPORT SET" && fieldsets[args[3]] == "":
		return lua(`{err='ERR no such fieldset'}`)
	case name == "HIMPORT SET":
		return []string{"HSET", args[2], fieldsets[args[3]], args[4]}
	}
	switch args[0] {
	case "JSON.SET":
		return []string{"SET", args[1], args[3]}
	case "JSON.MGET":
		if args[len(args)-1] == "$" {
			return append([]string{"MGET"}, args[1:len(args)-1]...)
		}
	case "MSETEX":
		return append([]string{"MSET"}, args[2:len(args)-2]...)
	case "DELEX", "DELIFEQ":
		return []string{"DEL", args[1]}
	case "HTTL", "HPTTL", "XDELEX", "ARGET", "VSIM", "BF.EXISTS":
		return []string{"EXISTS", args[1]}
	case "TS.READ":
		return []string{"BLPOP", args[1], "0"}
	case "SCAN":
		return lua(`(function(p) if p[1] ~= '0' then p[1] = string.format('`+wide+`%05d', p[1]) end return p end)`+
			`(redis.call('SCAN', tonumber(ARGV[1])))`, strings.TrimPrefix(args[1], wide))
	}
	return args
}

func TestNewerCommandsFindTheirShardWithoutCOMMAND(t *testing.T) {
	c := newRigBehind(t, 3, (&newer{forbidsCommand: true}).front).dial()
	for i := range 20 {
		each := strings.NewReplacer("KEY", "key"+strconv.Itoa(i))
		c.do(each.Replace("JSON.SET KEY $ 1; GET KEY; HTTL KEY FIELDS 1 f; XDELEX KEY IDS 1 0-1; ARGET KEY 0"),
			"OK; 1; 1; 1; 1")
		c.do(each.Replace("VSIM KEY ELE e; BF.EXISTS KEY e; DELEX KEY; MSETEX 1 KEY 2 EX 9; GET KEY; DELIFEQ KEY 2"),
			"1; 1; 1; OK; 2; 1")
	}
	c.do("MSETEX 3 a 1 b 2 c 3 EX 9; CMS.MERGE a 2 b c; JSON.MSET a $ 1 b $ 2 c $ 3",
		"(error) CROSSSLOT*; (error) CROSSSLOT*; (error) CROSSSLOT*")
}

func TestCommandsThatCannotBePlacedAreRefused(t *testing.T) {
	server := &newer{forbidsCommand: true}
	server.hasCell.Store(true)
	c := newRigBehind(t, 2, server.front).dial()
	const unknown = "(error) ERR unknown command 'CELL.PUT': heatsink cannot find its shard*"
	c.do("CELL.PUT 1 k; DBSIZE", unknown+"; 0")
	c.stepwise("MULTI; CELL.PUT 1 k; EXEC", "OK; "+unknown+"; (error) EXECABORT*")
	c.do("FT.SEARCH index *", "(error) ERR heatsink: 'ft.search' does not name all of its keys*")
	c.do("TS.MGET FILTER a=b", "(error) ERR heatsink: 'ts.mget' does not name all of its keys*")
	c.do("GET k OPTION", "(error) ERR wrong number of arguments for 'get' command")
}

func TestACommandIsLearnedWhenTheServerGainsIt(t *testing.T) {
	server := new(newer)
	c := newRigBehind(t, 3, server.front).dial()
	c.do("CELL.PUT 1 k", "(error) ERR unknown command 'CELL.PUT', with args beginning with: '1' 'k' ")
	server.hasCell.Store(true)
	for i := range 20 {
		c.do(fmt.Sprintf("CELL.PUT v k%d; GET k%[1]d", i), "OK; v")
	}
}

func TestJSONMGetGathersFromEveryShard(t *testing.T) {
	c := newRigBehind(t, 3, new(newer).front).dial()
	c.do("MSET a 1 b 2 c 3 d 4", "OK")
	c.do("JSON.MGET d a none c b a $; JSON.MGET b $", "[4 1 (nil) 3 2 1]; [2]")
}

func TestScanKeepsCursorsOf64Bits(t *testing.T) {
	r := newRigBehind(t, 2, new(newer).front)
	c := r.dial()
	var want, got []string
	for i := range 200 {
		want = append(want, "k"+strconv.Itoa(i))
		c.do("SET "+want[i]+" 1", "OK")
	}
	for cursor := "0"; ; {
		page, err := r.dial().Do("SCAN", cursor) // as a pool would
		if err != nil || page.IsError() {
			t.Fatal(page, err)
		}
		for _, key := range page.Elems[1].Elems {
			got = append(got, key.Text)
		}
		cursor = page.Elems[0].Text
		if _, err := strconv.ParseUint(cursor, 10, 53); err != nil {
			t.Fatalf("some clients cannot hold the cursor %s", cursor)
		}
		if cursor == "0" {
			break
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	got = slices.Compact(got)
	if !slices.Equal(got, want) {
		t.Errorf("the scan found %d of %d keys", len(got), len(want))
	}
	c.do("SCAN 2047", "(error) ERR invalid cursor: it has expired*")
}

func TestFieldsetsBelongToTheirClient(t *testing.T) {
	r := newRigBehind(t, 3, new(newer).front)
	ann, bob, eve := r.dial(), r.dial(), r.dial()
	ann.do("HIMPORT PREPARE u name", "OK")
	bob.do("HIMPORT PREPARE u email", "OK")
	for i := range 10 {
		ann.do(fmt.Sprintf("HIMPORT SET a%d u ann; HGETALL a%[1]d", i), "1; [name ann]")
		bob.do(fmt.Sprintf("HIMPORT SET b%d u bob; HGETALL b%[1]d", i), "1; [email bob]")
		eve.do(fmt.Sprintf("HIMPORT SET e%d u eve", i), "(error) ERR no such fieldset")
	}
	ann.do("RESET; HIMPORT SET a u ann", "RESET; (error) ERR no such fieldset")
}

func TestAnUnknownCommandKeepsItsStateOnOneShard(t *testing.T) {
	r := newRigBehind(t, 1, (&newer{forbidsCommand: true}).front)
	ann, eve := r.dial(), r.dial()
	ann.do("SESSION.USE FIELD u name", "OK")
	eve.do("HIMPORT SET e u eve", "(error) ERR no such fieldset")
	ann.do("HIMPORT SET a u ann", "1")
}

func TestABlockedSeriesReadHoldsUpNobody(t *testing.T) {
	r := newRigBehind(t, 1, new(newer).front)
	reader := r.dial()
	reader.send("TS.READ series $ BLOCK 0 1")
	r.awaitBlocked(1)
	r.dial().do("RPUSH series 7", "1")
	reader.expect("[series 7]")
}
