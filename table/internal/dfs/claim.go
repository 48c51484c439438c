package dfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/gofrs/flock"
)

// On a local disk a claim is a lock on a file in the directory, which ends with its process.
const claimFile = ".heatsink"

// notes is where a user who may not list parent keeps the names of its claims.
func (local) notes(parent string) string {
	return path.Join(os.TempDir(), fmt.Sprint("heatsink-", os.Getuid()), parent)
}

func (l local) Claim(dir string) (io.Closer, error) {
	_, err := l.Names(path.Dir(dir))
	if errors.Is(err, fs.ErrPermission) {
		if err := os.MkdirAll(l.notes(dir), 0o700); err != nil {
			return nil, err
		}
	}
	// It gets its name once locked, so that it is never seen unlocked while its owner lives.
	lock := flock.New(path.Join(dir, claimFile+".new"), flock.SetPermissions(0o644))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	if err := os.Rename(lock.Path(), path.Join(dir, claimFile)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (l local) Sweep(parent string, remove func(name string) error) {
	names, err := l.Names(parent)
	if err != nil {
		names, _ = l.Names(l.notes(parent))
	}
	for _, name := range names {
		lock := flock.New(path.Join(parent, name, claimFile), flock.SetFlag(os.O_RDONLY))
		free, _ := lock.TryLock() // a directory with no claim is another program's
		if free {
			_ = remove(name)
			_ = lock.Close()
		}
		if _, err := os.Stat(path.Join(parent, name)); errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(path.Join(l.notes(parent), name))
		}
	}
}

// On HDFS a claim is the lease on an open file, which others can take a minute
// after its client has gone. Only HBase may list its staging directory there,
// so the file is kept elsewhere, under the name of the directory.
func (r remote) claims(parent string) string { return path.Join("/tmp/heatsink-"+r.User(), parent) }

func (r remote) Claim(dir string) (io.Closer, error) {
	if err := r.MkdirAll(r.claims(path.Dir(dir)), 0o700); err != nil {
		return nil, err
	}
	name := r.claims(dir)
	file, err := r.Client.Create(name)
	if err != nil {
		return nil, err
	}
	return closer(func() error {
		if _, err := r.Stat(dir); err == nil {
			return file.Close() // and so leave it to the next sweep
		}
		return errors.Join(file.Close(), r.Remove(name))
	}), nil
}

func (r remote) Sweep(parent string, remove func(name string) error) {
	names, _ := r.Names(r.claims(parent))
	for _, name := range names {
		claim := path.Join(r.claims(parent), name)
		file, err := r.Append(claim)
		if err != nil {
			continue
		}
		_ = file.Close()
		if remove(name) == nil {
			_ = r.Remove(claim)
		}
	}
}

type closer func() error

func (c closer) Close() error { return c() }
