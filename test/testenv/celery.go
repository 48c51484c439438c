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
)

//go:embed celery/app.py
var celeryApp string

// CeleryOptions are the choices for [StartCelery].
type CeleryOptions struct {
	Redis       string   // a redis:// URL, of Redis or of a node
	Queues      []string // "celery" by default
	Concurrency int      // 4 by default
	Settings    Settings // Celery's, such as task_acks_late
	Setup       string   // Python to run after the app has loaded, such as more tasks
	Args        []string // more for `celery worker`
	Env         []string
	Journal     *Journal // a new one by default
}

// Celery is a running Celery worker. Its tasks write to the journal:
//
//	shop.record  tenant, label, seconds = 0    sleeps, and returns the label
//	shop.wait    tenant, label, path           runs until that file exists
//	shop.fail    tenant, label, path           fails, and is retried, until that file exists
//	shop.report  label, shop_id = tenant       does nothing
type Celery struct {
	*Process
	*Journal

	t           T
	python, dir string
	env         []string
}

// StartCelery starts a worker, and waits until it takes tasks.
func StartCelery(t T, o CeleryOptions) *Celery {
	t.Helper()
	c := &Celery{Journal: cmp.Or(o.Journal, NewJournal(t)), t: t, python: Python(t, "celery", "redis"), dir: t.TempDir()}
	settings, err := json.Marshal(o.Settings)
	must(t, err)
	ready, queues := filepath.Join(c.dir, "ready"), cmp.Or(strings.Join(o.Queues, ","), "celery")
	c.env = append([]string{
		"BROKER_URL=" + o.Redis, "CELERY_SETTINGS=" + string(settings), "JOURNAL=" + c.Path,
		"READY=" + ready, "QUEUES=" + queues, "C_FORCE_ROOT=1",
	}, o.Env...)
	must(t, os.WriteFile(filepath.Join(c.dir, "app.py"), []byte(celeryApp+o.Setup), 0o600))

	args := append([]string{
		"-m", "celery", "--app", "app", "worker", "--hostname", rand.Text() + "@test",
		"--queues", queues, "--concurrency", strconv.Itoa(cmp.Or(o.Concurrency, 4)),
	}, o.Args...)
	c.Process = Start(t, Command{Path: c.python, Args: args, Env: c.env, Dir: c.dir, Ready: func() error {
		return os.Remove(ready)
	}})
	return c
}

// Python returns an interpreter that has these modules: the one that HEATSINK_PYTHON
// names, or else Debian's, which need not be the first on PATH.
func Python(t T, modules ...string) string {
	t.Helper()
	path := cmp.Or(os.Getenv("HEATSINK_PYTHON"), "/usr/bin/python3")
	const check = "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
	if exec.Command(path, append([]string{"-c", check}, modules...)...).Run() != nil {
		Missing(t, "Python with "+strings.Join(modules, " and "))
	}
	return path
}

// Python runs code in another process that has loaded the worker's app, as a web
// server would, and returns what it prints.
func (c *Celery) Python(code string) string {
	c.t.Helper()
	cmd := exec.Command(c.python, "-c", "from app import *\n"+code)
	cmd.Dir, cmd.Env = c.dir, slices.Concat(os.Environ(), c.env)
	out, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		c.t.Fatalf("Python: %v\n%s%s", err, out, failure.Stderr)
	}
	must(c.t, err)
	return strings.TrimSpace(string(out))
}

// CeleryTask returns the message of a new task, for enqueuing faster than Python can.
func CeleryTask(queue, name string, args ...any) string {
	body, err := json.Marshal([]any{args, Settings{}, Settings{}})
	if err != nil {
		panic(err)
	}
	id := rand.Text()
	message, _ := json.Marshal(Settings{
		"body": body, "content-type": "application/json", "content-encoding": "utf-8",
		"headers": Settings{"lang": "py", "task": name, "id": id, "root_id": id, "retries": 0},
		"properties": Settings{
			"correlation_id": id, "body_encoding": "base64", "delivery_tag": rand.Text(), "priority": 0,
			"delivery_info": Settings{"exchange": "", "routing_key": queue},
		},
	})
	return string(message)
}

// Publish pushes messages on a list, as Celery's client does.
func (c *RedisConn) Publish(queue string, messages ...string) (err error) {
	for batch := range slices.Chunk(messages, 1000) {
		if err == nil {
			_, err = succeed(c.Do(append([]string{"LPUSH", queue}, batch...)...))
		}
	}
	return err
}
