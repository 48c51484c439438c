package cli

import (
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/mattn/go-shellwords"

	"github.com/heatsink/heatsink/test/testenv"
)

// shellSamples returns the lines of a page's sh blocks.
func shellSamples(t *testing.T, page string) (lines []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		lines = append(lines, strings.Split(strings.ReplaceAll(block[1], "\\\n", ""), "\n")...)
	}
	return lines
}

func TestEveryExampleParses(t *testing.T) {
	t.Parallel()
	parser := func() *kong.Kong {
		return newParser(t.Context(), &console{out: io.Discard, err: io.Discard}, func(int) {})
	}
	var lines []string
	for _, page := range append(testenv.DocPages(t, "../.."), "../../README.md") {
		lines = append(lines, shellSamples(t, page)...)
	}
	var addHelp func(*kong.Node)
	addHelp = func(command *kong.Node) {
		if _, examples, ok := strings.Cut(command.Help+command.Detail, "Examples:"); ok {
			lines = append(lines, strings.Split(examples, "\n")...)
		}
		for _, child := range command.Children {
			addHelp(child)
		}
	}
	addHelp(parser().Model.Node)

	// The arguments end at the first of the shell's operators outside quotes.
	invocation := regexp.MustCompile(`(?:^\s*|\(|\| |\./cmd/)heatsink ((?:'[^']*'|"[^"]*"|[^'"|&;<>()#])*)`)
	parsed := 0
	for _, line := range lines {
		for _, match := range invocation.FindAllStringSubmatch(line, -1) {
			args, err := shellwords.Parse(match[1])
			if err == nil {
				_, err = parser().Parse(args)
			}
			if parsed++; err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
		}
	}
	if parsed < 100 {
		t.Errorf("found only %d examples", parsed)
	}
}

func TestTheReferenceListsEveryCommandAndNoOther(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../docs/reference/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	table := strings.Split(string(text), "\n\n")[2]
	var listed, known []string
	for _, name := range regexp.MustCompile("`([a-z ]+)`").FindAllStringSubmatch(table, -1) {
		listed = append(listed, name[1])
	}
	parser := newParser(t.Context(), &console{out: io.Discard, err: io.Discard}, func(int) {})
	for _, command := range parser.Model.Leaves(true) {
		known = append(known, command.Path())
	}
	slices.Sort(listed)
	slices.Sort(known)
	if !slices.Equal(listed, known) {
		t.Errorf("the page lists\n%q\nand the program has\n%q", listed, known)
	}
}

// Each page's commands run in order, in bash, against a node of their own.
func TestDocumentedCommandsRun(t *testing.T) {
	t.Parallel()
	// These lines name an ID, a worker or a server that only the reader has, or wait for an answer.
	notRun := regexp.MustCompile(`^make |^heatsink serve|^redis-cli|incidents k3|move \w+ k3|jobs find|jobs purge|reroute|cutover|/check/`)
	for page, want := range map[string]string{
		"guides/analyze":    "follow time",
		"guides/bulk":       "Oslo",
		"guides/deployment": "bypass",
		"guides/ids":        "machine",
		"guides/incidents":  "",
		"guides/jobs":       "Import*",
		"guides/moves":      "big",
		"guides/runbook":    "ReportJob",
		"guides/tables":     "Bergen",
		"guides/tenants":    "shard2",
		"guides/throttler":  "shard2",
		"reference/api":     "deploy-bot",
		"reference/cli":     "logouts must show at once",
	} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			testenv.Binary(t, "curl")
			node := startDocumentedNode(t)
			script := "printf 'tenant,store\\n43,shard2\\n' > tenants.csv\n"
			for _, line := range shellSamples(t, "../../docs/"+page+".md") {
				if !notRun.MatchString(line) {
					script += line + "\n"
				}
			}
			script = regexp.MustCompile(`(http://)?(localhost|127\.0\.0\.1):8087`).ReplaceAllLiteralString(script, node.URL)
			bash := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
			bash.Dir, bash.Env = t.TempDir(), append(os.Environ(), "HEATSINK_SERVER="+node.URL, "GORACE=atexit_sleep_ms=0")
			bash.Env = append(bash.Env, "HEATSINK_ID_STATE="+bash.Dir, "HEATSINK_ID_SHARED="+bash.Dir)
			if out, err := bash.CombinedOutput(); err != nil || len(out) == 0 || !strings.Contains(string(out), want) {
				t.Errorf("%v; want %q from\n%s\nwhich printed\n%s", err, want, script, out)
			}
		})
	}
}

// startDocumentedNode starts a node with the shards, store, tenant and job that the pages speak of.
func startDocumentedNode(t *testing.T) *testenv.Node {
	jobs := testenv.StartRedis(t)
	jobs.Do("SADD", "queues", "default")
	jobs.Do("LPUSH", "queue:default", `{"class":"ReportJob","args":[42],"queue":"default","jid":"b539c1d0a2f4e6778899aabb"}`)
	redis := testenv.Shards(testenv.StartRedis(t).URL())
	redis["dedicated"] = testenv.Settings{"big": testenv.StartRedis(t).URL()}
	node := testenv.StartNode(t, "heatsink", testenv.Settings{
		"redis":   redis,
		"tenants": testenv.Settings{"key": "t:<tenant>:*"},
		"jobs":    testenv.Settings{"redis": jobs.URL(), "tenant": testenv.Settings{"default": "args.0"}},
		"stores": testenv.Settings{"shard2": testenv.Settings{
			"primary": jobs.URL(), "signals": testenv.Settings{"clients": testenv.Settings{"query": "connected_clients", "max": 500}},
		}},
	})
	if reply, err := testenv.DialRedis(t, node.Addr).Do("SET", "t:acme:cart", "3"); err != nil || reply.IsError() {
		t.Fatal(reply, err)
	}
	return node
}

func TestEveryCommandWithAServerGetsAClient(t *testing.T) {
	parser := newParser(t.Context(), &console{out: io.Discard, err: io.Discard}, func(int) {})
	for _, cmd := range parser.Model.Leaves(false) {
		_, hasServer := cmd.Target.Type().FieldByName("Server")
		if _, ok := reflect.TypeAssert[remote](cmd.Target); ok != hasServer && cmd.Path() != "id new" {
			t.Errorf("%s: has --server is %v, but gets a client is %v", cmd.Path(), hasServer, ok)
		}
	}
}
