// Package workload makes the trees of files on which the benchmark works.
package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// WriteTree makes source-like files, twenty to a folder, that are old enough for git to trust their times.
func WriteTree(top string, count, size int) error {
	old := time.Now().Add(-time.Hour)
	for i := range count {
		path := filepath.Join(top, fmt.Sprint("d", i/400), fmt.Sprint("d", i/20), fmt.Sprint("f", i))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, bytes.Repeat([]byte("x"), size), 0o644); err != nil {
			return err
		}
		if err := os.Chtimes(path, old, old); err != nil {
			return err
		}
	}
	return nil
}

// maxSourceBytes leaves out generated tables and test data, which a project has few of.
const maxSourceBytes = 32 << 10

// CopySources fills a directory with real source files. If there are too few, each further copy gets a line of its own.
func CopySources(sources, top string, count int) error {
	for round, copied := 0, 0; copied < count; round++ {
		before := copied
		err := filepath.Walk(sources, func(path string, info fs.FileInfo, err error) error {
			if err != nil || !info.Mode().IsRegular() || info.Size() > maxSourceBytes || info.Name()[0] == '.' {
				return err
			}
			if copied == count {
				return fs.SkipAll
			}
			text, err := os.ReadFile(path)
			to := filepath.Join(top, fmt.Sprint("part", round), path[len(sources):])
			copied++
			if err != nil {
				return err
			}
			if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
				return err
			}
			return os.WriteFile(to, fmt.Appendln(text, "//", round), 0o644)
		})
		if err != nil || copied == before {
			return errors.Join(err, fmt.Errorf("%s has no source files to copy", sources))
		}
	}
	return nil
}
