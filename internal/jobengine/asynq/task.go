package asynq

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/hibiken/asynq"
)

const heldTaskVersion = 1

// A heldTask is the payload of a held job for asynq: all that it takes to enqueue
// the task again. The held-job format around it has its ID and queue.
type heldTask struct {
	Version int    `json:"version"`
	Type    string `json:"type"`
	// The task's payload is in Text if it is UTF-8, for whoever is on call to read.
	Text    string            `json:"text,omitempty"`
	Bytes   []byte            `json:"bytes,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// RetriesLeft stands for two numbers: asynq's client cannot set the count so far.
	RetriesLeft      int   `json:"retries_left"`
	TimeoutSeconds   int64 `json:"timeout_seconds,omitempty"`
	RetentionSeconds int64 `json:"retention_seconds,omitempty"`
	DeadlineUnix     int64 `json:"deadline_unix,omitempty"`
}

func encodeTask(info *asynq.TaskInfo) []byte {
	t := heldTask{
		Version: heldTaskVersion, Type: info.Type, Headers: info.Headers,
		RetriesLeft:    max(info.MaxRetry-info.Retried, 0),
		TimeoutSeconds: int64(info.Timeout / time.Second), RetentionSeconds: int64(info.Retention / time.Second),
	}
	if !info.Deadline.IsZero() {
		t.DeadlineUnix = info.Deadline.Unix()
	}
	if utf8.Valid(info.Payload) {
		t.Text = string(info.Payload)
	} else {
		t.Bytes = info.Payload
	}
	payload, _ := json.Marshal(t) // strings and integers cannot fail
	return payload
}

func decodeTask(payload []byte) (*asynq.Task, error) {
	var t heldTask
	if err := json.Unmarshal(payload, &t); err != nil {
		return nil, fmt.Errorf("a held task is damaged: %w", err)
	}
	if t.Version != heldTaskVersion {
		return nil, fmt.Errorf("a held task has format version %d, and this node knows only %d",
			t.Version, heldTaskVersion)
	}
	opts := []asynq.Option{
		asynq.MaxRetry(t.RetriesLeft),
		asynq.Timeout(time.Duration(t.TimeoutSeconds) * time.Second),
		asynq.Retention(time.Duration(t.RetentionSeconds) * time.Second),
	}
	if t.DeadlineUnix != 0 {
		opts = append(opts, asynq.Deadline(time.Unix(t.DeadlineUnix, 0)))
	}
	return asynq.NewTaskWithHeaders(t.Type, append(t.Bytes, t.Text...), t.Headers, opts...), nil
}
