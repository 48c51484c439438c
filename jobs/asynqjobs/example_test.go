package asynqjobs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/hibiken/asynq"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/jobs/asynqjobs"
)

func ExampleMiddleware() {
	server := quarantining("42") // in production, `heatsink serve`
	defer server.Close()
	client, err := heatsink.NewClient(server.URL, heatsink.Options{})
	if err != nil {
		log.Print(err)
		return
	}

	mux := asynq.NewServeMux()
	mux.Use(asynqjobs.Middleware(client, asynqjobs.Options{
		Tenant: func(task *asynq.Task) string { return task.Headers()["tenant"] },
	}))
	mux.HandleFunc("report:build", func(_ context.Context, task *asynq.Task) error {
		fmt.Println("building a report for tenant", task.Headers()["tenant"])
		return nil
	})

	// In production, an asynq.Server calls the mux.
	for _, tenant := range []string{"7", "42"} {
		task := asynq.NewTaskWithHeaders("report:build", nil, map[string]string{"tenant": tenant})
		if err := mux.ProcessTask(context.Background(), task); errors.Is(err, asynqjobs.ErrHeld) {
			fmt.Println("holding a report for tenant", tenant)
		}
	}
	// Output:
	// building a report for tenant 7
	// holding a report for tenant 42
}

// A held task has not failed, so keep it out of error reports.
func ExampleErrHeld() {
	config := asynq.Config{ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, err error) {
		if !errors.Is(err, asynqjobs.ErrHeld) {
			fmt.Println(task.Type(), "failed:", err)
		}
	})}

	for _, err := range []error{asynqjobs.ErrHeld, errors.New("disk full")} {
		config.ErrorHandler.HandleError(context.Background(), asynq.NewTask("report:build", nil), err)
	}
	// Output: report:build failed: disk full
}

// quarantining stands in for a server with a rule against one tenant.
func quarantining(tenant string) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var offer heatsink.JobOffer
		verdict := heatsink.JobVerdict{Verdict: "run"}
		if json.NewDecoder(r.Body).Decode(&offer) == nil && offer.Tenant == tenant {
			verdict.Verdict = "held"
		}
		_ = json.NewEncoder(w).Encode(verdict)
	}))
}
