package state_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/control/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOneProcessToADirectory(t *testing.T) {
	t.Parallel()
	opts := state.Options{Dir: t.TempDir()}
	open(t, opts)
	_, err := state.Open(t.Context(), opts)
	wantError(t, err, "another process is using the data directory "+opts.Dir)
}

func TestUnusableFileIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	boltFile := func(bucket, header string) func(string) error {
		return func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			defer db.Close()
			return db.Update(func(tx *bbolt.Tx) error {
				b, _ := tx.CreateBucket([]byte(bucket))
				return b.Put([]byte("header"), []byte(header))
			})
		}
	}
	for want, write := range map[string]func(path string) error{
		"later Heatsink (format 2":   boltFile("meta", `{"format":2}`),
		"not written by Heatsink":    boltFile("other", `{}`),
		"cannot open the state file": func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte("text"), 9000), 0o600) },
		"is damaged": func(path string) error {
			s := open(t, state.Options{Dir: filepath.Dir(path)})
			commit(t, s, state.NewTable[[]byte](s, "t", 1).Put("x", make([]byte, 100_000)))
			closeStore(t, s)
			return os.Truncate(path, int64(4*os.Getpagesize()))
		},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "state.db")
		must(0, write(path))
		before, _ := os.ReadFile(path)
		_, err := state.Open(t.Context(), state.Options{Dir: dir})
		wantError(t, err, want)
		wantError(t, err, path)
		if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
			t.Errorf("%s: the file was changed", want)
		}
	}
}
