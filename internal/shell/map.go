package shell

import (
	"bytes"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/shard"
)

// A Map is the lines of an HAProxy map, "TENANT SHELL", sorted.
type Map []string

// NewMap lists the tenants that have a shell. A map cannot quote a space or a #,
// so names are percent-encoded, as HAProxy's url_enc does.
func NewMap(homes *shard.Directory) Map {
	var m Map
	for tenant, home := range homes.All() {
		if home.Shell != "" {
			m = append(m, strings.ReplaceAll(url.QueryEscape(tenant), "+", "%20")+" "+home.Shell)
		}
	}
	slices.Sort(m)
	return m
}

// Text returns the map as a file.
func (m Map) Text() []byte {
	var text []byte
	for _, line := range m {
		text = append(append(text, line...), '\n')
	}
	return text
}

// WriteFile makes a file hold the map. HAProxy never finds it half written.
func (m Map) WriteFile(path string) error {
	text := m.Text()
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(text)
	if err := errors.Join(err, f.Chmod(0o644), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
