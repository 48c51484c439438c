package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/pebbletable"
)

// memory runs each load in a process of its own, whose peak is then the load's.
func (b *bench) memory() {
	self, err := os.Executable()
	b.check(err)
	measure := func(rows int) (perRow float64, peak int) {
		var times []time.Duration
		for range b.repeats {
			cmd := exec.Command(self, "-child", "-rows", strconv.Itoa(rows))
			cmd.Stderr = os.Stderr
			out, err := cmd.Output()
			b.check(err)
			var took time.Duration
			var kB int
			_, err = fmt.Sscan(string(out), &took, &kB)
			b.check(err)
			times, peak = append(times, took), max(peak, kB*1024/1e6)
		}
		perRow = median(times) / float64(rows) * 1e6
		fmt.Printf("         %d rows: %.2f µs a row, peak %d MB\n", rows, perRow, peak)
		return perRow, peak
	}
	fmt.Println("Large loads, on Pebble")
	small, _ := measure(1_000_000)
	large, peak := measure(10_000_000)
	target(peak < 512 && large/small <= 1.5, "10 million rows: %d MB (under 512), %.2f of a million's time a row (at most 1.5)", peak, large/small)
}

// loadAlone prints a load's nanoseconds and the process's peak resident kB, which needs Linux.
func (b *bench) loadAlone() {
	var err error
	b.db, err = pebbletable.Open(b.t.TempDir())
	b.check(err)
	t := b.create("loaded", table.Hash(regions))
	took := timed(func() { b.load(t, b.rows) })
	b.check(b.db.Close())
	status, err := os.ReadFile("/proc/self/status")
	b.check(err)
	fmt.Printf("%d %s\n", took, regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])
}
