package testenv

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed sidekiq/app.rb
var sidekiqApp string

// SidekiqOptions are the choices for [StartSidekiq].
type SidekiqOptions struct {
	Redis       string   // a redis:// URL, of Redis or of a node
	Queues      []string // in strict order; "default" by default
	Concurrency int      // 4 by default
	ActiveJob   bool     // load ActiveJob and ReportJob, which slows the boot
	Setup       string   // Ruby to run after the app has loaded, such as more jobs
	Env         []string
	Journal     *Journal // a new one by default
}

// Sidekiq is a running Sidekiq process, or the program that HEATSINK_SIDEKIQ names.
// Each job's first argument is its tenant, and its second a label for the journal:
//
//	RecordJob  tenant, label, seconds = 0    sleeps
//	WaitJob    tenant, label, path           runs until that file exists
//	FailJob    tenant, label, path           fails, and is retried, until that file exists
//	SQLJob     tenant, label, url, sql...    runs statements in database app at a mysql:// URL
//	FloodJob   tenant, label                 enqueues two more of itself
//	ReportJob  Account.new(tenant), label, path = nil    an ActiveJob that fails like FailJob
type Sidekiq struct {
	*Process
	*Journal

	t   T
	app string
	env []string
}

// StartSidekiq starts a worker, and waits for its first heartbeat. SIGTERM makes
// it give back the jobs that have not ended within a second.
func StartSidekiq(t T, o SidekiqOptions) *Sidekiq {
	t.Helper()
	path, dir := Binary(t, "sidekiq"), t.TempDir()
	s := &Sidekiq{Journal: cmp.Or(o.Journal, NewJournal(t)), t: t, app: filepath.Join(dir, "app.rb")}
	beaten := filepath.Join(dir, "beaten")
	s.env = append([]string{"REDIS_URL=" + o.Redis, "JOURNAL=" + s.Path, "BEATEN=" + beaten, "ACTIVE_JOB=" + strconv.FormatBool(o.ActiveJob)}, o.Env...)
	must(t, os.WriteFile(s.app, []byte(sidekiqApp+o.Setup), 0o600))

	args := []string{"--require", s.app, "--environment", "production", "--timeout", "1", "--concurrency", strconv.Itoa(cmp.Or(o.Concurrency, 4))}
	for _, queue := range o.Queues {
		args = append(args, "--queue", queue)
	}
	s.Process = Start(t, Command{Path: path, Args: args, Env: s.env, Dir: dir, Ready: func() error { return os.Remove(beaten) }})
	return s
}

// Ruby runs code in another process that has loaded the worker's app, as a web
// server would, and returns what it prints.
func (s *Sidekiq) Ruby(code string) string {
	s.t.Helper()
	cmd := exec.Command(Binary(s.t, "ruby"), "-r", s.app, "-e", code)
	cmd.Env = slices.Concat(os.Environ(), s.env)
	out, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		s.t.Fatalf("Ruby: %v\n%s%s", err, out, failure.Stderr)
	}
	must(s.t, err)
	return strings.TrimSpace(string(out))
}

// SidekiqJob returns the payload of a new job, for enqueuing faster than Ruby can.
func SidekiqJob(queue, class string, args ...any) string {
	now := float64(time.Now().UnixMilli()) / 1000
	payload, err := json.Marshal(map[string]any{
		"class": class, "args": args, "queue": queue, "retry": true, "jid": rand.Text(), "created_at": now, "enqueued_at": now,
	})
	if err != nil {
		panic(err)
	}
	return string(payload)
}

// Enqueue pushes Sidekiq payloads as Sidekiq's client does.
func (c *RedisConn) Enqueue(queue string, payloads ...string) error {
	_, err := succeed(c.Do("SADD", "queues", queue))
	for batch := range slices.Chunk(payloads, 1000) {
		if err == nil {
			_, err = succeed(c.Do(append([]string{"LPUSH", "queue:" + queue}, batch...)...))
		}
	}
	return err
}
