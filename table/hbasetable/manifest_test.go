package hbasetable

import (
	"archive/zip"
	"io/fs"
	"path/filepath"
	"testing"
)

func FuzzManifest(f *testing.F) {
	fixture, err := zip.OpenReader("../testdata/hbase-v1.zip")
	if err != nil {
		f.Fatal(err)
	}
	defer fixture.Close()
	data, err := fs.ReadFile(fixture, snapshotsDir+"/fixture/data.manifest")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest(data)
		if err != nil {
			return
		}
		for file := range m.files {
			if !filepath.IsLocal(file) {
				t.Fatalf("%q leads out of HBase's directory", file)
			}
		}
	})
}
