package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/human"
)

// dialectFlag is embedded by every command that reads rows from a file.
type dialectFlag struct {
	Dialect string `enum:",csv,plain,postgres,mysql,sqlcmd" default:"" placeholder:"NAME" help:"What quotes, backslashes and NULL mean, if the file leaves a doubt: csv, plain, postgres (COPY), mysql (-B) or sqlcmd."`
}

// keyFileFlags is embedded by every command that reads keys from a file.
type keyFileFlags struct {
	dialectFlag
	EscapedKeys bool `help:"Read each \\xNN in the file's keys as a byte. Without it, keys are text."`
}

// An input is a file that the user named, or standard input.
type input struct {
	name string
	size int64 // 0 if it is not known
	read atomic.Int64

	r     io.Reader
	close func()
}

// openInput opens path. If it is a pipe or a terminal, reads return onSignal once ctx ends.
func openInput(ctx context.Context, con *console, path string, onSignal error) (*input, error) {
	in := &input{name: "standard input", r: con.in, close: func() {}}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		in.name, in.r, in.close = path, file, func() { _ = file.Close() }
	}
	if file, ok := in.r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			in.size = info.Size()
			return in, nil
		}
	}
	in.r = interruptible(ctx, in.r, onSignal)
	return in, nil
}

// interruptible lets a signal end a read from a silent pipe or terminal. The
// read itself cannot be cancelled, so its goroutine ends with the process.
func interruptible(ctx context.Context, r io.Reader, onSignal error) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(onSignal) })
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.r.Read(p)
	in.read.Add(int64(n))
	return n, err
}

// blame says which file an error is about.
func (in *input) blame(err error) error { return fmt.Errorf("%s: %w", in.name, err) }

// step says how much of the input has been read.
func (in *input) step(detail string) step {
	if in.size == 0 {
		return step{"Reading", -1, detail}
	}
	return step{"Reading", float64(in.read.Load()) / float64(in.size), detail}
}

// count writes "1 row" or "1,200 rows".
func count(n int64, noun string) string { return human.Plural(n, noun) }
