package jobengine

import (
	"strings"

	"github.com/heatsink/heatsink/jobs"
)

// ListName names the list that has a queue's jobs of one priority. A ListSystem and the
// engine's loops go by these names, and rules by the queue's. With no priority they are the same.
func ListName(queue, priority string) string {
	if priority == "" {
		return queue
	}
	return queue + "\x00" + priority
}

// SplitList undoes ListName.
func SplitList(name string) (queue, priority string) {
	queue, priority, _ = strings.Cut(name, "\x00")
	if priority == "" {
		return name, ""
	}
	return queue, priority
}

// inList returns a job as it is in a list, whatever its payload says.
func inList(j jobs.Job, name string) jobs.Job {
	j.Queue, j.Priority = SplitList(name)
	return j
}

func listOf(j jobs.Job) string { return ListName(j.Queue, j.Priority) }
