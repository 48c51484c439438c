package fleet

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
)

const maxReport = 8 << 20

// Packed is a value that is stored as gzipped JSON, since etcd keeps every version for minutes.
type Packed[T any] struct{ Value T }

// MarshalJSON implements [json.Marshaler].
func (p Packed[T]) MarshalJSON() ([]byte, error) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	if err := errors.Join(json.NewEncoder(zip).Encode(p.Value), zip.Close()); err != nil {
		return nil, err
	}
	return json.Marshal(zipped.Bytes())
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Packed[T]) UnmarshalJSON(data []byte) error {
	var zipped []byte
	if err := json.Unmarshal(data, &zipped); err != nil {
		return err
	}
	zip, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(zip, maxReport)).Decode(&p.Value)
}
