package testenv

import (
	"io/fs"
	"path/filepath"
)

// DocPages returns the path of every page under docs/, given the way to the module's root.
func DocPages(t T, root string) (pages []string) {
	t.Helper()
	err := filepath.WalkDir(filepath.Join(root, "docs"), func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	return pages
}
