// Package asynqworker runs real asynq workers with Heatsink's middleware. Each is
// a process, so that a test can kill it: the test binary itself, whose TestMain
// must call [Main]. The package is apart from testenv because it imports a driver.
package asynqworker

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"time"

	"github.com/hibiken/asynq"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/jobs/asynqjobs"
	"github.com/heatsink/heatsink/test/testenv"
)

const variable = "HEATSINK_ASYNQ_WORKER"

// Options are the choices for [Start].
type Options struct {
	Redis   string // host and port
	Server  string // the node's URL
	Queues  []string
	Wait    bool
	Lease   time.Duration
	Journal *testenv.Journal
}

// Start starts a worker with four goroutines, and waits until asynq lists it. It
// takes tasks of any type, and goes by their headers:
//
//	tenant, label   for the rules and the journal
//	sleep           a duration to sleep for
//	wait            a file to wait for
//	need            a file without which the task fails
func Start(t testenv.T, o Options) *testenv.Process {
	t.Helper()
	self, err := os.Executable()
	options, failure := json.Marshal(o)
	err = errors.Join(err, failure)
	if err != nil {
		t.Fatalf("%v", err)
	}
	worker := testenv.Start(t, testenv.Command{Path: self, Env: []string{variable + "=" + string(options)}})
	inspector := asynq.NewInspector(asynq.RedisClientOpt{Addr: o.Redis})
	defer inspector.Close()
	testenv.Eventually(t, "an asynq worker", func() error {
		servers, err := inspector.Servers()
		for _, s := range servers {
			if s.PID == worker.PID() {
				return nil
			}
		}
		return errors.Join(err, errors.New("it has sent no heartbeat"))
	})
	return worker
}

// Main is the worker, if [Start] started this process. Otherwise it returns.
func Main() {
	if options := os.Getenv(variable); options != "" {
		if err := work(options); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

func work(options string) error {
	var o Options
	if err := json.Unmarshal([]byte(options), &o); err != nil {
		return err
	}
	client, err := heatsink.NewClient(o.Server, heatsink.Options{})
	if err != nil {
		return err
	}
	journal, err := os.OpenFile(o.Journal.Path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	queues := map[string]int{}
	for _, queue := range o.Queues {
		queues[queue] = 1
	}
	const often = 20 * time.Millisecond
	return asynq.NewServer(asynq.RedisClientOpt{Addr: o.Redis}, asynq.Config{
		Concurrency: 4, Queues: queues, LogLevel: asynq.ErrorLevel, TaskCheckInterval: often, DelayedTaskCheckInterval: 10 * often,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return time.Hour }, // until a test says so
	}).Run(asynqjobs.Middleware(client, asynqjobs.Options{
		Tenant: func(task *asynq.Task) string { return task.Headers()["tenant"] },
		Wait:   o.Wait, Lease: o.Lease, Timeout: testenv.Patience,
	})(recorded(journal)))
}

func recorded(journal *os.File) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		run := testenv.Run{Class: task.Type(), Tenant: task.Headers()["tenant"], Label: task.Headers()["label"], Start: time.Now()}
		run.JID, _ = asynq.GetTaskID(ctx)
		run.Queue, _ = asynq.GetQueueName(ctx)
		if err := json.NewEncoder(journal).Encode(run); err != nil {
			return err
		}
		err := perform(task.Headers())
		run.End, run.Failed = time.Now(), err != nil
		return errors.Join(err, json.NewEncoder(journal).Encode(run))
	}
}

func perform(headers map[string]string) error {
	if d, err := time.ParseDuration(headers["sleep"]); err == nil {
		time.Sleep(d)
	}
	for headers["wait"] != "" {
		if _, err := os.Stat(headers["wait"]); err == nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	if headers["need"] == "" {
		return nil
	}
	_, err := os.Stat(headers["need"])
	return err
}
