package hbasetable

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/heatsink/heatsink/table/internal/dfs"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// rootDir is hbase.rootdir.
type rootDir struct {
	fs   dfs.FS
	path string
}

// A store file is in the live directory until a compaction replaces it, and then
// in the archive while a snapshot needs it. A table that is being dropped passes through .tmp.
const (
	liveDir    = "data"
	droppedDir = ".tmp/data"
	archiveDir = "archive/data"
)

// search calls try with each place that a file may be in, until it is found.
// The order is the one in which files move, so a move cannot make it miss.
func (r rootDir) search(file string, try func(place, path string) error) error {
	for _, place := range []string{liveDir, droppedDir, archiveDir, "mobdir/data"} {
		err := try(place, path.Join(r.path, place, file))
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("file %s is in neither the table's directory nor the archive", file)
}

func (r rootDir) find(file string) (place string, size int64, err error) {
	err = r.search(file, func(in, path string) error {
		info, err := r.fs.Stat(path)
		if err == nil {
			place, size = in, info.Size()
		}
		return err
	})
	return place, size, err
}

// linked reports whether a region, of a cloned table perhaps, has a link to an archived file.
func (r rootDir) linked(file string) bool {
	dir := path.Join(r.path, archiveDir, path.Dir(file), ".links-"+path.Base(file))
	links, _ := r.fs.Names(dir) // most have no such directory
	return len(links) > 0
}

// openFile is a store file being read.
type openFile struct {
	storeFile
	*hfile.Reader
	root rootDir
	file dfs.File
}

func (r rootDir) open(f storeFile) (*openFile, error) {
	_, size, err := r.find(f.path)
	if err != nil {
		return nil, err
	}
	o := &openFile{storeFile: f, root: r}
	if f.size != 0 && size != f.size {
		return nil, o.wrap(fmt.Errorf("%w: it has %d bytes, and had %d when the snapshot was taken",
			hfile.ErrCorrupt, size, f.size))
	}
	o.Reader, err = hfile.Open(o, size)
	if err != nil {
		o.close()
		return nil, o.wrap(err)
	}
	return o, nil
}

// ReadAt follows the file if it moves. HDFS looks a file up by name even after it is opened.
func (o *openFile) ReadAt(b []byte, offset int64) (n int, err error) {
	if o.file != nil {
		n, err = o.file.ReadAt(b, offset)
		if !errors.Is(err, fs.ErrNotExist) {
			return n, err
		}
	}
	err = o.root.search(o.path, func(_, path string) error {
		o.close()
		file, err := o.root.fs.Open(path)
		if err != nil {
			return err
		}
		o.file = file
		n, err = file.ReadAt(b, offset)
		return err
	})
	return n, err
}

func (o *openFile) close() {
	if o.file != nil {
		_ = o.file.Close() // it was only read
		o.file = nil
	}
}

func (o *openFile) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("file %s: %w", o.path, err)
}
