package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// files runs "table load" and "analyze" on a CSV file, and on one a tenth its size.
func files(ctx context.Context, heatsink, dir string, most int) error {
	for _, rows := range []int{most / 10, most} {
		file, db := filepath.Join(dir, "rows.csv"), filepath.Join(dir, fmt.Sprint("db", rows))
		if err := writeRows(file, rows); err != nil {
			return err
		}
		if _, _, err := measure(ctx, heatsink, "table", "create", "t", "--salt", "hash:16", "--db", db); err != nil {
			return err
		}
		for _, args := range [][]string{{"table", "load", "t", file, "--key", "key", "--db", db}, {"analyze", file}} {
			took, peak, err := measure(ctx, heatsink, args...)
			if err != nil {
				return err
			}
			fmt.Printf("%-7s %8d rows of CSV: %5.1f s, %.2f µs a row, %d MB at most\n",
				args[0], rows, took.Seconds(), took.Seconds()*1e6/float64(rows), peak/1e6)
		}
	}
	fmt.Println("(target for the load: under 512 MB, and time a row within 1.5 of the smaller file's)")
	return nil
}

func writeRows(path string, rows int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	fmt.Fprintln(out, "key,time,tenant,note")
	for i := range rows {
		fmt.Fprintf(out, "%016x,%d,shop%d,\"a note, %x\"\n", random.Uint64(), 1772366400000+i, random.IntN(1000), random.Uint64())
	}
	return errors.Join(out.Flush(), file.Close())
}

// measure runs a command, and returns how long it took and its peak memory in bytes.
func measure(ctx context.Context, program string, args ...string) (time.Duration, int64, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		return 0, 0, fmt.Errorf("%v: %w: %s", args, err, out)
	}
	usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	if !ok {
		return 0, 0, errors.New("this system does not report peak memory")
	}
	if runtime.GOOS != "darwin" { // elsewhere it is in KiB
		usage.Maxrss *= 1024
	}
	return time.Since(start), usage.Maxrss, nil
}
