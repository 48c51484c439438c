package server

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func jobsOn(redis *testenv.Redis) string {
	return fmt.Sprintf("redis: {shards: {a: %q}}\njobs: {system: sidekiq}", redis.URL())
}

func TestQuestionsAboutJobsEndWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	n := startTestNode(t, jobsOn(redis))
	redis.Freeze()
	defer redis.Resume()
	var asking sync.WaitGroup
	defer asking.Wait()
	for line, body := range map[string]string{
		"GET /v1/jobs/top": "", "GET /v1/jobs/held": "", "GET /v1/jobs/find?jid=1": "",
		"GET /v1/jobs/rules?matched=true": "", "POST /v1/jobs/rules/dry-run": `{"action": "quarantine", "class": "A"}`,
	} {
		asking.Go(func() { wantText(t, n.request(line, body).body, "503", "Redis does not answer") })
	}
}

func TestRulesHoldForTheFirstFetchAfterRedisReturns(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	first := startTestNode(t, jobsOn(redis))
	rule := heatsink.JobRule{Action: "quarantine", Class: "Bad"}
	if _, err := first.client().AddJobRule(t.Context(), rule, "", 0); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the rule to be copied", func() error {
		if redis.Do("HLEN", "heatsink:v1:rules").String() == "0" {
			return errors.New("it is not in Redis")
		}
		return nil
	})
	first.stop()
	good := testenv.SidekiqJob("default", "Good")
	redis.Do("LPUSH", "queue:default", testenv.SidekiqJob("default", "Bad"), good)
	redis.Do("SAVE")
	redis.Kill()

	worker := testenv.DialRedis(t, startTestNode(t, jobsOn(redis)).RedisAddr())
	redis.Restart()
	var fetched testenv.Reply
	testenv.Eventually(t, "a job", func() (err error) {
		fetched, err = worker.Do("BRPOP", "queue:default", "0")
		if fetched.IsError() {
			return errors.New(fetched.String())
		}
		return err
	})
	wantText(t, fetched.String(), good)
}

func TestAWaitingWorkerCanBeUnblocked(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, jobsOn(testenv.StartRedis(t)))
	worker, admin := testenv.DialRedis(t, n.RedisAddr()), testenv.DialRedis(t, n.RedisAddr())
	id, err := worker.Do("CLIENT", "ID")
	if err != nil {
		t.Fatal(err)
	}
	for how, want := range map[string]string{"TIMEOUT": "(nil)", "ERROR": "UNBLOCKED client unblocked"} {
		if err := worker.Send([]string{"BRPOP", "queue:default", "0"}); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the worker to be unblocked", func() error {
			reply, err := admin.Do("CLIENT", "UNBLOCK", id.String(), how)
			if reply.String() != "1" {
				return errors.Join(err, fmt.Errorf("the reply is %s", reply))
			}
			return nil
		})
		reply, err := worker.Receive()
		if err != nil {
			t.Fatal(err)
		}
		wantText(t, reply.String(), want)
	}
}
