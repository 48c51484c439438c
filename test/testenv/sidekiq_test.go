package testenv_test

import (
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestSidekiqRunsJobsAndKeepsAJournal(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	worker := testenv.StartSidekiq(t, testenv.SidekiqOptions{Redis: redis.URL(), ActiveJob: true, Concurrency: 1})
	if err := redis.Dial().Enqueue("default", testenv.SidekiqJob("default", "FailJob", 7, "fails", "missing")); err != nil {
		t.Fatal(err)
	}
	worker.Ruby(`ReportJob.perform_later(Account.new(7), "works")`)
	worker.Await("7", 1)
	if runs := worker.Runs("7"); !runs[0].Failed || runs[1].Class != "ReportJob" || runs[1].Label != "works" {
		t.Errorf("the journal has %+v", runs)
	}
}
