package hbasetable

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// write puts a part's rows in one HFile for each family that has any.
func (l *loader) write(ctx context.Context, p *part) error {
	w := &partWriter{loader: l, part: p, home: []byte(l.schema.Home), tally: engine.Tally{Report: l.load.Written}}
	scan := new(aheadScan)
	if l.mayBeAhead {
		scan = l.scanAhead(p.From, p.To, l.timestamp)
	}
	defer scan.close()
	err := l.load.Each(ctx, p.From, p.To, func(key, cells []byte) error {
		a, err := scan.at(ctx, key)
		if err != nil {
			return err
		}
		return w.addRow(key, cells, a)
	})
	for _, f := range w.files {
		if err == nil {
			err = f.Close()
		}
		err = errors.Join(err, f.out.Close())
	}
	w.tally.Flush()
	p.rows = w.tally.Rows
	return err
}

type partWriter struct {
	*loader
	part  *part
	home  []byte       // the family of columns that name none
	files []familyFile // in the order of part.families
	tally engine.Tally
	names engine.Names
	cells []hfile.Cell
}

type familyFile struct {
	*hfile.Writer
	out io.WriteCloser
}

func (w *partWriter) addRow(key, encoded []byte, a ahead) error {
	cells := w.cells[:0]
	for len(encoded) > 0 {
		column, value, rest, err := engine.NextCell(encoded)
		if err != nil {
			return err
		}
		cell := hfile.Cell{
			Row: key, Family: w.home, Qualifier: column, Timestamp: w.timestamp, Type: hfile.Put, Value: value,
		}
		if w.load.Versions {
			cell = w.schema.unpack(key, engine.Cell{Column: string(column), Value: value})
		} else if w.schema.Prefixed {
			family, qualifier := w.schema.Split(w.names.At(len(cells), column))
			if len(qualifier) < len(column) {
				cell.Family, cell.Qualifier = column[:len(family)], column[len(family)+1:]
			}
		}
		if a != nil {
			cell.Timestamp = max(cell.Timestamp, a.floor(placeOf(&cell)))
		}
		cells, encoded = append(cells, cell), rest
	}
	w.cells = cells
	if w.schema.Prefixed || w.load.Versions { // HBase orders them otherwise than their columns
		slices.SortFunc(cells, func(a, b hfile.Cell) int { return hfile.Compare(&a, &b) })
	}
	for i := range cells {
		f, err := w.file(cells[i].Family)
		if err != nil {
			return err
		}
		if err := f.Add(&cells[i]); err != nil {
			return err
		}
	}
	w.tally.Add()
	return nil
}

func (w *partWriter) file(family []byte) (*hfile.Writer, error) {
	for i, name := range w.part.families {
		if name == string(family) {
			return w.files[i].Writer, nil
		}
	}
	out, err := w.dir.fs.Create(w.dir.path+"/"+string(family), w.part.file)
	if err != nil {
		return nil, err
	}
	f := familyFile{hfile.NewWriter(out, w.format(string(family))), out}
	w.files, w.part.families = append(w.files, f), append(w.part.families, string(family))
	return f.Writer, nil
}

func (l *loader) format(family string) hfile.Format {
	format := hfile.Format{Tags: l.load.Versions}
	if f := l.schema.Family(family); f != nil {
		format.Compression = f.Compression
	}
	// HBase's own ZSTD codec and Hadoop's native one frame blocks differently, and no
	// call tells which a cluster uses. We write for the first; every cluster reads GZ.
	if format.Compression == "zstd" && l.refused.Load() {
		format.Compression = "gz"
	}
	return format
}
