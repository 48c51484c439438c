package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// The file has two buckets: meta holds one fileHeader, and records holds a fileRecord for each key.
const (
	fileName      = "state.db"
	fileFormat    = 1
	metaBucket    = "meta"
	headerKey     = "header"
	recordsBucket = "records"

	// lockWait covers a process that is just exiting.
	lockWait = 500 * time.Millisecond
)

type fileHeader struct {
	Format int   `json:"format"`
	Rev    int64 `json:"rev"`
	// Fleet identifies the etcd state that the file copies. It is empty if the file is the original.
	Fleet string `json:"fleet,omitempty"`
}

type fileRecord struct {
	Rev   int64         `json:"rev"`
	TTL   time.Duration `json:"ttl_ns,omitempty"`
	Value []byte        `json:"value"`
}

type file struct{ db *bbolt.DB }

type fileContents struct {
	fileHeader
	entries []entry
}

func openFile(dir string) (_ *file, saved fileContents, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, saved, fmt.Errorf("cannot create the data directory: %w", err)
	}
	path := filepath.Join(dir, fileName)
	// bbolt maps the file, and on one that was cut short it faults or panics.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("the state file %s is damaged: restore it from a backup", path)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, saved, fmt.Errorf("another process is using the data directory %s: give each node its own --data",
			dir)
	}
	if err != nil {
		return nil, saved, fmt.Errorf("cannot open the state file %s: %w", path, err)
	}
	if err := db.View(saved.read); err != nil {
		return nil, saved, errors.Join(fmt.Errorf("cannot use the state file %s: %w", path, err), db.Close())
	}
	return &file{db}, saved, nil
}

func (c *fileContents) read(tx *bbolt.Tx) error {
	if first, _ := tx.Cursor().First(); first == nil {
		return nil // nothing has been saved yet
	}
	var stored []byte
	if meta := tx.Bucket([]byte(metaBucket)); meta != nil {
		stored = meta.Get([]byte(headerKey))
	}
	if err := json.Unmarshal(stored, &c.fileHeader); err != nil {
		return errors.New("it was not written by Heatsink")
	}
	if c.Format > fileFormat {
		return fmt.Errorf("it was written by a later Heatsink (format %d; this one reads up to %d)",
			c.Format, fileFormat)
	}
	records := tx.Bucket([]byte(recordsBucket))
	if records == nil {
		return errors.New("its records are missing")
	}
	return records.ForEach(func(key, data []byte) error {
		var r fileRecord
		if err := json.Unmarshal(data, &r); err != nil {
			return fmt.Errorf("record %q is damaged: %w", key, err)
		}
		c.entries = append(c.entries, entry{key: string(key), value: r.Value, rev: r.Rev, ttl: r.TTL})
		return nil
	})
}

// save writes the durable ones among changes, if there are any, in one synced transaction.
func (f *file) save(changes []entry, rev int64, fleet string) error {
	if !slices.ContainsFunc(changes, func(e entry) bool { return durable(e.key) }) {
		return nil
	}
	err := f.db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
		if err != nil {
			return err
		}
		records, err := tx.CreateBucketIfNotExists([]byte(recordsBucket))
		if err != nil {
			return err
		}
		for _, e := range changes {
			if e.value == nil {
				err = records.Delete([]byte(e.key))
			} else if durable(e.key) {
				err = putJSON(records, e.key, fileRecord{Rev: e.rev, TTL: e.ttl, Value: e.value})
			}
			if err != nil {
				return err
			}
		}
		return putJSON(meta, headerKey, fileHeader{Format: fileFormat, Rev: rev, Fleet: fleet})
	})
	if err != nil {
		return fmt.Errorf("cannot write the state file %s: %w", f.db.Path(), err)
	}
	return nil
}

func putJSON(b *bbolt.Bucket, key string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return b.Put([]byte(key), data)
}
