package spreadid

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// markFormat has a version, then Unix milliseconds. Its length is constant,
// so that a mark is replaced by one write within one disk sector.
const markFormat = "spreadid 1 %020d\n"

// A mark is a file with the latest time reserved for a machine ID. Only the holder of its lock uses it.
type mark struct {
	file *os.File
	lock *flock.Flock
}

// A place is where a mark is kept.
type place struct {
	path   string
	shared bool // with other accounts
}

func (p place) open() (mark, error) {
	if !p.shared {
		if err := os.MkdirAll(filepath.Dir(p.path), 0o750); err != nil {
			return mark{}, err
		}
		file, err := os.OpenFile(p.path, os.O_RDWR|os.O_CREATE, 0o600)
		return mark{file, flock.New(p.path + ".lock")}, err
	}
	file, err := openShared(p.path + ".lock")
	if err == nil {
		_ = file.Close() // flock opens it again
		file, err = openShared(p.path)
	}
	if err != nil {
		return mark{}, fmt.Errorf("%w: %w", ErrNotShared, err)
	}
	return mark{file, flock.New(p.path+".lock", flock.SetFlag(os.O_RDWR))}, nil
}

// openShared opens a file that every account can write. It does without O_CREATE,
// which Linux refuses for another account's file in a directory such as /var/tmp.
func openShared(path string) (*os.File, error) {
	named, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createShared(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		named, err = os.Lstat(path)
	}
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	// Another account could have left a link to a file that only this one may write.
	opened, err := file.Stat()
	if err != nil || !named.Mode().IsRegular() || !os.SameFile(named, opened) {
		return nil, errors.Join(fmt.Errorf("%s is not a plain file", path), err, file.Close())
	}
	return file, nil
}

// createShared gives the file its name only once it has its permissions.
func createShared(path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "heatsink-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(file.Chmod(0o666), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}

func (m mark) read() (time.Time, error) {
	data, err := io.ReadAll(io.LimitReader(m.file, 1<<10))
	if err != nil || len(data) == 0 { // nothing is stamped until the first mark is on disk
		return time.Time{}, err
	}
	var ms int64
	_, err = fmt.Sscanf(string(data), markFormat, &ms)
	if err != nil || fmt.Sprintf(markFormat, ms) != string(data) {
		const damaged = "%s is damaged or from a newer version; check that the clock is right, then empty or delete it"
		return time.Time{}, fmt.Errorf(damaged, m.file.Name())
	}
	return time.UnixMilli(ms), nil
}

type marks []mark

func (all marks) write(until time.Time) (err error) {
	for _, m := range all {
		_, failed := m.file.WriteAt(fmt.Appendf(nil, markFormat, until.UnixMilli()), 0)
		err = errors.Join(err, failed, m.file.Sync())
	}
	return err
}

func (all marks) close() (err error) {
	for _, m := range all {
		err = errors.Join(err, m.file.Close(), m.lock.Unlock())
	}
	return err
}
