package human

import (
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Wait words how long a load's oldest queued job has waited.
func Wait(l apiv1.JobLoad) string {
	if l.Backlog == 0 {
		return "-"
	}
	return Duration(time.Duration(l.WaitSeconds * float64(time.Second)))
}
